"""Runs git against a repository of our own, so that no setting, hook or filter of a project can make it run code."""

import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pi_agent.core.errors import AgentError
from pi_agent.core.text import one_line

EMPTY_BLOB = b"e69de29bb2d1d6434b8b29ae775ad8c2e48c5391"
_NEARLY_FULL = 100_000  # bytes
_READERS = {"ls-tree", "diff-tree", "cat-file", "mktree"}


def quoted(folder: Path) -> str:
    """A folder as an item in git's list of object folders, where a bare path would end at a colon."""
    return '"' + str(folder).replace("\\", "\\\\").replace('"', '\\"') + '"'


class Git:
    """Runs git in the store at `folder`. Any thread may run commands, and another may `stop` them all.

    Attributes:
        borrowed: Other stores, which commands that only read can see. No checkpoint here may come to depend on them.
    """

    def __init__(self, folder: Path, project: Path) -> None:
        self.folder = folder
        self.borrowed: set[Path] = set()
        self._project = project
        self._stopped = False
        self._running: list[subprocess.Popen[bytes]] = []

    @contextmanager
    def start(self, *arguments: str, **variables: str) -> Iterator[subprocess.Popen[bytes]]:
        """Start git, with pipes. On leaving, close its input, wait for it, and raise AgentError if it failed."""
        environment = self._environment()
        environment |= {"GIT_DIR": str(self.folder), "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
        environment["MALLOC_TRIM_THRESHOLD_"] = str(2**25)  # or glibc returns and refetches zlib's memory for each file
        if self.borrowed and not _READERS.isdisjoint(arguments):
            name = "GIT_ALTERNATE_OBJECT_DIRECTORIES"
            lists = [variables.get(name), *(quoted(store / "objects") for store in self.borrowed)]
            variables[name] = os.pathsep.join(filter(None, lists))
        with tempfile.TemporaryFile(dir=self.folder) as errors:
            process = subprocess.Popen(
                ["git", *arguments],
                cwd=self.folder,
                env=environment | variables,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                start_new_session=True,  # Ctrl-C is for the agent to handle
                umask=0o077,
            )
            self._running.append(process)
            try:
                self.check()
                with suppress(BrokenPipeError):  # git has said why
                    yield process
            except BaseException:
                process.kill()
                raise
            finally:
                with suppress(BrokenPipeError), process:
                    pass
                self._running.remove(process)
            if process.returncode:
                errors.seek(0)
                self.check()
                raise AgentError(f"git failed in {self.folder}: {self._cause(process.returncode, errors.read())}")

    def run(self, *arguments: str, timeout: float | None = None, **variables: str) -> bytes:
        """Run git to its end, and return its output. `variables` are added to its environment."""
        with self.start(*arguments, **variables) as process:
            return process.communicate(timeout=timeout)[0]

    def user_setting(self, name: str) -> str:
        """A value from the user's own configuration, which no other command reads."""
        command = ["git", "--git-dir", str(self.folder), "config", "--null", "--get", name]
        environment = self._environment(keep="GIT_CONFIG_")
        result = subprocess.run(command, cwd=self.folder, env=environment, capture_output=True)
        return os.fsdecode(result.stdout.removesuffix(b"\0"))

    def user_file(self, setting: str, name: str) -> Path:
        """The file that a setting of the user's names, or else the one of this name among git's own."""
        default = Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config", "git", name)
        return Path(os.path.expanduser(self.user_setting(setting) or default))

    def stop(self) -> None:
        """Kill the commands that are running, and refuse any more."""
        self._stopped = True
        for process in list(self._running):
            process.kill()

    def check(self) -> None:
        """Raise AgentError if `stop` was called. Long work calls this now and then."""
        if self._stopped:
            raise AgentError("The checkpoint was interrupted.")

    def _cause(self, code: int, message: bytes) -> str:
        """Why git failed. On a full disk it cannot even write down its complaint."""
        if shutil.disk_usage(self.folder).free < _NEARLY_FULL:
            return "the disk is full"
        if code < 0:
            return signal.strsignal(-code) or f"signal {-code}"
        return one_line(message.decode(errors="replace"), 200) or f"it exited with code {code}"

    def _environment(self, keep: str = "GIT_EXEC_PATH") -> dict[str, str]:
        """Our environment, without the GIT_ variables but `keep`, and without the project's folders on PATH.

        Tools can write to those, such as .venv/bin, and this git runs outside the sandbox.
        """
        inside = os.path.join(self._project, "")
        outside = [entry for entry in os.get_exec_path() if not f"{os.path.realpath(entry)}/".startswith(inside)]
        kept = {
            name: value for name, value in os.environ.items() if name.startswith(keep) or not name.startswith("GIT_")
        }
        return kept | {"PATH": os.pathsep.join(outside)}
