"""One version of a skill, as the plugin that stands for it in the agent's process."""

import asyncio
import os
import re
import sys
from collections.abc import Awaitable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from zlib import crc32

import msgspec

from pi_agent.api.decorators import Prompt, hookimpl
from pi_agent.api.tools import Call, Command, Output, Tool
from pi_agent.core.errors import AgentError
from pi_agent.core.events import Status
from pi_agent.core.files import write_atomically
from pi_agent.core.messages import Json
from pi_agent.extensions.bundle import Bundle
from pi_agent.extensions.discovery import Found
from pi_agent.extensions.workers.environments import ensure_packages
from pi_agent.extensions.workers.pool import Workers
from pi_agent.extensions.workers.protocol import Manifest, ToolEntry
from pi_agent.extensions.workers.supervision import WORKER_COMMAND, Worker, worker_environment

IMPORT_SECONDS = 10
HOOK_SECONDS = 10
COMMAND_SECONDS = TEST_SECONDS = 120
_MANIFEST_FORMAT = 1


class SkillProxy:
    """Has the same hooks as the skill, and forwards them to a worker that starts on first use."""

    def __init__(self, found: Found, bundle: Bundle, workers: Workers) -> None:
        self.bundle = bundle
        self.manifest = Manifest([], {}, [], [])
        self._found = found
        self._workers = workers
        self._pins = found.root.pins.get(found.name, ())
        setting = crc32(repr((_MANIFEST_FORMAT, sys.implementation.cache_tag, sorted(self._pins))).encode())
        self._manifest_file = workers.paths.snapshots / f"{bundle.digest}.{setting:x}.json"
        self._worker: Worker | None = None
        self._starting = asyncio.Lock()

    def __dir__(self) -> list[str]:
        """pluggy looks for hooks here."""
        return ["register_tools", *["register_commands"] * bool(self.manifest.commands), *self.manifest.hooks]

    @property
    def failure_file(self) -> Path:
        return self._manifest_file.with_suffix(".failed")

    @property
    def is_guard(self) -> bool:
        return bool({"before_tool_call", "after_tool_call"}.intersection(self.manifest.hooks))

    def load_manifest(self) -> bool:
        """Whether this content has passed before, in which case nothing needs to run."""
        try:
            self.manifest = msgspec.json.decode(self._manifest_file.read_bytes(), type=Manifest)
        except (OSError, msgspec.DecodeError):
            return False
        return True

    async def validate(self, *, test: bool) -> None:
        """Import the skill and run its tests. Raises AgentError with what went wrong."""
        try:
            await self._running()
            if test and self.bundle.tests:
                await self.run_tests()
        except BaseException:
            self.stop()
            raise
        write_atomically(self._manifest_file, msgspec.json.encode(self.manifest))

    async def run_tests(self) -> str:
        """In a copy that is thrown away, so that they neither depend on this project nor change it."""
        variables = worker_environment(await self._packages(), self.bundle.needs().env)
        command, run = [*WORKER_COMMAND, self.bundle.entry, *self.bundle.tests], self._workers.launcher.run
        self._workers.emit(Status(f"Testing {self._found.name}"))
        try:
            with TemporaryDirectory(suffix=self.bundle.digest, ignore_cleanup_errors=True) as folder:
                self.bundle.write_to(copy := Path(folder))
                granted = self._workers.keys.without_keys(variables)  # with the credentials that were approved
                code, output = await run(
                    command, timeout=TEST_SECONDS, env={}, granted=granted, cwd=copy, writable=[copy]
                )
        finally:
            self._workers.emit(Status(""))
        output = self._with_real_paths(output)
        if code not in (0, 5):  # 5: the files hold no test yet
            raise AgentError(f"Its tests {f'took over {TEST_SECONDS} s' if code is None else 'failed'}:\n{output}")
        return output

    def stop(self) -> None:
        if self._worker:
            self._worker.stop()

    @hookimpl
    def register_tools(self) -> list[Tool]:
        return [
            Tool(entry.spec, partial(self._run_tool, entry), entry.read_only, entry.replace, limited_by="sandbox")
            for entry in self.manifest.tools
        ]

    @hookimpl
    def register_commands(self) -> list[Command]:
        return [
            Command(name, about, partial(self._run_command, name)) for name, about in self.manifest.commands.items()
        ]

    @hookimpl
    def system_prompt(self, project: str, current: str) -> Awaitable[Any]:
        return self._hook("system_prompt", project=project, current=current)

    @hookimpl
    def transform_input(self, text: str) -> Awaitable[Any]:
        return self._hook("transform_input", text=text)

    @hookimpl
    def before_tool_call(self, name: str, arguments: Json) -> Awaitable[Any]:
        return self._hook("before_tool_call", name=name, arguments=arguments)

    @hookimpl
    def after_tool_call(self, name: str, arguments: Json, result: str, is_error: bool) -> Awaitable[Any]:
        return self._hook("after_tool_call", name=name, arguments=arguments, result=result, is_error=is_error)

    @hookimpl
    def on_event(self, event: Json) -> Awaitable[Any]:
        return self._hook("on_event", event=event)

    async def _hook(self, hook: str, /, **arguments: object) -> Any:
        return await self._request("hook", {"name": hook, "arguments": arguments}, HOOK_SECONDS)

    async def _run_tool(self, entry: ToolEntry, arguments: Json, call: Call) -> Output:
        result = await self._request("tool", {"name": entry.spec.name, "arguments": arguments}, entry.timeout, call)
        return msgspec.convert(result, Output)

    async def _run_command(self, name: str, text: str, call: Call) -> str | Prompt | None:
        result = await self._request("command", {"name": name, "text": text}, COMMAND_SECONDS, call)
        return Prompt(result["text"]) if isinstance(result, dict) else result

    async def _request(self, method: str, parameters: Json, timeout: float, call: Call | None = None) -> Any:
        return await self._send(await self._running(), method, parameters, timeout, call)

    async def _send(self, worker: Worker, method: str, parameters: Json, timeout: float, call: Call | None) -> Any:
        context = {"project": str(self._workers.paths.project), "state": call.state if call else {}}
        try:
            result, state = await worker.request(method, parameters | context, timeout, call)
        except AgentError as error:
            text = self._with_real_paths(str(error))
            if denial := self._workers.launcher.policy.explain_denial(text, failed=True):
                worker.stop()  # a file that is newer than its sandbox may be open to the next one
            raise AgentError(f"{text}\n{denial}".strip()) from None
        if call:
            call.state = state
        return result

    async def _running(self) -> Worker:
        async with self._starting:
            if not (self._worker and self._worker.alive):
                packages, wanted = await self._packages(), self.bundle.needs().env
                given = {name: os.environ[name] for name in wanted if name in os.environ}
                entry = self.bundle.snapshot(self._workers.paths.snapshots) / self.bundle.entry
                worker = self._worker = await self._workers.take(packages)
                load = {
                    "entry": str(entry),
                    "origin": str(self._found.folder),
                    "variables": self._workers.keys.without_keys(given),
                }
                try:
                    manifest = await self._send(worker, "load", load, IMPORT_SECONDS * (3 if packages else 1), None)
                except AgentError:
                    worker.stop()
                    raise
                self.manifest = msgspec.convert(manifest, Manifest)
            return self._worker

    async def _packages(self) -> Path | None:
        workers = self._workers
        return await ensure_packages(self.bundle.needs(), self._pins, workers.paths, workers.launcher, workers.emit)

    def _with_real_paths(self, text: str) -> str:
        return re.sub(rf"[^\s\"']*{self.bundle.digest}", lambda _: self._workers.paths.short(self._found.folder), text)
