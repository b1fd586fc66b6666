"""Makes the command's imports quick, as they are most of a short run.

Only the command uses this package: it changes how Python itself imports and compiles, which a library must not.
"""

import gc

from pi_agent.cli.startup import compile_cache, quick_import
from pi_agent.providers import lean_sdk


def speed_up_imports() -> None:
    """Call this before anything heavy is imported."""
    gc.set_threshold(100_000)  # imports make many objects and no garbage
    compile_cache.install()
    quick_import.install()
    lean_sdk.install()
