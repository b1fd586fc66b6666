"""Makes a full copy of the project, which shares no file with it. Only git's objects are borrowed, for reading."""

import asyncio
import os
import re
import shutil
import sys
from collections.abc import Collection
from pathlib import Path

from pi_agent.config.paths import Paths
from pi_agent.core.errors import AgentError
from pi_agent.core.text import one_line
from pi_agent.engine.attempts.inner_trees import WORKTREE_SETTING, tie_inner_trees
from pi_agent.sandbox.copies import HISTORY
from pi_agent.sandbox.launcher import Launcher
from pi_agent.session.checkpoints.repositories import content_of, git_folder, shared_folder

_SECONDS = 1_800
_NAMES_AT_ONCE = 500
_CLONE = "-c" if sys.platform == "darwin" else "--reflink=auto"  # shares blocks, where the file system can
_HARMLESS = re.compile(r"Permission denied|No such file|not copied")  # unreadable, just deleted, or a socket
_NOT_COPIED = {"objects", "worktrees", "commondir", "gitdir", "locked", "index.lock"}
# What the main work tree keeps for itself in the folder that all share, besides names in capitals such as MERGE_HEAD.
_OF_MAIN_TREE = (
    *("index", "config.worktree", "info/sparse-checkout", "modules", "logs/HEAD"),
    *("rebase-apply", "rebase-merge", "sequencer", "refs/bisect", "refs/rewritten", "refs/worktree"),
)
# Every file has a new inode, and git would otherwise read them all again.
_GIT_SETTINGS = b"\n[core]\n\tbare = false\n\tcheckStat = minimal\n\ttrustctime = false\n"


def paths_of_copy(original: Paths, folder: Path) -> Paths:
    """The paths of a copy in `folder`. It keeps the project's name, from which some tools take theirs."""
    project = folder / original.project.name
    return Paths(original.home, project, project / original.cwd.relative_to(original.project), copy_of=original)


async def copy_project(paths: Paths, launcher: Launcher) -> None:
    """Fill the copy that `paths` names. `launcher` is the project's own, which ends `cp` if the agent is killed."""
    assert paths.copy_of
    project = paths.copy_of.project
    await _copy_folder(launcher, project, paths.project, [paths.home, project / ".git"])
    objects = shared_folder(project) / "objects"
    if objects.is_dir():
        await _copy_repository(launcher, project, paths.project / ".git")
        _borrow_objects(objects, paths.project)
        await asyncio.to_thread(tie_inner_trees, project, paths.project)


async def _copy_repository(launcher: Launcher, project: Path, target: Path) -> None:
    """Copy git's folder, without its objects. A linked work tree or a submodule becomes a repository of its own."""
    shared = shared_folder(project).resolve()
    own = git_folder(project).resolve()
    if shared != own:
        left_out = [shared / name for name in (*_NOT_COPIED, *_OF_MAIN_TREE)]
        left_out += [item for item in shared.iterdir() if item.name.isupper()]
        await _copy_folder(launcher, shared, target, left_out)
    await _copy_folder(launcher, own, target, [own / name for name in _NOT_COPIED])
    for name in ("config", "config.worktree"):
        settings = content_of(target / name)
        if settings:
            (target / name).unlink()  # it may be a link
            (target / name).write_bytes(WORKTREE_SETTING.sub(b"", settings) + _GIT_SETTINGS)


def _borrow_objects(objects: Path, copy: Path) -> None:
    """Let the copy read the project's objects, by whichever of two paths the sandbox leaves open."""
    (copy.parent / HISTORY).mkdir()
    info = copy / ".git" / "objects" / "info"
    info.mkdir(parents=True)
    (info / "alternates").write_bytes(b"%s\n%s\n" % (bytes(objects.resolve()), bytes(copy.parent / HISTORY)))


async def _copy_folder(launcher: Launcher, source: Path, target: Path, left_out: Collection[Path]) -> None:
    """Copy what is in `source` to `target`, with `cp`. Raises AgentError if anything that matters is missed."""
    target.mkdir(parents=True, exist_ok=True)
    whole = []
    for item in source.iterdir():
        if item in left_out:
            continue
        if any(item in path.parents for path in left_out):
            await _copy_folder(launcher, item, target / item.name, left_out)
            shutil.copymode(item, target / item.name)
        else:
            whole.append(item)
    for start in range(0, len(whole), _NAMES_AT_ONCE):
        command: list[str | Path] = ["cp", "-a", _CLONE, *whole[start : start + _NAMES_AT_ONCE], target]
        environment = {"PATH": os.pathsep.join([os.defpath, *os.get_exec_path()]), "LC_ALL": "C"}
        code, output = await launcher.run(command, timeout=_SECONDS, confined=False, env=environment)
        problems = [line for line in output.splitlines() if line.startswith("cp:") and not _HARMLESS.search(line)]
        if code not in (0, 1) or problems:
            cause = one_line(problems[0], 300) if problems else "the copying was cut off"
            raise AgentError(f"The project could not be copied to {target.parent}: {cause}.")
