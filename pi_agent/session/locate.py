"""Where session files are kept."""

import os
import re
from contextlib import suppress
from pathlib import Path

from pi_agent.config.paths import Paths
from pi_agent.config.record_names import key_for
from pi_agent.core.files import drafted

SUBAGENTS = "subagents"


def project_folder(paths: Paths) -> Path:
    """The folder of the sessions that began in this folder."""
    return paths.home / "sessions" / paths.folder_key


def project_folders(paths: Paths) -> list[Path]:
    """The session folders of the whole project: this folder's, and then each other worktree's."""
    owners = [paths.identity, *paths.relatives()]
    folders = [paths.home / "sessions" / owner.key for owner in owners]
    for owner, folder in zip(owners, folders, strict=True):
        for former in owner.former_paths:
            _move_links(folder, former, owner.path)
    return folders


def session_folder(paths: Paths, session_dir: str | None) -> Path:
    """Where new sessions go. A `session_dir` is linked from the project's folder, so that every search finds it."""
    if not session_dir:
        return project_folder(paths)
    folder = (paths.project / os.path.expanduser(session_dir)).resolve()
    if not folder.is_relative_to(paths.project):
        folder /= paths.folder_key  # projects share it, and `-c` must not cross them
    link = project_folder(paths) / f"linked-{key_for(folder)}"
    if not link.is_symlink():
        for private in (link.parent.parent, link.parent):
            private.mkdir(mode=0o700, exist_ok=True)
        with suppress(FileExistsError):  # another agent was quicker
            link.symlink_to(folder)
    return folder


def session_files(folder: Path) -> list[str]:
    """The sessions in a project's folder, and in those that it links to. Strings, for there can be thousands."""
    names = _names(folder)
    files = [f"{folder}/{name}" for name in names if name.endswith(".jsonl")]
    for linked in ((folder / name).resolve() for name in names if name.startswith("linked-")):
        # Only files with a generated name: a session that came with a checkout is not one of this user's.
        files += [f"{linked}/{name}" for name in _names(linked) if re.fullmatch(r"[0-9a-f]{12}\.jsonl", name)]
    return files


def latest_session(paths: Paths, *, for_terminal: bool = False) -> Path | None:
    """The session that was written last, in this folder or else in another worktree.

    A job's or a chat's counts only if there is no other.
    """
    own, *others = project_folders(paths)
    files = session_files(own) or [file for folder in others for file in session_files(folder)]
    files.sort(key=lambda file: os.stat(file).st_mtime_ns, reverse=True)
    for file in files:
        if not _began_unattended(file) and not (for_terminal and _is_one_off(file)):
            return Path(file)
    if for_terminal:
        return latest_session(paths)
    return Path(files[0]) if files else None


def _is_one_off(path: str) -> bool:
    """Whether `-p` began the session, and no second prompt followed."""
    with suppress(OSError), open(path, "rb") as file:
        if b'"one_shot":true' in file.readline(100_000):
            messages = (line for line in file if line.startswith(b'{"type":"user"'))
            return sum(b'"steer":true' not in line and b'"sender":' not in line for line in messages) < 2
    return False


def _began_unattended(path: str) -> bool:
    with suppress(OSError), open(path, "rb") as file:
        return b'"unattended":true' in file.readline(100_000)
    return False


def _move_links(folder: Path, old: Path, new: Path) -> None:
    """Point the links to a `session_dir` inside the project at its new place, after the project has moved."""
    for link in folder.glob("linked-*"):
        with suppress(OSError):  # another agent was quicker
            target = link.readlink()
            if target.is_relative_to(old) and not target.is_relative_to(new):
                moved = new / target.relative_to(old)
                with drafted(folder / f"linked-{key_for(moved)}") as draft:
                    draft.symlink_to(moved)
                link.unlink()


def _names(folder: Path) -> list[str]:
    return os.listdir(folder) if folder.is_dir() else []
