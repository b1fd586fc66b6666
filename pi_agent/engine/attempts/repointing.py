"""Points what is installed at the copy, for systems on which the copy cannot be shown at the project's path.

An editable install, a virtual environment's scripts and an absolute link all name the project. Left alone, they would
have the check test the project's code, and not the attempt's.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pi_agent.config.paths import Paths
from pi_agent.core.files import write_atomically
from pi_agent.sandbox.copies import PYTHON_HOOK, in_copy, redirected

_MAX_BYTES = 1_000_000
_EDITABLE = ("*.pth", "*.egg-link", "*editable*.py")


def repoint(paths: Paths) -> None:
    """Rewrite the copy's links and environments that name the project."""
    for folder, folders, files in os.walk(paths.project):
        if ".git" in folders:
            folders.remove(".git")
        for name in [*folders, *files]:
            _repoint_link(paths, os.path.join(folder, name))
        if "pyvenv.cfg" in files or "conda-meta" in folders:
            for file in _naming_files(Path(folder)):
                _repoint_file(paths, file)
    _add_python_hook(paths)


def _naming_files(environment: Path) -> Iterator[Path]:
    """The files of a virtual environment that may hold the project's path."""
    yield from environment.glob("bin/*")
    for pattern in _EDITABLE:
        yield from environment.glob(f"lib/*/site-packages/{pattern}")


def _repoint_link(paths: Paths, path: str) -> None:
    with suppress(OSError):  # most are no links
        target = os.readlink(path)
        if in_copy(paths, target) != target:
            os.unlink(path)
            os.symlink(in_copy(paths, target), path)


def _repoint_file(paths: Paths, file: Path) -> None:
    with suppress(OSError, UnicodeDecodeError):  # a program, which holds no such path
        if file.resolve() == file and file.is_file() and file.stat().st_size <= _MAX_BYTES:
            text = file.read_bytes().decode()
            changed = redirected(paths, text)
            if changed != text:
                write_atomically(file, changed.encode(), file.stat().st_mode & 0o777)


def _add_python_hook(paths: Paths) -> None:
    """Write the `sitecustomize` that redirects an environment outside the project, which is not ours to change."""
    assert paths.copy_of
    source = Path(__file__).with_name("python_hook.py").read_text()
    source += f"\n\ninstall({str(paths.copy_of.project)!r}, {str(paths.project)!r})\n"
    write_atomically(paths.project.parent / PYTHON_HOOK / "sitecustomize.py", source.encode())
