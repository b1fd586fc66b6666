"""import-linter keeps the folders in layers. This keeps the files inside a folder from importing each other."""

import graphlib

import grimp


def test_no_files_import_each_other_in_a_circle():
    """Imports inside a function, and those only for types, count too."""
    graph = grimp.build_graph("pi_agent", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    imports["pi_agent"] = set()  # it only re-exports the public names, on first use
    order = list(graphlib.TopologicalSorter(imports).static_order())  # a CycleError names the circle
    assert order.index("pi_agent.core.loop") < order.index("pi_agent.engine.agent")
