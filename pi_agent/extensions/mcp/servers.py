"""Runs the configured servers in the background. Each is a plugin for as long as it is connected."""

import asyncio
import json
import os
import socket
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, nullcontext, suppress
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from pi_agent.api.decorators import hookimpl
from pi_agent.api.tools import Tool
from pi_agent.config.keys import Keys
from pi_agent.config.paths import Paths
from pi_agent.core.errors import AgentError, explain
from pi_agent.core.events import Emit, Notice
from pi_agent.core.loading import load_in_thread
from pi_agent.core.text import clip_middle, printable
from pi_agent.extensions.bundle import Bundle
from pi_agent.extensions.mcp import config
from pi_agent.extensions.rank import Rank
from pi_agent.extensions.registry import Registry
from pi_agent.extensions.trust import Trust
from pi_agent.sandbox.launcher import Launcher

_EXIT_SECONDS = 0.5  # from the end of its input until a server is killed
_CLOSE_SECONDS = 2
_SANDBOX_ADVICE = f'If the sandbox is in its way, give it "sandbox": false in {config.USER_FILE}.'


class Servers:
    def __init__(self, paths: Paths, keys: Keys, launcher: Launcher, registry: Registry, emit: Emit) -> None:
        self._paths, self._keys, self._launcher = paths, keys, launcher
        self._registry, self._emit = registry, emit
        self._running: list[asyncio.Task[None]] = []
        self._settled: dict[str, asyncio.Event] = {}  # set once a server has connected, failed or run out of time

    async def start(self, trust: Trust, given: Mapping[str, Any]) -> None:
        """Waits for nothing but a question of trust. Of servers with one name, the last one listed counts."""
        listed: dict[str, tuple[Any, Path | None]] = {}
        for file in (self._paths.home / config.USER_FILE, self._paths.project / config.PROJECT_FILE):
            try:
                listed |= {name: (raw, file) for name, raw in (await self._read(file, trust)).items()}
            except (AgentError, OSError) as error:
                self._warn(f"MCP servers were left out: {explain(error)}")
        for name, (raw, source) in (listed | {name: (raw, None) for name, raw in given.items()}).items():
            is_running = name in self._settled  # for another session of this checkout
            if not is_running and not (isinstance(raw, dict) and raw.get("disabled")):
                self._settled[name] = asyncio.Event()
                self._running.append(asyncio.create_task(self._run(name, raw, source)))

    async def settle(self) -> None:
        for settled in self._settled.values():
            await settled.wait()

    async def close(self) -> None:
        while running := [task for task in self._running if task.cancel()]:  # again, if a farewell hangs
            await asyncio.wait(running, timeout=_CLOSE_SECONDS)

    async def _read(self, file: Path, trust: Trust) -> dict[str, Any]:
        if not file.is_file():
            return {}
        bundle = Bundle.of_file(file)
        admitted = file.name == config.USER_FILE or await trust.admit([bundle], self._launcher.consent.ask, self._emit)
        return config.listed_servers(bundle.files[file.name], file) if admitted else {}

    async def _run(self, name: str, raw: object, file: Path | None) -> None:
        plugin, settled = f"mcp:{name}", self._settled[name]

        def publish(tools: list[Tool]) -> None:
            self._registry.add(plugin, SimpleNamespace(register_tools=hookimpl(lambda: tools)), Rank.SERVER)
            settled.set()

        def stop_waiting() -> None:
            if not settled.is_set():
                seconds = entry.startup_timeout_sec
                self._warn(f"The MCP server {name} has not answered in {seconds:g} s. Its tools will join if it does.")
                settled.set()

        try:
            entry = config.parse_entry(raw)
            if file:
                is_users = file.name == config.USER_FILE
                entry = config.expand(entry, self._keys, ["*"] if is_users else self._launcher.policy.settings.pass_env)
            given = {**entry.env, **entry.headers, "url": entry.url}
            self._launcher.secrets.add_variables({key: str(value) for key, value in given.items()})
            if file and file.name == config.PROJECT_FILE and not entry.sandbox:
                raise AgentError(f'A project cannot set "sandbox". Move it to {self._paths.home / config.USER_FILE}.')
            async with self._launch(entry) if entry.command else nullcontext() as channel:
                sdk = await load_in_thread(lambda: import_module("pi_agent.extensions.mcp.connection"))
                timer = asyncio.get_running_loop().call_later(entry.startup_timeout_sec, stop_waiting)
                try:
                    await sdk.Connection(name, entry, publish).serve(channel)
                finally:
                    timer.cancel()
                    self._registry.remove(plugin)
        except Exception as error:
            self._warn(f"The MCP server {name}{f' of {self._paths.short(file)}' if file else ''} is off: {_why(error)}")
        finally:
            settled.set()

    @asynccontextmanager
    async def _launch(self, entry: config.ServerConfig) -> AsyncIterator[socket.socket]:
        """Its stdin and stdout are one socket, which leaves the output pipe to its stderr."""
        own = self._paths.cache / "mcp"  # read-only mode protects the usual caches, which npx and uvx need
        sealed = entry.sandbox and self._launcher.policy.mode == "read-only"
        granted = {
            name: str(own / name.lower()) for name in ("UV_TOOL_DIR", "UV_CACHE_DIR", "npm_config_cache") if sealed
        }
        granted |= {name: value if isinstance(value, str) else json.dumps(value) for name, value in entry.env.items()}
        channel, theirs = socket.socketpair()
        with channel:
            with theirs:
                process, stderr = await self._launcher.start(
                    ["/bin/sh", "-c", 'exec "$@" >&0', "sh", os.path.expanduser(entry.command), *map(str, entry.args)],
                    stdin=theirs.fileno(),
                    granted=granted,
                    cwd=self._paths.project / os.path.expanduser(entry.cwd),
                    confined=entry.sandbox,
                    writable=[own],
                )
            try:
                try:
                    yield channel
                finally:
                    channel.close()
                    with suppress(TimeoutError):
                        await asyncio.wait_for(process.wait(), _EXIT_SECONDS)
                    process.kill()
            except Exception as error:
                # Unless it hung up first, it exited only because we did.
                ended = process.code is not None and ExceptionGroup("", [error]).subgroup(EOFError)
                why = f"It exited with code {process.code}." if ended else _why(error)
                said = clip_middle(stderr.take(last=True).strip(), 1_000)
                denied = entry.sandbox and self._launcher.policy.explain_denial(said, failed=True)
                advice = _SANDBOX_ADVICE if denied else ""
                if entry.sandbox and (missing := self._launcher.policy.missing("", said, (), failed=True)):
                    advice = f"It may not {' or '.join(map(str, missing))}. {self._launcher.policy.remedy(missing)}"
                raise AgentError("\n".join(filter(None, [why, said, advice]))) from None

    def _warn(self, text: str) -> None:
        self._emit(Notice(printable(self._launcher.secrets.blank(text)), "warning"))


def _first(error: BaseException) -> BaseException:
    """The failure itself, which the SDK wraps in groups and in errors of its own."""
    inner = error.exceptions[0] if isinstance(error, BaseExceptionGroup) else error.__cause__
    return _first(inner) if inner else error


def _why(error: BaseException) -> str:
    return clip_middle(explain(_first(error)), 2_000)
