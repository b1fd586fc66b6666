"""Gives `compile_cache` the name of its file, which is that of this module's bytecode. Nothing imports this module.

When pip uninstalls a package, it removes each module's bytecode, and leaves any file that it does not know.
"""
