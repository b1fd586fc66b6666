"""The running sandboxes of one folder. Processes under the same rules share one, so they can signal each other."""

import asyncio
import os
import tempfile
from collections.abc import Callable, Collection, Coroutine, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from pi_agent.core.errors import AgentError
from pi_agent.core.events import Emit, Notice
from pi_agent.core.files import scratch_folder
from pi_agent.sandbox.backends import SandboxLayout, SandboxPlan, lay_out, lay_out_openly, plans
from pi_agent.sandbox.capture import OutputPipe
from pi_agent.sandbox.copies import mounts_for_copy, rules_with_full_access
from pi_agent.sandbox.denials import Grant
from pi_agent.sandbox.policy import Policy
from pi_agent.sandbox.processes import Supervisor
from pi_agent.sandbox.rules import Rules, create_caches


class SandboxPool:
    """Keeps one supervisor for each kind of sandbox that is in use.

    Hold `starting` from asking for a supervisor until the process has started, or the supervisor may be retired first.
    """

    def __init__(self, emit: Emit) -> None:
        self.starting = asyncio.Lock()
        self.scratch: str | None = None  # the one writable folder of read-only mode
        self._emit = emit
        self._warned: set[str] = set()
        self._supervisors: list[Supervisor] = []
        self._current: dict[str, tuple[SandboxLayout | None, Supervisor]] = {}
        self._pipes: list[OutputPipe] = []
        self._has_made_caches = False
        self._warming: asyncio.Task[None] | None = None
        self._until_closed = ExitStack()

    @property
    def has_started(self) -> bool:
        return bool(self._supervisors)

    def warm_up(self, start: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Run `start` in the background, unless a sandbox has been started before."""
        if not self.has_started and not self._warming:
            self._warming = asyncio.create_task(start())

    async def unconfined(self) -> Supervisor:
        return await self._supervisor("full", None)

    async def confined(self, policy: Policy, writable: Sequence[Path], grants: Collection[Grant] = ()) -> Supervisor:
        """The supervisor whose sandbox fits the policy and a session's grants, with these folders writable as well."""
        if writable:
            kind = "extra"
        elif policy.mode == "read-only":
            kind = "read-only"
        else:
            kind = "plain"
        opened = sorted(grant.value for grant in grants if grant.setting != "pass_env")
        return await self._supervisor(" ".join([kind, *opened]), self._layout(policy, writable, grants))

    def keep(self, pipe: OutputPipe) -> None:
        """Close this pipe with the pool, if its writers last that long."""
        self._pipes = [other for other in self._pipes if other.open]
        self._pipes.append(pipe)

    async def close(self) -> None:
        """End everything that was started."""
        if self._warming:
            self._warming.cancel()
            await asyncio.wait([self._warming])
        await asyncio.gather(*(supervisor.close() for supervisor in self._supervisors))
        for pipe in self._pipes:
            pipe.close()
        self._until_closed.close()
        self.scratch = None

    async def _supervisor(self, kind: str, layout: SandboxLayout | None) -> Supervisor:
        """Reuse the supervisor of this kind, unless the files that its rules name have changed."""
        if kind in self._current:
            known, supervisor = self._current.pop(kind)
            if supervisor.alive and supervisor.plan.holds_for(known, layout):
                self._current[kind] = layout, supervisor
                return supervisor
            supervisor.send("retire")
        candidates = plans(layout) if layout else [SandboxPlan()]
        for plan in candidates:
            supervisor = Supervisor(plan)
            self._supervisors = [other for other in self._supervisors if other.alive]
            self._supervisors.append(supervisor)
            try:
                await supervisor.confine()
            except AgentError as error:
                failure = error
                continue
            self._warn_of_gaps(plan)
            self._current[kind] = layout, supervisor
            return supervisor
        raise failure

    def _warn_of_gaps(self, plan: SandboxPlan) -> None:
        """Tell the user, once, what this sandbox cannot enforce."""
        gaps = [gap for gap in plan.gaps if gap not in self._warned]
        if gaps:
            self._warned.update(gaps)
            text = f"On this system the sandbox cannot stop commands from {', or '.join(gaps)}."
            self._emit(Notice(f"{text} It needs user namespaces or bubblewrap for that.", "warning"))

    def _new_scratch(self) -> str:
        """A temporary folder. If the agent is killed, the next one to need such a folder removes it."""
        parent = Path(tempfile.gettempdir()).resolve()
        return str(self._until_closed.enter_context(scratch_folder(parent)))

    def _layout(self, policy: Policy, writable: Sequence[Path], grants: Collection[Grant]) -> SandboxLayout:
        """Lay out the policy's rules over the files as they are now, after making the folders that those need."""
        if policy.mode == "full":
            return lay_out_openly(rules_with_full_access(policy.paths), mounts_for_copy(policy.paths))
        rules = Rules(policy.rules_with(grants))
        extra = [os.path.realpath(folder) for folder in writable]
        read_only = policy.mode == "read-only"
        if read_only:
            self.scratch = self.scratch or self._new_scratch()
            rules = Rules({path: access for path, access in rules.items() if access != "write"})
            extra.append(self.scratch)
        elif not self._has_made_caches:
            self._has_made_caches = True
            create_caches()
            if Path.home().resolve().is_relative_to(policy.paths.project):
                self._emit(Notice("The project holds your home, so tools may write anywhere in it.", "warning"))
        for folder in (str(policy.paths.cache), *extra):
            os.makedirs(folder, exist_ok=True)
        rules.update(dict.fromkeys(extra, "write"))
        home = str(policy.paths.home)
        layout = lay_out(rules, home, policy.open_sockets(grants), network=policy.settings.network, sealed=read_only)
        layout.stand_ins = mounts_for_copy(policy.paths)
        return layout
