"""Gets the files of one commit exactly as they were committed, with no prompt, hook, filter or submodule."""

import os
import re
import shutil
from functools import partial
from pathlib import Path

from pi_agent.core.errors import AgentError
from pi_agent.core.text import one_line
from pi_agent.extensions.packs.contents import MAX_BYTES, MAX_FILES, TOO_LARGE
from pi_agent.extensions.packs.lock import without_credentials
from pi_agent.sandbox.launcher import Launcher

GIT_SECONDS = 300
# Of git's own variables, only those pass that say how to reach a server. Others could point it at a repository.
_USER_VARIABLES = re.compile(r"(?!GIT_)|GIT_(CONFIG_|SSH|SSL_|PROXY_|EXEC_PATH)")
_UNATTENDED = {
    "GIT_ALLOW_PROTOCOL": "https:http:ssh:git:file",
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_ASKPASS": "",
    "SSH_ASKPASS_REQUIRE": "never",
    "GCM_INTERACTIVE": "never",
    "GIT_HTTP_LOW_SPEED_LIMIT": "1",
    "GIT_HTTP_LOW_SPEED_TIME": "30",
}
_GIT = ["git", "-c", f"core.hooksPath={os.devnull}", "-c", "core.fsmonitor=false", "-c", "maintenance.auto=false"]
_LOCAL = [*_GIT, "--git-dir=git", "-c", "core.symlinks=true", "-c", "submodule.recurse=false"]


class TimedOut(AgentError):
    """A git command took too long."""


async def remote_refs(url: str, scratch: Path, launcher: Launcher) -> dict[str, str]:
    """By name, the objects that a repository's tags and its HEAD point to."""
    command = [*_GIT, "--git-dir=none", "ls-remote", "--", url, "HEAD", "refs/tags/*"]
    failure = f"git could not reach {without_credentials(url)}"
    await _run(scratch, launcher, "sh", "-c", '"$@" > refs', "sh", *command, failure=failure)  # too long to capture
    rows = (line.partition("\t") for line in (scratch / "refs").read_text("utf-8", "replace").splitlines())
    return {name: target for target, _, name in rows}


async def export(url: str, revision: str, scratch: Path, launcher: Launcher) -> tuple[str, list[str]]:
    """Write a revision's files to `scratch/tree`. Returns the commit's id, and a note for each submodule."""
    run = partial(_run, scratch, launcher)
    commit = await _fetch(url, revision, scratch, launcher)

    # A few kilobytes of objects can describe any number of files, so they are counted before they are written.
    await run("sh", "-c", f'"$@" | head -n {MAX_FILES + 1} > listing', "sh", *_LOCAL, "ls-tree", "-r", "-l", commit)
    rows = [line.split(maxsplit=4) for line in (scratch / "listing").read_bytes().splitlines()]
    total = sum(int(size) for _mode, _kind, _id, size, _name in rows if size.isdigit())
    if len(rows) > MAX_FILES or total > MAX_BYTES:
        raise AgentError(TOO_LARGE)

    for folder in ("git/info", "tree"):
        (scratch / folder).mkdir(exist_ok=True)
    (scratch / "git/info/attributes").write_text("* -text -filter -ident -working-tree-encoding\n")
    await run(*_LOCAL, "--work-tree=tree", "read-tree", "--reset", "-u", commit, failure="git refused its files")
    submodules = [os.fsdecode(name) for _mode, kind, _id, _size, name in rows if kind == b"commit"]
    return commit, [f"Left out {name!r}: it is a submodule." for name in submodules]


async def _fetch(url: str, revision: str, scratch: Path, launcher: Launcher) -> str:
    """Get a revision into a new repository, `scratch/git`. Returns the commit's id."""
    run = partial(_run, scratch, launcher)
    unreachable = f"git could not fetch {without_credentials(url)}"
    wanted = "FETCH_HEAD"
    await run(*_GIT, "init", "--quiet", "--bare", "--template=", "git")
    try:
        await run(*_LOCAL, "fetch", "--quiet", "--depth=1", "--no-tags", "--", url, revision, failure=unreachable)
    except TimedOut:
        raise
    except AgentError:  # a short commit id, or a server that cannot send one commit alone
        shutil.rmtree(scratch / "git")
        clone = ["clone", "--quiet", "--bare", "--no-local", "--template="]
        await run(*_GIT, *clone, "--", url, "git", failure=unreachable)
        wanted = revision
    missing = f"{url} has no branch, tag or commit {revision}"
    output = await run(*_LOCAL, "rev-parse", "--verify", f"{wanted}^{{commit}}", failure=missing)
    return output.split()[-1]


async def _run(folder: Path, launcher: Launcher, *command: str, failure: str = "git failed") -> str:
    """Run a command and return its output. If it fails, raise an AgentError that begins with `failure`."""
    environment = {name: value for name, value in os.environ.items() if _USER_VARIABLES.match(name)} | _UNATTENDED
    # Outside the sandbox, because a private repository needs the user's ssh keys and credential helpers.
    code, output = await launcher.run(command, timeout=GIT_SECONDS, cwd=folder, env=environment, confined=False)
    if code is None:
        raise TimedOut(f"{failure}: it took over {GIT_SECONDS} s.")
    if code:
        raise AgentError(without_credentials(f"{failure}: {one_line(output, 400)}"))
    return output.strip()
