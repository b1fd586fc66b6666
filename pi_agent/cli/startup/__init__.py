"""Makes the command's imports quick, as they are most of a short run.

Only the command uses this package: a library has no business changing how its host imports things.
"""

import gc

from pi_agent.cli.startup import compile_cache, lean_sdk, quick_import


def speed_up_imports() -> None:
    """Call this before anything heavy is imported."""
    gc.set_threshold(100_000)  # imports make many objects and no garbage
    compile_cache.install()
    quick_import.install()
    lean_sdk.install()
