"""Names the records that the agent's home keeps about files and folders."""

import os
from hashlib import sha256
from pathlib import Path


def key_for(path: Path) -> str:
    """A file name that stands for a path, for records about it under the home."""
    name = "".join(char if char.isalnum() else "-" for char in path.name[:40])
    return f"{name}-{sha256(os.fsencode(path)).hexdigest()[:16]}"
