"""Has the system keep `pi-agent serve` running for a project: a systemd user unit, or a launchd agent on macOS."""

import os
import plistlib
import re
import shlex
import subprocess
import sys
from pathlib import Path

from pi_agent.config.paths import Paths
from pi_agent.core.errors import AgentError

# All that a service takes over from the shell. None of it is secret.
CARRIED = (
    "LANG",
    "TZ",
    "PI_AGENT_MODEL",
    "PI_AGENT_EFFORT",
    "PI_AGENT_PERMISSIONS",
    "MATRIX_HOMESERVER",
    "TELEGRAM_BASE_URL",
    "BROWSER_PATH",
)
_RESTART_SECONDS = 10

# -P keeps the project, which unattended work can write to, off the path of imports.
_COMMAND = [sys.executable, "-P", "-m", "pi_agent", "serve"]


class Systemd:
    """The service on Linux: a user unit. `definition` is the content for `file`."""

    def __init__(self, paths: Paths) -> None:
        self._paths = paths
        self._unit = f"{_name(paths)}.service"
        self.file = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "systemd/user", self._unit)
        self.log_command = f"journalctl --user -u {self._unit}"
        self.advice = "To keep it running while you are logged out, run `loginctl enable-linger`."
        self.variables_advice = f"run `systemctl --user edit {self._unit}`, and add `Environment=NAME=VALUE`"

    def definition(self) -> bytes:
        project = str(self._paths.project)
        if not project.isprintable():
            raise AgentError(f"A unit cannot name the folder {project!r}. Give it a name of printable characters.")
        variables = _environment(self._paths).items()
        lines = [
            "[Unit]",
            f"Description=pi-agent in {project}/",
            "",
            "[Service]",
            f"WorkingDirectory={project}/",  # the slash keeps a last space or backslash from being read as syntax
            f"ExecStart={' '.join(map(_quoted, _COMMAND))}",
            *(f"Environment={_quoted(f'{name}={value}')}" for name, value in variables),
            "Restart=on-failure",
            f"RestartSec={_RESTART_SECONDS}",
            "KillMode=mixed",  # only the server gets TERM, and it ends its commands and workers in order
            "",
            "[Install]",
            "WantedBy=default.target",
            "",
        ]
        return os.fsencode("\n".join(lines).replace("%", "%%"))

    def start(self) -> None:
        _run("systemctl", "--user", "daemon-reload")
        _run("systemctl", "--user", "enable", self._unit)
        _run("systemctl", "--user", "restart", self._unit)

    def stop(self) -> None:
        _run("systemctl", "--user", "disable", "--now", self._unit)


class Launchd:
    """The service on macOS: a launchd agent. It has the same attributes and methods as `Systemd`."""

    def __init__(self, paths: Paths) -> None:
        self._paths = paths
        self._label = _name(paths)
        self._domain = f"gui/{os.getuid()}"
        self._log = paths.serve / "serve.log"
        self.file = Path.home() / "Library/LaunchAgents" / f"{self._label}.plist"
        self.log_command = shlex.join(["tail", str(self._log)])
        self.advice = "It runs while you are logged in."
        self.variables_advice = "run `launchctl setenv NAME VALUE` after each login, and install again"

    def definition(self) -> bytes:
        return plistlib.dumps(
            {
                "Label": self._label,
                "ProgramArguments": _COMMAND,
                "WorkingDirectory": str(self._paths.project),
                "EnvironmentVariables": _environment(self._paths),
                "RunAtLoad": True,
                "KeepAlive": {"SuccessfulExit": False},
                "ThrottleInterval": _RESTART_SECONDS,
                "StandardErrorPath": str(self._log),
            }
        )

    def start(self) -> None:
        self._log.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.stop()
        _run("launchctl", "bootstrap", self._domain, str(self.file))

    def stop(self) -> None:
        _run("launchctl", "bootout", f"{self._domain}/{self._label}", check=False)  # which fails if it is not loaded


def service_for(paths: Paths) -> Systemd | Launchd:
    return Launchd(paths) if sys.platform == "darwin" else Systemd(paths)


def _name(paths: Paths) -> str:
    return "pi-agent-" + re.sub(r"[^A-Za-z0-9-]", "-", paths.folder_key)


def _environment(paths: Paths) -> dict[str, str]:
    """The service's variables.

    PATH loses its folders in the project, where a command could put a `git` of its own for the server to run.
    """
    folders = [folder for folder in os.get_exec_path() if os.path.isabs(folder)]
    path = [folder for folder in folders if not Path(folder).resolve().is_relative_to(paths.project)]
    carried = {name: os.environ[name] for name in CARRIED if os.environ.get(name)}
    return {"PI_AGENT_HOME": str(paths.home), "PATH": os.pathsep.join(path), **carried}


def _quoted(word: str) -> str:
    return '"' + word.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'


def _run(*command: str, check: bool = True) -> None:
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", stdin=subprocess.DEVNULL)
    except FileNotFoundError:
        raise AgentError(f"This system has no {command[0]}.") from None
    if check and done.returncode:
        raise AgentError(f"`{shlex.join(command)}` failed: {done.stderr.strip().rstrip('.')}.")
