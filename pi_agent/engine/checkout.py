"""What belongs to one folder of a project: its sandbox, its skills and its MCP servers."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager
from typing import TYPE_CHECKING

from pi_agent.builtin.company import Company
from pi_agent.config.paths import Paths
from pi_agent.config.secrets import Secrets
from pi_agent.config.settings import Mode
from pi_agent.core.events import Emit, SkillChanged
from pi_agent.core.text import well_formed
from pi_agent.engine.host import Host
from pi_agent.engine.listeners import Listeners
from pi_agent.engine.options import Options
from pi_agent.engine.project import Project
from pi_agent.extensions.cache.cleaning import Housekeeping
from pi_agent.extensions.discovery import Root, own_roots
from pi_agent.extensions.mcp.servers import Servers
from pi_agent.extensions.records.recorder import Recorder
from pi_agent.extensions.registry import Registry
from pi_agent.extensions.skills.loader import Skills
from pi_agent.extensions.workers.pool import Workers
from pi_agent.sandbox.consent import Consent
from pi_agent.sandbox.launcher import Launcher
from pi_agent.sandbox.policy import Policy
from pi_agent.sandbox.pool import SandboxPool

if TYPE_CHECKING:
    from pi_agent.extensions.skills.manager import SkillManager


class Checkout:
    """One folder of a project, with what all its sessions share. It needs no model, so commands use it too.

    Attributes:
        listeners: They hear what happens here outside any session, such as a skill's reload.
        policy: What the user allows. A session may narrow its own copy.
        launcher: Starts what the sessions share: workers, installs and servers.
    """

    def __init__(
        self, host: Host, project: Project, listeners: Listeners, options: Options, copy: Paths | None = None
    ) -> None:
        """`copy` is the folder of an attempt."""
        self.host = host
        self.project = project
        self.paths = copy or project.paths
        self.listeners = listeners
        self.company = Company(self.paths)
        self.housekeeping = Housekeeping(self.paths)
        self.secrets = Secrets(self.paths, host.keys)
        self.policy = Policy(self.paths, project.settings, unattended=options.get("unattended", False))
        self.sandboxes = SandboxPool(listeners.emit)
        consent = Consent(options.get("ask"), self.paths)
        self.launcher = Launcher(self.policy, consent, host.keys, self.secrets, self.sandboxes)
        self.registry = Registry(listeners.emit)
        workers = Workers(self.paths, host.keys, self.launcher, listeners.emit)
        self.skills = Skills(self.registry, project.trust, workers, Recorder(self.paths, self.secrets, listeners.emit))
        self.servers = Servers(self.paths, host.keys, self.launcher, self.registry, listeners.emit)
        self._mode_followers: list[Callable[[], None]] = []
        self._while_joined = ExitStack()
        self._loads_skills = options.get("skills", True)

    @property
    def session_count(self) -> int:
        return len(self._mode_followers)

    def join(self, hear: Emit, follow_mode: Callable[[], None], *, in_place_of: Emit | None) -> None:
        """Add a session. It passes events on to its own listener, which then no longer needs to hear them here."""
        if in_place_of and in_place_of in self.listeners:
            self.listeners.remove(in_place_of)
        if not self.session_count:
            self._while_joined.enter_context(self.company.present())
        self.listeners.append(hear)
        self._mode_followers.append(follow_mode)

    def leave(self, hear: Emit, follow_mode: Callable[[], None]) -> None:
        self.listeners.remove(hear)
        self._mode_followers.remove(follow_mode)
        if not self.session_count:
            self._while_joined.close()

    def clean(self, text: str) -> str:
        """Make text from outside fit to store and to send."""
        return well_formed(self.paths.as_shown(self.secrets.blank(text)))

    def skill_roots(self) -> list[Root]:
        """The folders to load skills from."""
        if not self._loads_skills:
            return []
        return own_roots(self.paths) + self.project.packs.roots()

    async def load_skills(self, *, retry: bool = False, seen_by: Registry | None = None) -> list[SkillChanged]:
        """Load the skills that have changed. Their tools are reported as they stand in the registry `seen_by`."""
        self.skills.set_roots(self.skill_roots(), retry=retry)
        return await self.skills.refresh(seen_by=seen_by)

    def skill_manager(self) -> "SkillManager":
        from pi_agent.extensions.skills.manager import SkillManager

        return SkillManager(self.skills, self.skill_roots())

    async def set_mode(self, mode: Mode) -> None:
        """Apply the user's choice of permissions to every session here."""
        if mode == self.policy.mode:
            return
        self.policy.mode = mode
        self.policy.mode_was_chosen = True
        for follow in self._mode_followers:
            follow()
        await self.skills.workers.end_all()  # a running process keeps the sandbox that it started in

    async def close(self) -> None:
        await self.servers.close()
        await self.skills.close()
        await self.sandboxes.close()
        await self.housekeeping.close()


@asynccontextmanager
async def open_checkout(options: Options) -> AsyncIterator[Checkout]:
    """Open the folder that the options name, with a host and a project of its own."""
    listeners = Listeners()
    listener = options.get("on_event")
    if listener:
        listeners.append(listener)
    project = await Project.open(options, listeners.emit)
    host = Host(project.paths, project.settings, listeners.emit)
    checkout = Checkout(host, project, listeners, options)
    sweeping = asyncio.create_task(_remove_abandoned_copies(project.paths))
    try:
        yield checkout
    finally:
        await checkout.close()
        await host.close()
        await sweeping


async def _remove_abandoned_copies(paths: Paths) -> None:
    """Remove the copies of projects in which a killed agent's attempts ran."""
    if any(paths.attempts.glob("*")):
        from pi_agent.engine.attempts.folders import remove_abandoned

        await asyncio.to_thread(remove_abandoned, paths)
