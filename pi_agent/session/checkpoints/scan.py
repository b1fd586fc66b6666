"""Lists what a checkpoint holds. git only says what is ignored: it sees no modes, folders or nested repositories."""

import os
import stat
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from pi_agent.config.paths import Paths
from pi_agent.core.errors import AgentError
from pi_agent.session.checkpoints.git import Git
from pi_agent.session.log import is_session_file

MAX_FILE_BYTES = 10_000_000
MAX_TOTAL_BYTES = 1_000_000_000
MAX_FILES = 200_000
MAX_SECONDS = 15
_CLOCK_TICK_NS = 2_000_000_000  # of the coarsest file system

# A mode, and a stamp that changes whenever the content does.
Found = tuple[int, int]
SKIPPED: Found = (0, 0)  # it is there, but is never stored and never touched
UNSURE = -1  # the stamp of a file so new that it could change again within the same tick


class Unsuitable(AgentError):
    """The folder is not one to take checkpoints of."""


def scan(git: Git, paths: Paths, spared: list[bytes]) -> dict[bytes, Found]:
    """Everything in the project, by relative path. No link is followed, and what is `spared` is skipped."""
    if Path(os.path.realpath(os.path.expanduser("~"))).is_relative_to(paths.project):
        raise Unsuitable("it holds all of your home folder")
    root = os.path.join(bytes(paths.project), b"")
    private = set(map(bytes, [paths.home, paths.cache, *paths.private])) | {root + path for path in spared}
    settled, deadline = time.time_ns() - _CLOCK_TICK_NS, time.monotonic() + MAX_SECONDS
    found: dict[bytes, Found] = {}
    size, rules = 0, _Rules(git, root, deadline)
    folders = [(b"", False)]
    while folders:
        git.check()
        folder, inside_ignored = folders.pop()
        try:
            items = list(os.scandir(root + folder))
        except OSError:
            if not folder:
                raise
            found[folder[:-1]] = SKIPPED
            continue
        if not folder or any(item.name == b".git" for item in items):
            rules.read(folder)
        for item in items:
            path = folder + item.name
            found[path], ignored = SKIPPED, inside_ignored or path in rules.ignored
            if (ignored and path not in rules.tracked) or item.name == b".git" or item.path in private:
                continue
            try:
                status = item.stat(follow_symlinks=False)
            except OSError:
                continue
            mode = status.st_mode
            if stat.S_ISDIR(mode):
                found[path] = mode, 0
                folders.append((path + b"/", ignored))
            elif stat.S_ISLNK(mode) or (
                stat.S_ISREG(mode)
                and status.st_size <= MAX_FILE_BYTES
                and not (path.endswith(b".jsonl") and is_session_file(item.path))
            ):
                stamp = hash((status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
                found[path] = mode, stamp if status.st_ctime_ns < settled else UNSURE
                size += status.st_size
        if len(found) > MAX_FILES or size > MAX_TOTAL_BYTES:
            raise Unsuitable(f"it holds over {MAX_FILES:,} paths or {MAX_TOTAL_BYTES / 1e9:g} GB")
    return found


def head_moved_since(project: Path, when: float) -> bool:
    """Going by git's own log of HEAD, which a commit, a checkout and a reset all add to."""
    log = _repository(project) / "logs" / "HEAD"
    return os.path.isfile(log) and log.stat().st_mtime > when


class _Rules:
    """What each repository in the project ignores, and which of those paths it tracks all the same."""

    def __init__(self, git: Git, root: bytes, deadline: float) -> None:
        self.ignored: set[bytes] = set()
        self.tracked: set[bytes] = set()  # with the folders that lead to them
        self._git, self._root, self._deadline = git, root, deadline
        self._global = _global_ignores(git)

    def read(self, folder: bytes) -> None:
        tree = Path(os.fsdecode(self._root + folder))
        repository = _repository(tree)
        with tempfile.NamedTemporaryFile(dir=self._git.folder) as excludes:
            shared = _follow(repository, repository / "commondir")
            excludes.write(self._global + b"\n" + _content(shared / "info" / "exclude"))
            excludes.flush()
            options = ["-C", str(tree), "--work-tree=.", "-c", f"core.excludesFile={excludes.name}"]
            status = self._list(*options, "status", "--porcelain", "--ignored=matching", "--untracked-files=normal")
            ignored = [folder + line[3:].removesuffix(b"/") for line in status if line.startswith(b"!! ")]
            self.ignored.update(ignored)
            if ignored and (repository / "index").is_file():
                self._read_tracked(folder, options, repository / "index")

    def _read_tracked(self, folder: bytes, options: list[str], index: Path) -> None:
        try:
            paths = self._list(*options, "ls-files", "-ci", "--exclude-standard", GIT_INDEX_FILE=str(index))
        except Unsuitable:
            raise
        except AgentError:  # a split or SHA-256 index can be read only with the project's own settings
            return
        for path in paths:
            while path:
                self.tracked.add(folder + path)
                path = path.rpartition(b"/")[0]

    def _list(self, *arguments: str, **variables: str) -> list[bytes]:
        timeout = self._deadline - time.monotonic()
        try:
            return self._git.run("--no-optional-locks", *arguments, "-z", timeout=timeout, **variables).split(b"\0")
        except subprocess.TimeoutExpired:
            raise Unsuitable(f"listing its files takes over {MAX_SECONDS} s") from None


def _global_ignores(git: Git) -> bytes:
    default = Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config", "git", "ignore")
    return _content(Path(os.path.expanduser(git.user_setting("core.excludesFile") or default)))


def _repository(tree: Path) -> Path:
    return _follow(tree / ".git", tree / ".git", b"gitdir: ")


def _follow(folder: Path, pointer: Path, prefix: bytes = b"") -> Path:
    """In a submodule or a linked work tree, a file says where git's folder really is."""
    target = _content(pointer).removeprefix(prefix).strip().partition(b"\0")[0]
    return pointer.parent / os.fsdecode(target) if target else folder


def _content(path: Path) -> bytes:
    with suppress(OSError):
        if path.is_file():
            return path.read_bytes()
    return b""
