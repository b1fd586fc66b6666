"""Decides what tools may do in each mode. It asks nobody and starts nothing."""

import json
import os
import re
import shlex
import unicodedata
from collections.abc import Collection, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from pi_agent.api.tools import Tool
from pi_agent.config.credentials import withheld
from pi_agent.config.paths import Paths
from pi_agent.config.settings import Mode, Settings
from pi_agent.core.errors import AgentError, Refused
from pi_agent.core.messages import Json
from pi_agent.core.text import well_formed
from pi_agent.sandbox import denials, sockets
from pi_agent.sandbox.backends import find_backend
from pi_agent.sandbox.consent import Approval
from pi_agent.sandbox.copies import in_copy, is_closed_to_copy, rules_for_copy
from pi_agent.sandbox.denials import Grant, Hidden
from pi_agent.sandbox.rules import INSTRUCTION_FILES, Rules, credential_places, run_later, workspace_rules

if TYPE_CHECKING:
    from pi_agent.sandbox.kept_approvals import KeptApproval

_USER_CONTENT = ("skills", "prompts", "AGENTS.md", "AGENTS.override.md")  # in the home, yet writable with approval


class Policy:
    """The rules of one mode in one folder.

    Each `for_` method judges an action. It returns None if the action may go ahead, or the approval that it needs,
    and raises AgentError if no approval would do.
    """

    def __init__(self, paths: Paths, settings: Settings, *, unattended: bool = False) -> None:
        self.mode: Mode = settings.permissions
        self.mode_was_chosen = "permissions" in settings.given
        self.narrowed_by = ""  # the skill that set the mode, if the user did not
        self.paths = paths
        self.settings = settings
        self._is_unattended = unattended
        self._run_later: list[str] = []  # the places that only unattended work may not write
        if unattended:
            self._run_later = run_later(paths.copy_of or paths)

    @cached_property
    def backend(self) -> str | None:
        """The name of the sandbox that works on this system, if any does."""
        return find_backend()

    @property
    def has_sandbox(self) -> bool:
        """Whether processes are confined. Under `full` only an attempt's are, to keep them out of the project."""
        return (self.mode != "full" or bool(self.paths.copy_of)) and bool(self.backend)

    @cached_property
    def rules(self) -> Rules:
        return self._rules_opening([])

    def _rules_opening(self, opened: list[str]) -> Rules:
        """The rules, with these credentials readable."""
        rules = workspace_rules(self.paths.copy_of or self.paths, self.settings, self._credentials, opened)
        rules.update({place: "read" for place in self._run_later if rules.access(place) == "write"})
        return rules_for_copy(self.paths, rules) if self.paths.copy_of else rules

    @cached_property
    def _credentials(self) -> list[str]:
        return credential_places(self.paths.copy_of or self.paths)

    def rules_with(self, grants: Collection[Grant]) -> Rules:
        """The rules, with what the user has opened for one session."""
        opened = _granted(grants, "readable")
        return self._rules_opening(opened) if opened else self.rules

    def passed_variables(self, grants: Collection[Grant]) -> list[str]:
        """The names of the credentials that commands may use."""
        return [*self.settings.pass_env, *_granted(grants, "pass_env")]

    def open_sockets(self, grants: Collection[Grant]) -> list[str]:
        """The listed sockets and folders of sockets that exist now. "@" stands for those that have no path."""
        listed = [*self.settings.sockets, *_granted(grants, "sockets")]
        places = [name if name.startswith(("~", "$")) else str(self.paths.project / name) for name in listed]
        found = sockets.resolved(places)
        if "@" in listed:
            found.append("@")
        return found

    def readable(self, path: str, grants: Collection[Grant] = ()) -> Path:
        """Resolve a path as the model typed it, and raise AgentError if tools may not read it."""
        if not path or "\0" in path or len(path) > 4096 or well_formed(path) != path:
            raise AgentError(f"{path[:200]!r} is not a path.")
        resolved = self._resolve(path)
        if self.mode == "full":
            return Path(resolved)
        if self.rules_with(grants).access(resolved) == "none" or re.match(r"/proc/\d+/", resolved):
            message = f"The sandbox keeps tools out of {resolved}, which may hold credentials or private data."
            grant = Grant("readable", resolved)
            if self._would_open(grant):
                raise Hidden(f"{message} {self.remedy([grant])}", grant)
            raise Refused(message)
        return Path(resolved)

    def _resolve(self, path: str) -> str:
        """The real path. The literal spelling wins over `~`, and over other forms of accents."""
        expanded = os.path.expanduser(path)
        spellings = [path, expanded, unicodedata.normalize("NFC", expanded), unicodedata.normalize("NFD", expanded)]
        found = next((name for name in spellings if os.path.lexists(self._absolute(name))), expanded)
        resolved = os.path.realpath(self._absolute(found))
        if self.paths.copy_of:  # a link may have led back into the project
            resolved = os.path.realpath(in_copy(self.paths, resolved))
        if os.path.realpath(resolved) != resolved:  # after a loop, realpath leaves the other links as they are
            raise AgentError(f"{path} leads through a loop of symbolic links.")
        return resolved

    def _absolute(self, path: str) -> str:
        """The absolute path. An attempt's are read as if it worked in the project itself, and lead into its copy."""
        if not self.paths.copy_of:
            return os.path.join(self.paths.cwd, path)
        return in_copy(self.paths, os.path.normpath(os.path.join(self.paths.copy_of.cwd, path)))

    def for_write(self, path: Path, diff: str) -> Approval | None:
        """Judge a file tool's write. `path` comes from `readable`."""
        if self.mode == "full":
            if is_closed_to_copy(self.paths, path):
                self._refuse_in_a_copy(f"Writing {path}")
            return None
        self._refuse_if_read_only(f"Writing {path}")
        if self._would_run_later(path):
            return Approval(
                f"Write {self.paths.short(path)}, which affects later runs", diff, "diff", key=f"write {path}"
            )
        if self.rules.access(str(path)) != "write":
            if self._belongs_to_the_agent(path):
                raise Refused(f"The sandbox keeps tools from changing {path}, which belongs to the agent itself.")
            self._refuse_in_a_copy(f"Writing {path}")
            instead = self._how_to_share(str(path))
            return Approval(f"Write {path}, outside the project", diff, "diff", key=f"write {path}", instead=instead)
        if self.mode == "ask":
            return Approval(f"Write {self.paths.short(path)}", diff, "diff", f"write {path}", allowed_by="workspace")
        return None

    def for_command(self, command: str, *, confined: bool) -> Approval | None:
        """Judge a shell command. On a system with no sandbox, it is `for_process` that asks."""
        if self.mode == "full" and not self.has_sandbox:
            return None
        if not confined:
            self._refuse_if_read_only("Leaving the sandbox")
            self._refuse_in_a_copy("Leaving the sandbox")
            action = "Run this command outside the sandbox"
            return Approval(action, command, "bash", f"leave {command}", lasting=self._lasting(command, confined))
        if self.mode == "ask" and self.backend:
            lasting = self._lasting(command, confined)
            return Approval("Run this command", command, "bash", f"run {command}", "workspace", lasting=lasting)
        return None

    def _lasting(self, command: str, confined: bool) -> "KeptApproval | None":
        """The approval for good that would cover a command. Unattended work has none, as nobody sees what it runs."""
        from pi_agent.sandbox.kept_approvals import KeptApproval
        from pi_agent.sandbox.prefixes import prefix_of

        prefix = None if self._is_unattended else prefix_of(command)
        return KeptApproval(prefix, unsandboxed=not confined) if prefix else None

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
            self._refuse_in_a_copy(f"Calling {name}, which runs outside the sandbox,")
        detail = json.dumps(arguments, indent=2, ensure_ascii=False)
        if tool.limited_by == "sandbox" and not self.backend:
            return Approval(f"Call {name}, with no sandbox on this system", detail, "json", key=f"call {name}")
        if self.mode == "ask":
            return Approval(f"Call {name}", detail, "json", f"call {name}", allowed_by="workspace")
        return None

    def missing(self, command: str, output: str, grants: Collection[Grant], *, failed: bool) -> list[Grant]:
        """The credentials and sockets that a confined command seems to have needed, and did not get."""
        if self.mode == "full":
            return []
        kept_back = withheld(os.environ, self.passed_variables(grants))
        found = list(denials.missing_variables(command, output, kept_back, failed=failed))
        if self.backend and (failed or self.explain_denial(output, failed=False)):
            rules = self.rules_with(grants)
            hidden = [place for place in self._credentials if rules.get(place) == "none"]
            found += filter(self._would_open, denials.missing_files(output, hidden, failed=failed))
            opened = self.open_sockets(grants)
            for grant in denials.missing_sockets(command, output):
                if not sockets.is_listed(grant.value, opened) and rules.access(grant.value) != "none":
                    found.append(grant)
        return found

    def remedy(self, grants: Collection[Grant]) -> str:
        return denials.remedy(grants, self.paths.home / "config.toml")

    def explain_denial(self, output: str, *, failed: bool) -> str:
        """A note for the result of a confined command, if it looks as though the sandbox got in its way."""
        if self.mode == "full" or not self.backend:
            return ""
        if not denials.looks_denied(output, self.rules.having("none"), failed=failed, network=self.settings.network):
            return ""
        instead = self._how_to_share(output)
        if instead and self.mode != "read-only":
            return f"The sandbox keeps commands from changing the user's own skills. {instead}"
        limits = "credentials, signing keys and the sockets of outside servers are closed"
        if not self.settings.network:
            limits += ", the network is off"
        if self.mode == "read-only":
            return f"The sandbox is the likely cause: {limits}, and in read-only mode only $TMPDIR can be written."
        if self.paths.copy_of:
            return f"The sandbox is the likely cause: {limits}, and only this copy of the project can be changed."
        return (
            f"The sandbox is the likely cause: {limits}, and only the project, temporary folders and caches can be "
            "written. If the task needs this, call bash with unsandboxed=true, which asks the user."
        )

    def _how_to_share(self, text: str) -> str:
        """If the text names the user's folder of skills, the way to get a skill into it."""
        named = re.search(rf"{re.escape(str(self.paths.home))}/skills\b(?:/(?:test_)?([\w-]+))?", text)
        if not named:
            return ""
        folder = self.paths.short(self.paths.project / "skills")
        return f"Write it in {folder}/, and tell the user to run `pi-agent skills promote {named[1] or 'NAME'}`."

    def _would_open(self, grant: Grant) -> bool:
        """Whether the path is closed now, and this grant is all that it needs."""
        return self.rules.access(grant.value) == "none" and self.rules_with([grant]).access(grant.value) != "none"

    def _would_run_later(self, path: Path) -> bool:
        """Whether unattended work would change what later runs or is obeyed, by writing here."""
        if not (self._run_later and self.paths.is_in_project(path)):
            return False
        return path.name in INSTRUCTION_FILES or any(map(path.is_relative_to, self._run_later))

    def _belongs_to_the_agent(self, path: Path) -> bool:
        """Whether it is one of the agent's own files, which no approval lets a tool change."""
        home = self.paths.home
        is_user_content = any(path.is_relative_to(home / name) for name in _USER_CONTENT)
        return str(path) in self.rules or (path.is_relative_to(home) and not is_user_content)

    def _refuse_in_a_copy(self, action: str) -> None:
        if self.paths.copy_of:
            raise Refused(f"{action} is refused: an attempt may change only its own copy of the project.")

    def _refuse_if_read_only(self, action: str) -> None:
        if self.mode == "read-only":
            remedy = "The user can change that with --permissions."
            if self.narrowed_by:
                remedy = f"The skill {self.narrowed_by} holds this session in it."
            raise Refused(f"{action} is refused in read-only mode. {remedy}")


def _granted(grants: Collection[Grant], setting: str) -> list[str]:
    """What the user has added to one setting for this session."""
    return [grant.value for grant in grants if grant.setting == setting]
