"""Frees the disk space that no checkpoint needs."""

from pi_agent.config.paths import Paths
from pi_agent.session.checkpoints.store import Store


def clean_checkpoints(paths: Paths) -> int:
    """Free whatever no checkpoint needs, in the stores of all projects. Returns the number of bytes freed."""
    freed = 0
    for folder in Store(paths).folder.parent.glob("*/"):
        before = sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
        Store(paths, folder).release("")
        freed += before - sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
    return max(freed, 0)
