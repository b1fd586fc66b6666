"""Decides what tools may do in each mode. It asks nobody and starts nothing."""

import json
import os
import re
import shlex
import unicodedata
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from pi_agent.api.tools import Tool
from pi_agent.config.paths import Paths
from pi_agent.config.settings import Mode, Settings
from pi_agent.core.errors import AgentError
from pi_agent.core.messages import Json
from pi_agent.core.text import well_formed
from pi_agent.sandbox.backends import find_backend
from pi_agent.sandbox.consent import Approval
from pi_agent.sandbox.rules import Rules, workspace_rules

_USER_CONTENT = ("skills", "prompts", "AGENTS.md", "AGENTS.override.md")  # in the home, yet writable with approval
_DENIED = "Permission denied|Read-only file system|Operation not permitted"
_OFFLINE = "Network is unreachable|not resolve|name resolution|Connection refused|t connect|ENETUNREACH|EAI_AGAIN"


class Policy:
    """The rules of one mode in one folder.

    Each `for_` method judges an action. It returns None if the action may go ahead, or the approval that it needs,
    and raises AgentError if no approval would do.
    """

    def __init__(self, paths: Paths, settings: Settings) -> None:
        self.mode: Mode = settings.permissions
        self.paths = paths
        self.settings = settings

    @cached_property
    def backend(self) -> str | None:
        """The name of the sandbox that works on this system, if any does."""
        return find_backend()

    @cached_property
    def rules(self) -> Rules:
        return workspace_rules(self.paths, self.settings)

    def readable(self, path: str) -> Path:
        """Resolve a path as the model typed it, and raise AgentError if tools may not read it.

        The literal spelling wins over `~`, and over other forms of accents.
        """
        if not path or "\0" in path or len(path) > 4096 or well_formed(path) != path:
            raise AgentError(f"{path[:200]!r} is not a path.")
        expanded = os.path.expanduser(path)
        spellings = [path, expanded, unicodedata.normalize("NFC", expanded), unicodedata.normalize("NFD", expanded)]
        found = next((name for name in spellings if os.path.lexists(os.path.join(self.paths.cwd, name))), expanded)
        resolved = os.path.realpath(os.path.join(self.paths.cwd, found))
        if os.path.realpath(resolved) != resolved:  # after a loop, realpath leaves the other links as they are
            raise AgentError(f"{path} leads through a loop of symbolic links.")
        if self.mode != "full" and (self.rules.access(resolved) == "none" or re.match(r"/proc/\d+/", resolved)):
            raise AgentError(f"The sandbox keeps tools out of {resolved}, which may hold credentials or private data.")
        return Path(resolved)

    def for_write(self, path: Path, diff: str) -> Approval | None:
        """Judge a file tool's write. `path` comes from `readable`."""
        if self.mode == "full":
            return None
        self._refuse_if_read_only(f"Writing {path}")
        if self.rules.access(str(path)) != "write":
            if self._belongs_to_the_agent(path):
                raise AgentError(f"The sandbox keeps tools from changing {path}, which belongs to the agent itself.")
            return Approval(f"Write {path}, outside the project", diff, "diff", key=f"write {path}")
        if self.mode == "ask":
            return Approval(f"Write {self.paths.short(path)}", diff, "diff", f"write {path}", allowed_by="workspace")
        return None

    def for_command(self, command: str, *, confined: bool) -> Approval | None:
        """Judge a shell command. On a system with no sandbox, it is `for_process` that asks."""
        if self.mode == "full":
            return None
        if not confined:
            self._refuse_if_read_only("Leaving the sandbox")
            return Approval("Run this command outside the sandbox", command, "bash", key=f"leave {command}")
        if self.mode == "ask" and self.backend:
            return Approval("Run this command", command, "bash", f"run {command}", allowed_by="workspace")
        return None

    def for_process(self, argv: Sequence[str]) -> Approval | None:
        """Judge the start of a process that ought to be confined."""
        if self.mode == "full" or self.backend:
            return None
        return Approval("Run this, with no sandbox on this system", shlex.join(argv), "bash", key="bare")

    def for_tool(self, tool: Tool, arguments: Json) -> Approval | None:
        """Judge a call of any tool. A built-in one makes its own checks, once it knows what it will do."""
        if self.mode == "full" or tool.limited_by == "itself":
            return None
        name = tool.spec.name
        if tool.limited_by == "nothing":
            if tool.read_only:
                return None
            self._refuse_if_read_only(f"Calling {name}")
        detail = json.dumps(arguments, indent=2, ensure_ascii=False)
        if tool.limited_by == "sandbox" and not self.backend:
            return Approval(f"Call {name}, with no sandbox on this system", detail, "json", key=f"call {name}")
        if self.mode == "ask":
            return Approval(f"Call {name}", detail, "json", f"call {name}", allowed_by="workspace")
        return None

    def explain_denial(self, output: str, *, failed: bool) -> str:
        """A note for the result of a confined command, if it looks as though the sandbox got in its way."""
        if self.mode == "full" or not self.backend:
            return ""
        signs = [
            _DENIED,
            r"\b(EACCES|EROFS|EPERM|No such device or address|can only add regular files)\b",
            *map(re.escape, self.rules.having("none")),
        ]
        limits = "credentials cannot be read"
        if not self.settings.network:
            signs.append(_OFFLINE)
            limits += ", the network is off"
        if failed:
            denied = re.search("|".join(signs), output, re.IGNORECASE)
        else:  # a pipe or a `;` hides a failure, and leaves its message at the end
            denied = re.search(rf"(: |\] )({_DENIED})|EACCES|EROFS", output[-1_500:], re.IGNORECASE)
        if not denied:
            return ""
        if self.mode == "read-only":
            return f"The sandbox is the likely cause: {limits}, and in read-only mode only $TMPDIR can be written."
        return (
            f"The sandbox is the likely cause: {limits}, and only the project, temporary folders and caches can be "
            "written. If the task needs this, call bash with unsandboxed=true, which asks the user."
        )

    def _belongs_to_the_agent(self, path: Path) -> bool:
        home = self.paths.home
        is_user_content = any(path.is_relative_to(home / name) for name in _USER_CONTENT)
        return str(path) in self.rules or (path.is_relative_to(home) and not is_user_content)

    def _refuse_if_read_only(self, action: str) -> None:
        if self.mode == "read-only":
            raise AgentError(f"{action} is refused in read-only mode. The user can change that with --permissions.")
