"""Runs one version of a skill: starts its worker when it is needed, sends it orders, and restarts it."""

import asyncio
import os
import re
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import msgspec

from pi_agent.api.hooks import SPECS
from pi_agent.api.tools import CONTEXT_ENDED, Call
from pi_agent.core.errors import AgentError, explain
from pi_agent.core.events import Notice, Status
from pi_agent.core.messages import Json
from pi_agent.extensions.bundle import Bundle
from pi_agent.extensions.discovery import Found
from pi_agent.extensions.workers.environments import ensure_packages
from pi_agent.extensions.workers.pool import Workers
from pi_agent.extensions.workers.protocol import Manifest
from pi_agent.extensions.workers.worker import WORKER_COMMAND, Worker, worker_environment

IMPORT_SECONDS = 10
IMPORT_WITH_PACKAGES_SECONDS = 30
TEST_SECONDS = 120
FIRST_RESTART_SECONDS = 0.25  # each restart waits twice as long as the one before
MAX_RESTARTS = 10
_HEALTHY_SECONDS = 60  # a worker that lasted this long starts the count of restarts again
_NO_TESTS_FOUND = 5  # pytest's exit code


class SkillRunner:
    """Has at most one worker at a time.

    Attributes:
        manifest: What the skill offers. Unless `use_manifest` gives one, the first worker is asked for it.
    """

    def __init__(self, found: Found, bundle: Bundle, workers: Workers) -> None:
        self.manifest = Manifest()
        self._found = found
        self._bundle = bundle
        self._workers = workers
        self._has_manifest = False
        self._worker: Worker | None = None
        self._starting = asyncio.Lock()
        self._starting_early: asyncio.Task[None] | None = None
        self._started_in: list[Call] = []  # a context for each session in which `on_start` has run
        self._restarts = 0

    def use_manifest(self, manifest: Manifest) -> None:
        self.manifest = manifest
        self._has_manifest = True

    def variables(self) -> dict[str, str]:
        """The variables that the skill declares, as far as they are set."""
        return {name: os.environ[name] for name in self._bundle.declared_variables if name in os.environ}

    # Orders

    async def order(self, method: str, parameters: Json, timeout: float, call: Call | None = None) -> Any:
        """Have the worker carry out one of `LoadedSkill`'s methods, and return the result."""
        return await self._send(await self.start(), method, parameters, timeout, call)

    async def run_hook(self, name: str, arguments: Json, call: Call | None) -> Any:
        worker = await self.start()
        if call and name == "on_start":
            self._started_in = [*self._open_sessions(), call.afterwards()]
        try:
            return await self._send_hook(worker, name, arguments, call)
        except AgentError:
            if worker.was_dismissed:
                raise AgentError(CONTEXT_ENDED) from None
            raise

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

    async def run_tests(self) -> str:
        """Run the tests in a copy that is thrown away, so that they neither depend on this project nor change it."""
        bundle = self._bundle
        variables = worker_environment(await self._packages(), bundle.needs().env)
        command = [*WORKER_COMMAND, "test", bundle.entry, *bundle.tests]
        self._workers.emit(Status(f"Testing {self._found.name}"))
        try:
            with TemporaryDirectory(suffix=bundle.digest, ignore_cleanup_errors=True) as folder:
                copy = Path(folder)
                bundle.write_to(copy)
                granted = self._workers.keys.without_keys(variables)  # with the credentials that were approved
                code, output = await self._workers.launcher.run(
                    command, timeout=TEST_SECONDS, env={}, granted=granted, cwd=copy, writable=[copy]
                )
        finally:
            self._workers.emit(Status(""))
        output = self._with_real_paths(output)
        if code is None:
            raise AgentError(f"Its tests took over {TEST_SECONDS} s:\n{output}")
        if code not in (0, _NO_TESTS_FOUND):
            raise AgentError(f"Its tests failed:\n{output}")
        return output

    async def _send_hook(self, worker: Worker, name: str, arguments: Json, call: Call | None) -> Any:
        parameters = {
            "name": name,
            "attribute": self.manifest.hook_attributes[name],
            "arguments": arguments,
            "contexts": self.manifest.hooks[name].contexts,
        }
        return await self._send(worker, "hook", parameters, SPECS[name].seconds, call)

    async def _send(self, worker: Worker, method: str, parameters: Json, timeout: float, call: Call | None) -> Any:
        """Give an order. An error names the skill's own files, and says if the sandbox is its likely cause."""
        try:
            return await worker.order(method, parameters, timeout, call)
        except AgentError as error:
            text = self._with_real_paths(str(error))
            if "sandbox is the likely cause" in text:  # from a tool that the skill called, and explained there
                raise AgentError(text) from None
            denial = self._workers.launcher.policy.explain_denial(text, failed=True)
            if denial and not worker.threads:
                worker.retire()  # the file may be newer than this worker's sandbox, and open to the next one
            raise AgentError(f"{text}\n{denial}".strip()) from None

    # The worker's life

    def warm_up(self) -> None:
        """Get ready for a session. A hook is sure to be called, so its worker starts now, in the background."""
        if self.manifest.hooks:
            if self._workers.may_start_unasked and not self._starting_early:
                self._starting_early = self._workers.in_background(self._start_early())
        elif not self._bundle.header.get("dependencies"):
            self._workers.warm_up(with_pydantic=self.manifest.needs_pydantic)

    async def start(self) -> Worker:
        """Start a worker, unless one is running. A new one hears `on_start` for each session of the old one."""
        async with self._starting:
            if self._worker and self._worker.alive:
                return self._worker
            worker = await self._start_worker()
        worker.ended.add_done_callback(partial(self._plan_restart, time.monotonic()))
        for call in self._open_sessions():
            try:
                await self._send_hook(worker, "on_start", {}, call.afterwards())
            except AgentError as error:
                if self._started_in:  # else the skill was stopped meanwhile
                    self._warn(f"on_start of {self._found.key} failed: {error}")
        return worker

    def stop(self) -> None:
        """End the worker, and do not restart it."""
        self._started_in.clear()
        if self._starting_early:
            self._starting_early.cancel()
        if self._worker:
            self._worker.dismiss()

    async def _start_early(self) -> None:
        with suppress(AgentError, OSError):  # the first call tries again, and reports it
            await self.start()

    async def _start_worker(self) -> Worker:
        """Start a process, and have it import the skill from its snapshot."""
        packages = await self._packages()
        entry = self._bundle.snapshot(self._workers.paths.snapshots) / self._bundle.entry
        # A new skill's manifest is still empty. If it needs pydantic after all, its worker loads that for itself.
        worker = await self._workers.start(packages, with_pydantic=self.manifest.needs_pydantic)
        self._worker = worker
        parameters = {
            "entry": str(entry),
            "origin": str(self._found.folder),
            "variables": self._workers.keys.without_keys(self.variables()),
            "describe": not self._has_manifest,
        }
        timeout = IMPORT_WITH_PACKAGES_SECONDS if packages else IMPORT_SECONDS
        try:
            description = await self._send(worker, "load", parameters, timeout, None)
        except AgentError:
            worker.kill()
            raise
        if not self._has_manifest:
            self.use_manifest(msgspec.convert(description, Manifest))
            if self.manifest.needs_pydantic and not packages:  # the next new skill may well need it too
                self._workers.warm_up(with_pydantic=True)
        return worker

    def _plan_restart(self, started_at: float, ended: "asyncio.Task[str]") -> None:
        """Restart a skill with `on_start` without waiting for its next call, since it may have timers or watchers."""
        if ended.cancelled() or not self._open_sessions():
            return
        if time.monotonic() - started_at > _HEALTHY_SECONDS:
            self._restarts = 0
        if self._restarts >= MAX_RESTARTS:
            self._warn(f"The skill {self._found.name} keeps ending, so it now starts only when it is called.")
            return
        delay = FIRST_RESTART_SECONDS * 2**self._restarts
        self._restarts += 1
        crash = ended.result()
        if crash:
            self._warn(f"The skill {self._found.name} restarts in {delay:g} s. Its process {crash}")
        self._workers.in_background(self._restart(delay))

    async def _restart(self, delay: float) -> None:
        await asyncio.sleep(delay)
        try:
            if self._open_sessions():
                await self.start()
        except (AgentError, OSError) as error:
            self._warn(f"The skill {self._found.name} could not restart: {explain(error)}")

    def _open_sessions(self) -> list[Call]:
        """A context for each open session in which `on_start` has run."""
        return [call for call in self._started_in if call.is_open]

    async def _packages(self) -> Path | None:
        workers = self._workers
        return await ensure_packages(
            self._bundle.needs(), self._found.pins, workers.paths, workers.launcher, workers.emit
        )

    def _warn(self, text: str) -> None:
        self._workers.emit(Notice(self._with_real_paths(text), "warning"))

    def _with_real_paths(self, text: str) -> str:
        """Put the skill's own folder in place of its snapshot, or of the copy that was tested."""
        folder = self._workers.paths.short(self._found.folder)
        return re.sub(rf"[^\s\"']*{self._bundle.digest}", lambda _: folder, text)
