"""The one place where permissions are enforced, for tools, skills and everything that they start."""

import asyncio
import json
import os
import re
import shlex
import shutil
import tempfile
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from pi_agent.config.keys import Keys
from pi_agent.config.paths import Paths
from pi_agent.config.settings import Mode, Settings
from pi_agent.core.errors import AgentError
from pi_agent.core.events import Ask, Emit, Notice, Question
from pi_agent.core.messages import Json
from pi_agent.core.text import spelled_out, well_formed
from pi_agent.core.tools import Tool
from pi_agent.sandbox.backends import Layout, Plan, find_backend, lay_out, plans
from pi_agent.sandbox.capture import Capture, OutputPipe
from pi_agent.sandbox.policy import Rules, create_caches, workspace_rules
from pi_agent.sandbox.processes import Process, Supervisor

ONCE, ALWAYS, REFUSE = "Allow once", "Allow for this session", "Refuse"
_USER_CONTENT = ("skills", "prompts", "AGENTS.md", "AGENTS.override.md")  # in the home, yet writable with approval
_DENIED = "Permission denied|Read-only file system|Operation not permitted"
_OFFLINE = "Network is unreachable|not resolve|name resolution|Connection refused|t connect|ENETUNREACH|EAI_AGAIN"


class Permissions:
    """`ask` is None when nobody is there to answer. Processes keep the `mode` under which they started."""

    def __init__(self, paths: Paths, settings: Settings, keys: Keys, ask: Ask | None, emit: Emit) -> None:
        self.mode: Mode = settings.permissions
        self.ask = ask
        self._paths, self._settings, self._keys, self._emit = paths, settings, keys, emit
        self._allowed: set[str] = set()
        self._warned: set[str] = set()
        self._asking, self._starting = asyncio.Lock(), asyncio.Lock()
        self._supervisors: list[Supervisor] = []
        self._current: dict[str, tuple[Layout | None, Supervisor]] = {}
        self._pipes: list[OutputPipe] = []
        self._scratch: str | None = None

    @cached_property
    def backend(self) -> str | None:
        return find_backend()

    @cached_property
    def _rules(self) -> Rules:
        return workspace_rules(self._paths, self._settings)

    def readable(self, path: str) -> Path:
        """Resolve a path as the model typed it. The literal spelling wins over `~` and over other forms of accents."""
        if not path or "\0" in path or len(path) > 4096 or well_formed(path) != path:
            raise AgentError(f"{path[:200]!r} is not a path.")
        expanded = os.path.expanduser(path)
        spellings = [path, expanded, unicodedata.normalize("NFC", expanded), unicodedata.normalize("NFD", expanded)]
        found = next((name for name in spellings if os.path.lexists(os.path.join(self._paths.cwd, name))), expanded)
        resolved = os.path.realpath(os.path.join(self._paths.cwd, found))
        if os.path.realpath(resolved) != resolved:  # after a loop, realpath leaves the other links as they are
            raise AgentError(f"{path} leads through a loop of symbolic links.")
        if self.mode != "full" and (self._rules.access(resolved) == "none" or re.match(r"/proc/\d+/", resolved)):
            raise AgentError(f"The sandbox keeps tools out of {resolved}, which may hold credentials or private data.")
        return Path(resolved)

    def holds_key(self, text: str) -> bool:
        return self._keys.redact(text) != text

    async def approve_write(self, path: Path, diff: str) -> None:
        """`path` comes from `readable`."""
        if self.mode == "full":
            return
        self._require_changes(f"Writing {path}")
        inside = self._rules.access(str(path)) == "write"
        home = self._paths.home
        in_home = path.is_relative_to(home) and not any(path.is_relative_to(home / name) for name in _USER_CONTENT)
        if not inside and (in_home or str(path) in self._rules):
            raise AgentError(f"The sandbox keeps tools from changing {path}, which belongs to the agent itself.")
        if not inside:
            await self._confirm(f"Write {path}, outside the project", diff, "diff", key=f"write {path}")
        elif self.mode == "ask":
            await self._confirm(f"Write {self._paths.short(path)}", diff, "diff", key=f"write {path}", by="workspace")

    async def approve_command(self, command: str, *, confined: bool) -> None:
        if self.mode == "full":
            return
        if not confined:
            self._require_changes("Leaving the sandbox")
            await self._confirm("Run this command outside the sandbox", command, "bash", key=f"leave {command}")
        elif self.mode == "ask" and self.backend:  # with no sandbox, `spawn` asks
            await self._confirm("Run this command", command, "bash", key=f"run {command}", by="workspace")

    async def approve_tool(self, tool: Tool, arguments: Json) -> None:
        if self.mode == "full" or tool.guard == "self" or (tool.guard == "none" and tool.read_only):
            return
        name = tool.spec.name
        if tool.guard == "none":
            self._require_changes(f"Calling {name}")
        bare = tool.guard == "sandbox" and not self.backend
        if bare or self.mode == "ask":
            title = f"Call {name}, with no sandbox on this system" if bare else f"Call {name}"
            detail = json.dumps(arguments, indent=2, ensure_ascii=False)
            await self._confirm(title, detail, "json", key=f"call {name}", by="full" if bare else "workspace")

    def explain_denial(self, output: str, *, failed: bool) -> str:
        """A note for the result of a confined command, if it looks as though the sandbox got in its way."""
        if self.mode == "full" or not self.backend:
            return ""
        signs = [
            _DENIED,
            r"\b(EACCES|EROFS|EPERM|No such device or address|can only add regular files)\b",
            *map(re.escape, self._rules.having("none")),
        ]
        signs += [] if self._settings.network else [_OFFLINE]
        # A pipe or a `;` hides a failure, and leaves its message at the end.
        pattern = "|".join(signs) if failed else rf"(: |\] )({_DENIED})|EACCES|EROFS"
        if not re.search(pattern, output if failed else output[-1_500:], re.IGNORECASE):
            return ""
        limits = "credentials cannot be read" + ("" if self._settings.network else ", the network is off")
        if self.mode == "read-only":
            return f"The sandbox is the likely cause: {limits}, and in read-only mode only $TMPDIR can be written."
        return (
            f"The sandbox is the likely cause: {limits}, and only the project, temporary folders and caches can be "
            "written. If the task needs this, call bash with unsandboxed=true, which asks the user."
        )

    async def spawn(
        self,
        argv: Sequence[str | Path],
        *,
        stdin: int | None = None,
        output: int | None = None,
        env: Mapping[str, str] | None = None,
        granted: Mapping[str, str] | None = None,
        cwd: Path | None = None,
        confined: bool = True,
        writable: Sequence[Path] = (),
    ) -> Process:
        """Start a process with no terminal, and no keys but those that the user has `granted` it in writing.

        The caller keeps its descriptors, and None is /dev/null.
        """
        words = list(map(str, argv))
        confined = confined and self.mode != "full"
        if confined and not self.backend:
            await self._confirm("Run this, with no sandbox on this system", shlex.join(words), "bash", key="bare")
            confined = False
        environment = {**self._keys.without_keys(os.environ if env is None else env), **(granted or {})}
        if confined:  # uvx locks its folder of installed tools, which the sandbox protects
            environment.setdefault("UV_TOOL_DIR", os.path.expanduser("~/.cache/uv-sandboxed-tools"))
        cwd = cwd or (self._paths.cwd if self._paths.cwd.is_dir() else self._paths.project)
        async with self._starting:
            supervisor = await self._supervisor(self.mode if confined else "full", writable)
            if confined and self.mode == "read-only" and self._scratch:
                environment["TMPDIR"] = self._scratch
            with open(os.devnull, "r+b", buffering=0) as nothing:
                fds = [nothing.fileno() if fd is None else fd for fd in (stdin, output)]
                return await supervisor.spawn(words, environment, str(cwd), fds)

    async def start(
        self, argv: Sequence[str | Path], on_output: Callable[[str], None] | None = None, **options: Any
    ) -> tuple[Process, OutputPipe]:
        """Spawn a process and collect its output."""
        redact = self._keys.redact
        show = (lambda text: on_output(redact(text))) if on_output else None
        pipe = OutputPipe(lambda: Capture(self._paths.cache / "output", redact), show)
        self._pipes = [*(other for other in self._pipes if other.open), pipe]
        try:
            return await self.spawn(argv, output=pipe.writer, **options), pipe
        finally:
            os.close(pipe.writer)

    async def run(
        self,
        argv: Sequence[str | Path],
        *,
        timeout: float,
        on_output: Callable[[str], None] | None = None,
        **options: Any,
    ) -> tuple[int | None, str]:
        """Run a process to its end. Returns its exit code, or None if time ran out, and its clean, capped output."""
        process, pipe = await self.start(argv, on_output, **options)
        try:
            async with asyncio.timeout(timeout):
                code: int | None = await process.wait()
        except TimeoutError:
            code = None
            await process.stop()
        finally:
            if process.code is None:
                process.kill()
            output = pipe.take(last=True)
        return code, output

    async def close(self) -> None:
        """End everything that was started."""
        await asyncio.gather(*(supervisor.close() for supervisor in self._supervisors))
        for pipe in self._pipes:
            pipe.close()
        if self._scratch:
            shutil.rmtree(self._scratch, ignore_errors=True)
            self._scratch = None

    def _require_changes(self, action: str) -> None:
        if self.mode == "read-only":
            raise AgentError(f"{action} is refused in read-only mode. The user can change that with --permissions.")

    async def _confirm(self, action: str, detail: str, syntax: str, *, key: str, by: Mode = "full") -> None:
        """Return if the user allows it. `key` names what a lasting answer covers, and `by` a mode that needs none."""
        async with self._asking:
            if key in self._allowed:
                return
            if not self.ask:
                raise AgentError(
                    f"Refused: the sandbox needs the user's approval for this, and nobody can be asked ({action}). "
                    f"The user can allow it with --permissions {by}."
                )
            # Spelled out, since dropping them would show the user something other than what runs.
            title, detail = spelled_out(action), spelled_out(detail)
            answer = await self.ask(Question(f"{title}?", [ONCE, ALWAYS, REFUSE], detail, syntax))
            if answer not in (ONCE, ALWAYS):
                raise AgentError(f"The user refused ({action}). Do not look for another way to do the same.")
            if answer == ALWAYS:
                self._allowed.add(key)

    async def _supervisor(self, mode: Mode, writable: Sequence[Path]) -> Supervisor:
        """The supervisor whose sandbox fits, started anew when the files that its rules name have changed."""
        kind = "full" if mode == "full" else "extra" if writable else "read-only" if mode == "read-only" else "plain"
        layout = None if mode == "full" else self._layout(mode, writable)
        if kind in self._current:
            known, supervisor = self._current.pop(kind)
            if supervisor.alive and supervisor.plan.holds_for(known, layout):
                self._current[kind] = layout, supervisor
                return supervisor
            supervisor.send("retire")
        for plan in plans(layout) if layout else [Plan()]:
            supervisor = Supervisor(plan)
            self._supervisors = [*(other for other in self._supervisors if other.alive), supervisor]
            try:
                await supervisor.confine()
            except AgentError as error:
                failure = error
                continue
            if gaps := [gap for gap in plan.gaps if gap not in self._warned]:
                self._warned.update(gaps)
                text = f"On this system the sandbox cannot stop commands from {', or '.join(gaps)}."
                self._emit(Notice(f"{text} It needs user namespaces or bubblewrap for that.", "warning"))
            self._current[kind] = layout, supervisor
            return supervisor
        raise failure

    def _layout(self, mode: Mode, writable: Sequence[Path]) -> Layout:
        rules, extra = Rules(self._rules), list(map(os.path.realpath, writable))
        if mode == "read-only":
            self._scratch = self._scratch or os.path.realpath(tempfile.mkdtemp(prefix="pi-agent-"))
            rules = Rules({path: access for path, access in rules.items() if access != "write"})
            extra.append(self._scratch)
        elif not self._current:
            create_caches()
            if Path.home().resolve().is_relative_to(self._paths.project):
                self._emit(Notice("The project holds your home, so tools may write anywhere in it.", "warning"))
        for folder in (str(self._paths.cache), *extra):
            os.makedirs(folder, exist_ok=True)
        rules.update(dict.fromkeys(extra, "write"))
        return lay_out(rules, str(self._paths.home), network=self._settings.network, sealed=mode == "read-only")
