"""`--worktree`: a git worktree of the project to start in. It is kept in the agent's home, outside the project."""

import os
import re
import subprocess
from pathlib import Path

import click

from pi_agent.config.paths import Paths
from pi_agent.core.errors import AgentError
from pi_agent.core.files import locked
from pi_agent.core.text import one_line, printable

_NAME = re.compile(r"\w[\w./-]{0,99}")
# This git runs outside the sandbox, and an earlier run may have set either of these.
_GIT = ["git", "-c", f"core.hooksPath={os.devnull}", "-c", "core.fsmonitor=false"]


def enter_worktree(name: str) -> None:
    """Go to the worktree of the branch `name`. If either is missing, make it from the present commit."""
    paths = Paths.find()
    name = name or f"agent-{os.urandom(3).hex()}"
    if not _NAME.fullmatch(name) or ".." in name:
        raise AgentError(f"--worktree: {one_line(name, 60)!r} cannot name a branch. Put -- before a prompt.")
    if not (paths.project / ".git").exists():
        raise AgentError(f"--worktree needs a git repository, and {paths.project} is not in one.")
    if not _git(paths, "rev-list", "--max-count=1", "--ignore-missing", "HEAD", "--"):
        raise AgentError("--worktree needs a commit to start from, and this repository has none yet.")
    parent = paths.home / "worktrees" / paths.project_key
    parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with locked(parent):
        folder = _existing(paths, name, parent) or _create(paths, name, parent)
    click.echo(printable(f"Working in {folder}, on the branch {name}."), err=True)
    same_place = folder / paths.cwd.relative_to(paths.project)
    os.chdir(same_place if same_place.is_dir() else folder)


def _existing(paths: Paths, name: str, parent: Path) -> Path | None:
    """The folder in which this branch is checked out, or None if a worktree must be made."""
    listed = _git(paths, "worktree", "list", "--porcelain")
    branches = dict(re.findall(r"^worktree (.*)\nHEAD \w+\n(.*)", listed, re.MULTILINE))
    own = _folder_for(name, parent)
    for place, branch in branches.items():
        folder = Path(place)
        if branch != f"branch refs/heads/{name}":
            continue
        if folder == own and not folder.exists():
            _git(paths, "worktree", "remove", place)  # it was deleted by hand, and git still holds its branch
            return None
        if not folder.is_dir():
            raise AgentError(f"The branch {name} is checked out in {folder}, which is gone. Run `git worktree prune`.")
        if folder == own:
            _git(paths, "worktree", "repair", place)  # the repository may have moved
        return folder
    if str(own) in branches:
        raise AgentError(f"The worktree {own} has left the branch {name}. Start there, or give another name.")
    return None


def _create(paths: Paths, name: str, parent: Path) -> Path:
    folder = _folder_for(name, parent)
    if _git(paths, "branch", "--list", name):
        _git(paths, "worktree", "add", "--quiet", str(folder), name)
    else:
        _git(paths, "worktree", "add", "--quiet", "-b", name, str(folder))
    click.echo("Made a worktree. It has only what is committed. `git worktree remove` deletes it.", err=True)
    return folder


def _folder_for(name: str, parent: Path) -> Path:
    return parent / name.replace("/", "+")


def _git(paths: Paths, *arguments: str) -> str:
    """Run the user's git in the project, but none that the project supplies. Returns its output."""
    outside = [entry for entry in os.get_exec_path() if not Path(entry).resolve().is_relative_to(paths.project)]
    environment = {name: value for name, value in os.environ.items() if not re.match("GIT_(DIR|WORK_TREE|INDEX)", name)}
    environment["PATH"] = os.pathsep.join(outside)
    command = [*_GIT, *arguments]
    done = subprocess.run(command, cwd=paths.project, env=environment, stdin=subprocess.DEVNULL, capture_output=True)
    if done.returncode:
        raise AgentError(f"--worktree: git failed: {one_line(done.stderr.decode(errors='replace'), 300)}")
    return os.fsdecode(done.stdout)
