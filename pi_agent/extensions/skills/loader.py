"""Keeps the registry in step with the skills on disk. A new version goes live only once it has passed vetting."""

import asyncio
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from pi_agent.api.tools import Command, Tool
from pi_agent.core.events import SkillChanged
from pi_agent.core.messages import ToolCall
from pi_agent.extensions.bundle import Bundle
from pi_agent.extensions.discovery import Discovered, Found, Root
from pi_agent.extensions.rank import Rank
from pi_agent.extensions.records.entries import Failure, Origin, Use
from pi_agent.extensions.records.recorder import Recorder
from pi_agent.extensions.records.watching import Watcher
from pi_agent.extensions.registry import Registry
from pi_agent.extensions.skills.advice import Advice, misplaced
from pi_agent.extensions.skills.backlog import Backlog, mentions
from pi_agent.extensions.skills.documents import Documents
from pi_agent.extensions.skills.examining import needs_no_reload, read_skill
from pi_agent.extensions.skills.skill import Skill
from pi_agent.extensions.skills.vetting import Candidate, Postponed, Verdict, Vetting
from pi_agent.extensions.trust import Trust
from pi_agent.extensions.workers.pool import Workers
from pi_agent.extensions.workers.proxy import SkillProxy


class Skills:
    """The skills of one folder.

    Attributes:
        disabled: Those that the user has switched off. They are not even read.
        backlog: Those that load in the background, because very many were new at once.
    """

    def __init__(self, registry: Registry, trust: Trust, workers: Workers, recorder: Recorder) -> None:
        self.workers = workers
        self.recorder = recorder
        self.vetting = Vetting(trust, workers)
        self.backlog = Backlog(workers.emit, self._publish_loaded)
        self.roots: list[Root] = []
        self.disabled: list[Found] = []
        self._known: dict[str, Skill] = {}
        self._registry = registry
        self._seen_by = registry
        self._launcher = workers.launcher
        self._emit = workers.emit
        self._scan: Discovered | None = None
        self._switched_off: frozenset[str] = frozenset()
        self._loaded_late: list[tuple[Skill, SkillProxy | str, Origin]] = []
        self._newly_postponed = 0
        self._refreshing = asyncio.Lock()

    @property
    def all(self) -> list[Skill]:
        return [skill for skill in self._known.values() if skill.status != "ignored"]

    def set_roots(self, roots: list[Root], *, retry: bool = False) -> None:
        """Say where the next refresh looks. With `retry`, skills that did not load get another try."""
        if retry or roots != self.roots:
            self.roots = roots
            self._scan = None
        if retry:
            self.vetting.retry_after = time.time()
            for skill in self.all:
                if skill.status in ("failed", "untrusted"):
                    skill.found.stamps = []  # so that it counts as changed
                    skill.bundle = None

    async def refresh(
        self,
        after: ToolCall | None = None,
        owner: str = "",
        *,
        seen_by: Registry | None = None,
        origin: Callable[[], Origin] = Origin,
    ) -> list[SkillChanged]:
        """Load what has changed.

        Args:
            after: The call that has just run, of a tool of the plugin `owner`.
            seen_by: A session's registry, which has the built-ins too. Tools are reported as they stand in it.
            origin: Gives the session and the prompt that the call belongs to.
        """
        async with self._refreshing:
            switched_off = self.recorder.switches.disabled()
            if self._scan and switched_off == self._switched_off and not self._scan.is_stale():
                return []
            starting = not self._known and not after
            self._scan = None  # a cancelled refresh must be repeated
            self._seen_by = seen_by or self._registry
            scan = Discovered(self.roots)
            present = self._enabled(scan.skills, switched_off)
            changes = self._remove_all_but(present)
            stale = [found for found in present.values() if self._is_stale(found)]
            changed = await self._load(stale, after, owner, origin())
            documents = [self._known[key].document for key in present]
            plugin = Documents([item for item in documents if item], scan, self._launcher.policy.readable)
            for skill in changed:
                if skill.document:
                    skill.problem += plugin.shadowing(skill.document)
            self._registry.add("SKILL.md files", plugin, Rank.PACK)
            changes += self._report(changed)
            self._scan = scan
        self._announce(changes, only_problems=starting)
        return changes

    async def hurry(self, name: str, holder: Tool | Command | None) -> None:
        """Wait for those skills of the backlog that may have a tool or a command of this name, which is wanted now.

        `holder` has the name so far. It may be from an older version of a skill, or from a skill of lower precedence.
        """
        if not self.backlog.busy or (holder and holder.owner not in self._known):
            return
        owner = holder.owner if holder else ""
        loading = {key: skill.bundle for key, skill in self._known.items() if skill.status == "loading"}
        wanted = [key for key, bundle in loading.items() if key == owner or (bundle and mentions(bundle, name))]
        if wanted or not holder:
            await self.backlog.finish(wanted)

    async def close(self) -> None:
        await self.backlog.close()
        await self.workers.close()
        await self.recorder.close()

    def owner_of(self, path: Path) -> Skill | None:
        """The skill that a file is part of."""
        places = {path, *path.parents}
        return next((skill for skill in self.all if skill.found.path in places or skill.found.document == path), None)

    def note_read(self, skill: Skill) -> None:
        """Count a use of a skill whose SKILL.md was given to the model."""
        self.recorder.note_call(self.recorder.key(skill.found), skill.running_digest, 0)

    async def health(self, skill: Skill) -> tuple[Use, list[Failure]]:
        """The use and the recent failures of the version that runs."""
        key = self.recorder.key(skill.found)
        code = skill.running_digest
        return await self.recorder.with_store(lambda store: store.health(key, code))

    def warm_up(self) -> None:
        """Start in the background what a session will need. Guards come first, as every call waits for them."""
        proxies = [skill.proxy for skill in self.all if skill.proxy]
        for proxy in sorted(proxies, key=lambda proxy: not proxy.has_tool_call_hooks):
            proxy.runner.warm_up()

    def expect_change(self) -> None:
        """A file is about to be written. It may be a skill, so get ready while the call streams."""
        if self.roots:
            self.workers.expect_new_skill()

    async def with_threads(self, *, only_timers: bool) -> list[str]:
        """The names of the skills that have a timer or a thread running."""
        return [
            skill.found.name
            for skill in self.all
            if skill.proxy and await skill.proxy.runner.has_threads(only_timers=only_timers)
        ]

    def remarks(self, call: ToolCall) -> list[str]:
        """What the model should know after a call, besides the skills that changed."""
        loaded = (skill.found for skill in self._known.values())
        remarks = [misplaced(call, self.workers.paths, loaded, self.disabled)] if self.roots else []
        if self._newly_postponed:
            remarks.append(f"{self._newly_postponed:,} new skills load in the background. You can call their tools.")
            self._newly_postponed = 0
        return remarks

    def _enabled(self, skills: list[Found], switched_off: frozenset[str]) -> dict[str, Found]:
        """The enabled skills by key, in order of precedence. The others go to `disabled`."""
        self._switched_off = switched_off
        self.disabled = []
        enabled: dict[str, Found] = {}
        for found in skills:
            if switched_off and self.recorder.key(found) in switched_off:
                self.disabled.append(found)
            else:
                enabled.setdefault(found.key, found)
        return enabled

    def _is_stale(self, found: Found) -> bool:
        known = self._known.get(found.key)
        return not known or known.found != found

    def _remove_all_but(self, present: dict[str, Found]) -> list[SkillChanged]:
        """Unload the skills that are gone or disabled."""
        changes = []
        for key in [key for key in self._known if key not in present]:
            skill = self._known.pop(key)
            self._swap(skill.found, skill.proxy, None)
            self.vetting.forget(skill.found)
            if skill.status != "ignored":
                why = "The user has disabled it." if any(found.key == key for found in self.disabled) else ""
                changes.append(SkillChanged(skill.found.name, "removed", skill.tools, why))
        return changes

    async def _load(self, stale: list[Found], after: ToolCall | None, owner: str, origin: Origin) -> list[Skill]:
        """Read and vet the skills whose files were touched. Returns those that really changed."""
        changed: list[tuple[Skill, Skill]] = []
        for found in stale:
            old = self._known.get(found.key) or Skill(found)
            skill = read_skill(found, old, self._launcher.policy, self.vetting)
            if not needs_no_reload(old, skill, by_itself=found.key == owner):
                changed.append((old, skill))
                continue
            old.found = found
            old.document = skill.document
            if old.status == "live" and found.key != owner:  # the SKILL.md beside a single file may have changed
                self.recorder.note_version(found, old.bundle, origin)
        candidates = [Candidate(skill.found, skill.bundle, old.bundle) for old, skill in changed if skill.bundle]
        verdicts = await self.vetting.judge(candidates, after)  # if this is cancelled, the next refresh does it again
        postponed = {}
        for old, skill in changed:
            verdict = verdicts.get(skill.found.key)
            skill.proxy = old.proxy
            self._known[skill.found.key] = skill
            self._apply(skill, verdict, origin)
            if isinstance(verdict, Postponed):
                postponed[skill.found.key] = partial(self._load_late, skill, verdict, origin)
            elif after and skill.status == "live" and skill.bundle:
                skill.problem += self._advice(skill.bundle).on_variables()
        self.backlog.add(postponed)
        self._newly_postponed = len(postponed) if after else 0
        return [skill for _, skill in changed]

    def _apply(self, skill: Skill, verdict: Verdict | None, origin: Origin) -> None:
        """Put the right version into use: the new one if it has passed, or else the last good one."""
        running = skill.proxy
        if isinstance(verdict, SkillProxy):
            skill.status = "live"
            skill.proxy = verdict
            skill.restarted = running is not None
        elif isinstance(verdict, Postponed):
            skill.status = "loading"
        elif verdict and skill.bundle:
            skill.status = "failed"
            skill.problem = self._advice(skill.bundle).added_to(verdict)
        elif skill.bundle:
            skill.problem = "\n".join(filter(None, [skill.problem, self.vetting.refusal(skill.found, skill.bundle)]))
        if skill.status == "ignored" or not skill.found.files:
            skill.proxy = None
        elif skill.status != "live":
            skill.proxy = self._stand_in(skill, running or self.vetting.last_good(skill.found))
        if skill.status == "live":
            self.recorder.note_version(skill.found, skill.bundle, origin)
        self._swap(skill.found, running, skill.proxy)

    def _stand_in(self, skill: Skill, earlier: SkillProxy | None) -> SkillProxy | None:
        """What runs in place of a version that is not live: the earlier one, unless it runs an unapproved program."""
        if not (earlier and skill.bundle and skill.status == "untrusted"):
            return earlier
        programs = self.vetting.unapproved_programs(earlier.bundle, skill.bundle)
        if programs:
            skill.problem += f"\nThe approved version is off too, as it would run {', '.join(programs)}."
            return None
        return earlier

    async def _load_late(self, skill: Skill, postponed: Postponed, origin: Origin) -> None:
        if self._known.get(skill.found.key) is skill:
            verdict = await postponed.validate()
            self._loaded_late.append((skill, verdict, origin))

    def _publish_loaded(self) -> None:
        """Put what the backlog has loaded into use, unless it has changed again meanwhile."""
        published = []
        while self._loaded_late:
            skill, verdict, origin = self._loaded_late.pop(0)
            if self._known.get(skill.found.key) is skill:
                self._apply(skill, verdict, origin)
                published.append(skill)
        self._announce(self._report(published), only_problems=True)

    def _swap(self, found: Found, running: SkillProxy | None, proxy: SkillProxy | None) -> None:
        """Stop the running version, and register `proxy` in its place, or nothing."""
        if proxy is running:
            return
        if running:
            running.runner.stop()
        if not proxy:
            self._registry.remove(found.key)
            return
        advise = self._advice(proxy.bundle).added_to
        watcher = Watcher(self.recorder, self.recorder.key(found), proxy.bundle.digest, advise)
        self._registry.put(watcher.watch(proxy.as_plugin()))

    def _advice(self, bundle: Bundle) -> Advice:
        return Advice(self.workers.paths, self.workers.keys.variables, bundle)

    def _report(self, skills: list[Skill]) -> list[SkillChanged]:
        settled = [skill for skill in skills if skill.status not in ("ignored", "loading")]
        for skill in settled:
            skill.note_registration(self._seen_by)
        return [skill.change() for skill in settled]

    def _announce(self, changes: list[SkillChanged], *, only_problems: bool) -> None:
        for change in changes:
            is_problem = change.status == "failed" or (change.status == "live" and change.detail)
            if is_problem or not only_problems:
                self._emit(change)
