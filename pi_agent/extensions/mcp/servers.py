"""The configured servers of one folder, which run in the background."""

import asyncio
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pi_agent.config.keys import Keys
from pi_agent.config.paths import Paths
from pi_agent.core.errors import AgentError, explain
from pi_agent.core.events import Emit
from pi_agent.extensions.bundle import Bundle
from pi_agent.extensions.mcp import PROJECT_FILE, USER_FILE
from pi_agent.extensions.mcp.context import ServerContext
from pi_agent.extensions.registry import Registry
from pi_agent.extensions.trust import Trust
from pi_agent.sandbox.launcher import Launcher

if TYPE_CHECKING:
    from pi_agent.extensions.mcp.runner import Runner


class Servers:
    """Reads the user's and the project's files, and holds a runner for each server in them."""

    def __init__(self, paths: Paths, keys: Keys, launcher: Launcher, registry: Registry, emit: Emit) -> None:
        self.context = ServerContext(paths, keys, launcher, registry, emit)
        self.runners: dict[str, Runner] = {}

    async def start(self, trust: Trust, given: Mapping[str, Any]) -> None:
        """Start the servers of the files, and those `given` by a program. This waits only for a question of trust."""
        for name, (raw, file) in (await self.listed(trust, given)).items():
            if name not in self.runners:  # or it runs for another session of this checkout
                self.add(name, raw, file).start()

    async def listed(self, trust: Trust, given: Mapping[str, Any]) -> dict[str, tuple[Any, Path | None]]:
        """Each server's unchecked entry, and its file. Of servers with one name, the last one listed counts."""
        paths = self.context.paths
        listed: dict[str, tuple[Any, Path | None]] = {}
        for file in (paths.home / USER_FILE, paths.project / PROJECT_FILE):
            try:
                listed |= {name: (raw, file) for name, raw in (await self._read(file, trust)).items()}
            except (AgentError, OSError) as error:
                self.context.warn(f"MCP servers were left out: {explain(error)}")
        return listed | {name: (raw, None) for name, raw in given.items()}

    def add(self, name: str, raw: object, file: Path | None) -> "Runner":
        """Hold a runner for this entry, which has yet to be started."""
        from pi_agent.extensions.mcp.runner import Runner

        self.runners[name] = Runner(name, raw, file, self.context)
        return self.runners[name]

    async def reread(self, name: str, trust: Trust) -> None:
        """Read a server's entry again. One that is new or has changed gets a new runner, which is not yet started."""
        runner = self.runners.get(name)
        if not runner:
            everywhere = await self.listed(trust, {})
            if name in everywhere:
                self.add(name, *everywhere[name])
            return
        listed = await self._read(runner.file, trust) if runner.file else {}
        raw = listed.get(runner.name, runner.raw)
        if raw != runner.raw:
            await runner.stop()
            self.add(runner.name, raw, runner.file)

    async def settle(self) -> None:
        """Wait until each server has connected, failed or run out of time."""
        for runner in list(self.runners.values()):
            await runner.settled.wait()

    async def close(self) -> None:
        await asyncio.gather(*(runner.stop() for runner in self.runners.values()))

    async def _read(self, file: Path, trust: Trust) -> dict[str, Any]:
        """The entries of one file. A project's file has none until the user trusts it."""
        if not file.is_file():
            return {}
        from pi_agent.extensions.mcp.config import listed_servers

        bundle = Bundle.of_file(file)
        ask = self.context.launcher.consent.ask
        admitted = file.name == USER_FILE or await trust.admit([bundle], ask, self.context.emit)
        return listed_servers(bundle.files[file.name], file) if admitted else {}
