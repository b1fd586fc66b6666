"""The bundled `code` skill in a real worker, with a scripted model."""

import shutil

import pytest

from pi_agent import call
from pi_agent.config.paths import BUNDLED, GUIDE
from tests.support.agents import open_bench
from tests.support.skills import examples_in, put

pytestmark = pytest.mark.anyio

GUARD = "@hookimpl\ndef before_tool_call(name):\n    return 'No commands.' if name == 'bash' else None"
COUNT = """
from concurrent.futures import ThreadPoolExecutor
read = tools.read
with ThreadPoolExecutor(4) as pool:
    texts = list(pool.map(read, [f"{number}.txt" for number in range(8)]))
    pool.submit(print, sum(text.count("needle") for text in texts))
"""


async def test_scripts_call_tools_through_the_guards_and_only_prints_are_sent(paths, project):
    shutil.copytree(BUNDLED / "skills/code", paths.home / "skills/code")
    put(project, {f"{number}.txt": "haystack needle" for number in range(8)})
    scripts = [
        COUNT,
        "print(len(texts), len(read(path='0.txt')))",
        "try:\n    tools.bash(command='touch ran')\nexcept AgentError as error:\n    print(error)",
        "tools.write(path='~/outside.txt', content='x')",
        "print('outer', tools.python('print(len(texts))').strip())",
        "import os; os._exit(1)",
        "print('texts' in dir())",
    ]
    steps = [call("python", code=script) for script in scripts]
    async with open_bench(paths, steps, "Done.", skills={"guard": GUARD}) as bench:
        await bench.agent.prompt("count")
    count, later, blocked, outside, nested, crashed, restarted = bench.results()
    assert (count, later, blocked, nested) == ("8\n", "8 15\n", "Blocked by user:guard: No commands.\n", "outer 8\n")
    assert "needs the user's approval" in outside
    assert "exited with code 1" in crashed
    assert restarted == "[Python has restarted, so the names from earlier calls are gone.]\nFalse\n"
    assert "haystack" not in str(bench.model.requests)
    assert not (project / "ran").exists()


async def test_the_guides_script_becomes_a_tested_tool(paths, project):
    put(project, {"a.md": "TODO and TODO"})
    files = {path: source for path, source in examples_in(GUIDE).items() if path.startswith("skills/tally/")}
    writes = [call("write", path=path, content=source) for path, source in files.items()]
    async with open_bench(paths, [*writes, call("tally", word="TODO", paths=["a.md"])], "Done.") as bench:
        await bench.agent.prompt("keep that script")
    assert "Tests: 1 passed." in bench.results()[1]
    assert bench.results()[2] == "2"
