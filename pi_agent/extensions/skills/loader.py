"""Keeps the registry in step with the skills on disk. A new version goes live only once it has proved itself."""

import asyncio
import os
import re
import time
from dataclasses import dataclass, field
from typing import Literal

from pi_agent.core.errors import AgentError, explain
from pi_agent.core.events import SkillChanged
from pi_agent.core.messages import ToolCall
from pi_agent.extensions.bundle import Bundle
from pi_agent.extensions.discovery import Found, Root, Scan
from pi_agent.extensions.rank import Rank
from pi_agent.extensions.registry import Registry
from pi_agent.extensions.skills.documents import Documents, SkillDocument
from pi_agent.extensions.skills.vetting import Version, Vetting
from pi_agent.extensions.trust import Trust
from pi_agent.extensions.workers.pool import Workers
from pi_agent.extensions.workers.proxy import SkillProxy

_MARKS_A_TOOL = re.compile(r"^@(tool|command|hookimpl)\b", re.MULTILINE)


@dataclass
class Skill:
    """`bundle` is what is on disk, and `proxy` what runs: an older version while the status is failed."""

    found: Found
    status: Literal["live", "failed", "untrusted", "ignored"] = "ignored"
    problem: str = ""
    bundle: Bundle | None = None
    proxy: SkillProxy | None = None
    document: SkillDocument | None = None
    tools: list[str] = field(default_factory=list)

    def change(self) -> SkillChanged:
        assert self.status != "ignored"
        return SkillChanged(self.found.name, self.status, self.tools, self.problem)


class Skills:
    def __init__(self, registry: Registry, trust: Trust, workers: Workers) -> None:
        self.workers = workers
        self.vetting = Vetting(trust, workers)
        self.roots: list[Root] = []
        self._known: dict[str, Skill] = {}
        self._registry = registry
        self._launcher = workers.launcher
        self._emit = workers.emit
        self._scan: Scan | None = None
        self._refreshing = asyncio.Lock()

    @property
    def all(self) -> list[Skill]:
        return [skill for skill in self._known.values() if skill.status != "ignored"]

    def set_roots(self, roots: list[Root], *, retry: bool = False) -> None:
        """Say where the next refresh looks. With `retry`, skills that did not load get another try."""
        if retry or roots != self.roots:
            self.roots, self._scan = roots, None
        if retry:
            self.vetting.retry_after = time.time()
            for skill in (skill for skill in self.all if skill.status != "live"):
                skill.found.stamps, skill.bundle = [], None

    async def refresh(
        self, after: ToolCall | None = None, owner: str = "", *, seen_by: Registry | None = None
    ) -> list[SkillChanged]:
        """Load what has changed. `after` is the call that has just run, of a tool of the plugin `owner`.

        A skill's tools are reported as they stand in `seen_by`, a session's registry, which has the built-ins too.
        """
        async with self._refreshing:
            if self._scan and not self._scan.is_stale():
                return []
            starting, self._scan = not self._known and not after, None  # a cancelled refresh must be repeated
            scan = Scan(self.roots)
            present = {found.key: found for found in scan.skills[::-1]}
            changes = [self._remove(key) for key in list(self._known) if key not in present]
            stale = [found for key, found in present.items() if self._differs(key, found)][::-1]
            changed = await self._load(stale, after, owner)
            documents = [self._known[found.key].document for found in scan.skills]
            plugin = Documents([item for item in documents if item], scan.prompts, self._launcher.policy.readable)
            for skill in changed:
                skill.problem += plugin.shadowing(skill.document) if skill.document else ""
            self._registry.add("SKILL.md files", plugin, Rank.PACK)
            changes += [self._report(skill, seen_by or self._registry) for skill in changed]
            self._scan = scan
        for change in filter(None, changes):
            if not starting or change.status == "failed" or (change.status == "live" and change.detail):
                self._emit(change)
        return list(filter(None, changes))

    def warm_up(self) -> None:
        """Start in the background what a session will need. Guards come first, as every call waits for them."""
        for proxy in sorted((skill.proxy for skill in self.all if skill.proxy), key=lambda proxy: not proxy.is_guard):
            proxy.warm_up()

    def expect_change(self) -> None:
        """A file is about to be written. It may be a skill, and the model is slower than a worker's start."""
        if self.roots:
            self.workers.warm_up()

    async def with_threads(self) -> list[str]:
        """The names of the skills that have a timer or a thread running."""
        return [skill.found.name for skill in self.all if skill.proxy and await skill.proxy.has_threads()]

    def misplaced(self, call: ToolCall) -> str:
        """Advice for a call that wrote what looks like a skill, to a place that holds none."""
        path, content = self.workers.paths.cwd / str(call.arguments.get("path")), str(call.arguments.get("content"))
        if not (self.roots and path.suffix == ".py" and "skills" in path.parts and _MARKS_A_TOOL.search(content)):
            return ""
        files = (file for skill in self._known.values() for file in skill.found.files.values())
        if os.path.realpath(path) in map(os.path.realpath, files):
            return ""
        folder = self.workers.paths.project / "skills"
        return f"This is not loaded. A skill is either NAME.py or NAME/skill.py in {folder}, and not named test_*."

    def _differs(self, key: str, found: Found) -> bool:
        known = self._known.get(key)
        return not known or known.found != found

    def _remove(self, key: str) -> SkillChanged | None:
        skill = self._known.pop(key)
        self._swap(skill, None)
        self.vetting.forget(skill.found)
        return None if skill.status == "ignored" else SkillChanged(skill.found.name, "removed", skill.tools)

    async def _load(self, stale: list[Found], after: ToolCall | None, owner: str) -> list[Skill]:
        """Nothing is marked as seen until all is done, so that a cancel leaves it for the next refresh."""
        changed: list[tuple[Skill, Skill]] = []
        for found in stale:
            old = self._known.get(found.key) or Skill(found)
            skill = self._read(found, old)
            same_place = (old.found.path, old.found.root) == (found.path, found.root)
            kept_data = found.key == owner and skill.bundle and old.bundle and skill.bundle.code == old.bundle.code
            if skill.bundle and (kept_data or skill.bundle == old.bundle) and same_place and old.status != "failed":
                old.found, old.document = found, skill.document
            else:
                changed.append((old, skill))
        versions = [Version(skill.found, skill.bundle, old.bundle) for old, skill in changed if skill.bundle]
        verdicts = await self.vetting.judge(versions, after)
        for old, skill in changed:
            if isinstance(verdict := verdicts.get(skill.found.key), SkillProxy):
                skill.status, skill.proxy = "live", verdict
            elif verdict:
                skill.status, skill.problem = "failed", verdict
            if skill.status in ("failed", "untrusted") and skill.found.files:
                earlier = old.proxy or self.vetting.last_good(skill.found)
                # A guard stays even when its new version awaits approval, or any pull would switch it off.
                skill.proxy = earlier if earlier and (skill.status == "failed" or earlier.is_guard) else None
            self._swap(old, skill.proxy)
            self._known[skill.found.key] = skill
        return [skill for _, skill in changed]

    def _read(self, found: Found, old: Skill) -> Skill:
        """Code starts out untrusted. A failure to read either half of a skill is its problem."""
        skill = Skill(found)
        try:
            if found.files:
                if found.path.is_symlink():
                    self._launcher.policy.readable(str(found.path))
                bundle = Bundle.of_skill(found)
                seen_before = os.path.exists(f"{self.workers.paths.snapshots}/{bundle.digest}")  # cheaper than parsing
                if seen_before or bundle.imports_pi_agent():
                    skill.bundle, skill.status = bundle, "untrusted"
                elif old.proxy or self.vetting.last_good(found) or _MARKS_A_TOOL.search(bundle.text(bundle.entry)):
                    raise AgentError("It does not import pi_agent. Add `from pi_agent import tool`.")
            if found.document:
                self._launcher.policy.readable(str(found.document))
                skill.document = SkillDocument.read(found.document)
                skill.status = skill.status if skill.bundle else "live"
        except (AgentError, OSError) as error:
            skill.problem = explain(error)
            skill.status = skill.status if skill.bundle else "failed"
        return skill

    def _swap(self, old: Skill, proxy: SkillProxy | None) -> None:
        if old.proxy and old.proxy is not proxy:
            old.proxy.stop()
        if proxy:
            self._registry.put(proxy.plugin)
        else:
            self._registry.remove(old.found.key)

    def _report(self, skill: Skill, registry: Registry) -> SkillChanged | None:
        if skill.status == "ignored":
            return None
        notes, tools = [skill.problem], registry.tools
        if skill.proxy:
            names = [entry.spec.name for entry in skill.proxy.manifest.tools]
            skill.tools = [name for name in names if name in tools and tools[name].owner == skill.found.key]
            aside = {name: registry.set_aside.get((skill.found.key, name)) for name in names}
            notes += [f"The tool {name!r} is set aside: {why}" for name, why in aside.items() if why]
            notes += skill.proxy.manifest.problems
            notes += ["The last good version stays live."] * (skill.status != "live")
            if skill.status == "failed" and skill.bundle and _untested(skill.bundle) == _untested(skill.proxy.bundle):
                notes.append("Only the tests differ from it, so the code that they were run on is what is live.")
        skill.problem = "\n".join(filter(None, notes))
        return skill.change()


def _untested(bundle: Bundle) -> dict[str, str]:
    return {name: mark for name, mark in bundle.code.items() if name not in bundle.tests}


def describe(change: SkillChanged) -> str:
    """What the model is told."""
    tools = f" Tools: {', '.join(change.tools)}." if change.tools else ""
    headline = {
        "live": f"is live.{tools}",
        "removed": f"is removed.{tools}",
        "failed": "failed to load:",
        "untrusted": "is not loaded: the user must approve code that did not come from `write` or `edit`, "
        "or that declares an account's credential.",
    }
    return f"Skill {change.name} {headline[change.status]}\n{change.detail}".strip()
