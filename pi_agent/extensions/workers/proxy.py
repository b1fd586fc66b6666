"""One version of a skill, as the plugin that stands for it in the agent's process."""

import asyncio
import os
import re
import sys
import time
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from zlib import crc32

import msgspec

from pi_agent.api.decorators import Draft, Prompt
from pi_agent.api.hooks import SPECS
from pi_agent.api.tools import Call, Command, CommandResult, Hook, Output, Tool
from pi_agent.core.errors import AgentError, explain
from pi_agent.core.events import Notice, Status
from pi_agent.core.files import write_atomically
from pi_agent.core.messages import Json
from pi_agent.extensions.bundle import Bundle
from pi_agent.extensions.discovery import Found
from pi_agent.extensions.plugin import Plugin
from pi_agent.extensions.workers.environments import ensure_packages
from pi_agent.extensions.workers.pool import Workers
from pi_agent.extensions.workers.protocol import Manifest, ToolEntry
from pi_agent.extensions.workers.worker import WORKER_COMMAND, Worker, worker_environment

IMPORT_SECONDS = 10
COMMAND_SECONDS = TEST_SECONDS = 120
FIRST_RESTART_SECONDS = 0.25  # each restart waits twice as long as the one before
MAX_RESTARTS = 10
_HEALTHY_SECONDS = 60  # a worker that lasted this long starts the count of restarts again
_MANIFEST_FORMAT = 4


class SkillProxy:
    """Forwards calls to the skill's worker, which starts on first use."""

    def __init__(self, found: Found, bundle: Bundle, workers: Workers) -> None:
        self.bundle = bundle
        self.manifest = Manifest()
        self.test_output = ""
        self._found = found
        self._workers = workers
        self._pins = found.root.pins.get(found.name, ())
        setting = crc32(repr((_MANIFEST_FORMAT, sys.implementation.cache_tag, sorted(self._pins))).encode())
        self._manifest_file = workers.paths.snapshots / f"{bundle.digest}.{setting:x}.json"
        self._worker: Worker | None = None
        self._starting = asyncio.Lock()
        self._started_in: list[Call] = []  # a context for each session in which `on_start` has run
        self._restarts = 0
        self._has_manifest = False
        self._starting_early: asyncio.Task[None] | None = None

    @cached_property
    def plugin(self) -> Plugin:
        """What the registry holds. It needs the manifest."""
        manifest = self.manifest
        return Plugin(
            self._found.key,
            self._found.root.rank,
            [self._as_tool(entry) for entry in manifest.tools],
            [Command(name, about, partial(self._run_command, name)) for name, about in manifest.commands.items()],
            {name: Hook(options, partial(self._run_hook, name)) for name, options in manifest.hooks.items()},
        )

    @property
    def failure_file(self) -> Path:
        data = f".{self.bundle.data_digest}" if self.bundle.data_digest else ""
        return self._manifest_file.with_suffix(f"{data}.failed")

    @property
    def is_guard(self) -> bool:
        return bool({"before_tool_call", "after_tool_call"}.intersection(self.manifest.hooks))

    @property
    def has_passed(self) -> bool:
        """Whether this code has passed its tests before, perhaps with other data."""
        return self._manifest_file.exists()

    def load_manifest(self, *, as_it_was: bool = False) -> bool:
        """Whether this content has passed before, in which case nothing needs to run.

        A skill may read its data and its variables as it is imported, so others can give it other tools, or break it.
        `as_it_was` accepts a manifest that was made with others.
        """
        try:
            manifest = msgspec.json.decode(self._manifest_file.read_bytes(), type=Manifest)
        except (OSError, msgspec.DecodeError):
            return False
        is_current = manifest.data_digest == self.bundle.data_digest and manifest.variables == list(self._variables())
        if not (is_current or as_it_was):
            return False
        self.manifest = manifest
        self._has_manifest = True
        return True

    def warm_up(self) -> None:
        """Get ready for a session. Hooks are sure to be called, so their workers start now, side by side."""
        if not self.manifest.hooks:
            if not self.bundle.header.get("dependencies"):
                self._workers.warm_up(with_pydantic=self._needs_pydantic)
        elif self._workers.may_start_unasked and not self._starting_early:
            self._starting_early = self._workers.in_background(self._start_early())

    async def validate(self, *, test: bool) -> None:
        """Import the skill and run its tests. Raises AgentError with what went wrong."""
        try:
            await self._running()
            if test and self.bundle.tests:
                self.test_output = await self.run_tests()
        except BaseException:
            self.stop()
            raise
        self.manifest.data_digest = self.bundle.data_digest
        self.manifest.variables = list(self._variables())
        write_atomically(self._manifest_file, msgspec.json.encode(self.manifest))

    async def run_tests(self) -> str:
        """Run the tests in a copy that is thrown away, so that they neither depend on this project nor change it."""
        variables = worker_environment(await self._packages(), self.bundle.needs().env)
        command = [*WORKER_COMMAND, "test", self.bundle.entry, *self.bundle.tests]
        self._workers.emit(Status(f"Testing {self._found.name}"))
        try:
            with TemporaryDirectory(suffix=self.bundle.digest, ignore_cleanup_errors=True) as folder:
                copy = Path(folder)
                self.bundle.write_to(copy)
                granted = self._workers.keys.without_keys(variables)  # with the credentials that were approved
                code, output = await self._workers.launcher.run(
                    command, timeout=TEST_SECONDS, env={}, granted=granted, cwd=copy, writable=[copy]
                )
        finally:
            self._workers.emit(Status(""))
        output = self._with_real_paths(output)
        if code not in (0, 5):  # 5: the files hold no test yet
            raise AgentError(f"Its tests {f'took over {TEST_SECONDS} s' if code is None else 'failed'}:\n{output}")
        return output

    async def has_threads(self, *, only_timers: bool) -> bool:
        """Whether the skill has a timer waiting, or any thread running."""
        worker = self._worker
        if not (worker and worker.alive and worker.threads):
            return False
        try:
            await worker.order("nothing", {}, timeout=1)
        except AgentError:
            return True
        return bool(worker.timers if only_timers else worker.threads)

    def stop(self) -> None:
        """End the worker, and do not restart it."""
        self._started_in.clear()
        if self._starting_early:
            self._starting_early.cancel()
        vars(self).pop("plugin", None)  # it refers back to this, which would keep the snapshot from being cleaned
        if self._worker:
            self._worker.kill()

    # Calls

    def _as_tool(self, entry: ToolEntry) -> Tool:
        shortcut = entry.shortcut

        async def run(arguments: Json, call: Call) -> Output:
            if shortcut and shortcut.fits(arguments):
                method = "tool_by_shortcut"
                parameters = {"attribute": shortcut.attribute, "arguments": arguments, "contexts": shortcut.contexts}
            else:
                method = "tool"
                parameters = {"name": entry.spec.name, "arguments": arguments}
            result = await self._order(method, parameters, entry.timeout, call)
            return msgspec.convert(result, Output)

        async def validate(arguments: Json) -> Json:
            plain = bool(shortcut and shortcut.fits(arguments))
            parameters = {"name": entry.spec.name, "arguments": arguments, "plain": plain}
            return dict(await self._order("validate", parameters, entry.timeout))

        return Tool(entry.spec, run, entry.read_only, entry.replace, entry.final, entry.hidden, "sandbox", validate)

    async def _run_command(self, name: str, text: str, call: Call) -> CommandResult:
        result: Json | str | None = await self._order("command", {"name": name, "text": text}, COMMAND_SECONDS, call)
        if not isinstance(result, dict):
            return result
        return Draft(result["text"]) if result["kind"] == "Draft" else Prompt(result["text"])

    async def run_hook_alone(self, name: str, arguments: Json) -> Any:
        """Run a hook that belongs to no session, such as a channel's."""
        return await self._send_hook(await self._running(), name, arguments, None)

    async def _run_hook(self, name: str, arguments: Json, call: Call) -> Any:
        worker = await self._running()
        if name == "on_start":
            self._started_in = [other for other in self._started_in if other.is_open]
            self._started_in.append(call.afterwards())
        return await self._send_hook(worker, name, arguments, call)

    async def _send_hook(self, worker: Worker, name: str, arguments: Json, call: Call | None) -> Any:
        parameters = {
            "name": name,
            "attribute": self.manifest.hook_attributes[name],
            "arguments": arguments,
            "contexts": ["context"] if "context" in self.manifest.hooks[name].parameters else [],
        }
        return await self._send(worker, "hook", parameters, SPECS[name].seconds, call)

    async def _order(self, method: str, parameters: Json, timeout: float, call: Call | None = None) -> Any:
        return await self._send(await self._running(), method, parameters, timeout, call)

    async def _send(self, worker: Worker, method: str, parameters: Json, timeout: float, call: Call | None) -> Any:
        try:
            return await worker.order(method, parameters, timeout, call)
        except AgentError as error:
            text = self._with_real_paths(str(error))
            if "sandbox is the likely cause" in text:  # a call that the skill made has been explained already
                raise AgentError(text) from None
            denial = self._workers.launcher.policy.explain_denial(text, failed=True)
            if denial and not worker.threads:
                worker.retire()  # a file that is newer than its sandbox may be open to the next one
            raise AgentError(f"{text}\n{denial}".strip()) from None

    # The worker's life

    async def _running(self) -> Worker:
        """The skill's worker. A new one first hears `on_start` for each session that the old one served."""
        async with self._starting:
            if self._worker and self._worker.alive:
                return self._worker
            worker = await self._start_worker()
        worker.ended.add_done_callback(partial(self._plan_restart, time.monotonic()))
        for call in [call for call in self._started_in if call.is_open]:
            try:
                await self._send_hook(worker, "on_start", {}, call.afterwards())
            except AgentError as error:
                if self._started_in:  # else the skill was stopped meanwhile
                    self._warn(f"on_start of {self._found.key} failed: {error}")
        return worker

    async def _start_early(self) -> None:
        with suppress(AgentError, OSError):  # the first call tries again, and reports it
            await self._running()

    @property
    def _needs_pydantic(self) -> bool:
        """A new skill is taken not to. If it does, its first worker loads pydantic for itself."""
        return not all(entry.shortcut and entry.shortcut.plain_result for entry in self.manifest.tools)

    async def _start_worker(self) -> Worker:
        packages = await self._packages()
        entry = self.bundle.snapshot(self._workers.paths.snapshots) / self.bundle.entry
        worker = self._worker = await self._workers.start(packages, with_pydantic=self._needs_pydantic)
        load = {
            "entry": str(entry),
            "origin": str(self._found.folder),
            "variables": self._workers.keys.without_keys(self._variables()),
            "describe": not self._has_manifest,
        }
        try:
            manifest = await self._send(worker, "load", load, IMPORT_SECONDS * (3 if packages else 1), None)
        except AgentError:
            worker.kill()
            raise
        if not self._has_manifest:
            self.manifest = msgspec.convert(manifest, Manifest)
            self._has_manifest = True
            if self._needs_pydantic and not packages:  # so may the next new skill
                self._workers.warm_up(with_pydantic=True)
        return worker

    def _plan_restart(self, started_at: float, ended: "asyncio.Task[str]") -> None:
        """A skill with `on_start` may have timers or watchers, so it does not wait for its next call."""
        if ended.cancelled() or not any(call.is_open for call in self._started_in):
            return
        if time.monotonic() - started_at > _HEALTHY_SECONDS:
            self._restarts = 0
        if self._restarts >= MAX_RESTARTS:
            self._warn(f"The skill {self._found.name} keeps ending, so it now starts only when it is called.")
            return
        delay = FIRST_RESTART_SECONDS * 2**self._restarts
        self._restarts += 1
        if crash := ended.result():
            self._warn(f"The skill {self._found.name} restarts in {delay:g} s. Its process {crash}")
        self._workers.in_background(self._restart(delay))

    async def _restart(self, delay: float) -> None:
        await asyncio.sleep(delay)
        try:
            if any(call.is_open for call in self._started_in):
                await self._running()
        except (AgentError, OSError) as error:
            self._warn(f"The skill {self._found.name} could not restart: {explain(error)}")

    def _variables(self) -> dict[str, str]:
        """Those that the skill declares, as far as they are set. Its header must have been checked before."""
        # `needs` would import pydantic, at every start
        names = self.bundle.header.get("tool", {}).get("pi-agent", {}).get("env", ())
        return {name: os.environ[name] for name in names if name in os.environ}

    async def _packages(self) -> Path | None:
        workers = self._workers
        return await ensure_packages(self.bundle.needs(), self._pins, workers.paths, workers.launcher, workers.emit)

    def _warn(self, text: str) -> None:
        self._workers.emit(Notice(self._with_real_paths(text), "warning"))

    def _with_real_paths(self, text: str) -> str:
        return re.sub(rf"[^\s\"']*{self.bundle.digest}", lambda _: self._workers.paths.short(self._found.folder), text)
