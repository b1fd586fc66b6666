"""A skill as the loader knows it, and the report that the model gets when one changes."""

from dataclasses import dataclass, field
from typing import Literal

from pi_agent.core.events import SkillChanged
from pi_agent.extensions.bundle import Bundle
from pi_agent.extensions.discovery import Found
from pi_agent.extensions.registry import Registry
from pi_agent.extensions.skills.documents import SkillDocument
from pi_agent.extensions.workers.proxy import SkillProxy

_HEADLINES = {
    "live": "is live.",
    "removed": "is removed.",
    "failed": "failed to load:",
    "untrusted": "is not loaded as it is now: the user must approve code that did not come from `write` or `edit`, "
    "or that declares an account's credential.",
}


@dataclass(eq=False)
class Skill:
    """`bundle` is what is on disk, and `proxy` what runs, which is an older version unless the status is live.

    Attributes:
        restarted: This version has taken the place of one that was running.
    """

    found: Found
    status: Literal["live", "loading", "failed", "untrusted", "ignored"] = "ignored"
    problem: str = ""
    bundle: Bundle | None = None
    proxy: SkillProxy | None = None
    document: SkillDocument | None = None
    tools: list[str] = field(default_factory=list)
    commands: list[str] = field(default_factory=list)
    restarted: bool = False

    @property
    def hooks(self) -> list[str]:
        return list(self.proxy.manifest.hooks) if self.proxy else []

    def change(self) -> SkillChanged:
        assert self.status in ("live", "failed", "untrusted")
        return SkillChanged(
            self.found.name,
            self.status,
            self.tools,
            self.problem,
            commands=self.commands,
            hooks=self.hooks,
            tests=self._tests(),
            restarted=self.restarted,
        )

    def take_stock(self, registry: Registry) -> None:
        """Note which of its tools and commands are in use, and add to its problem why any other is not."""
        if not self.proxy:
            return
        manifest = self.proxy.manifest
        key = self.found.key
        tools = [entry.spec.name for entry in manifest.tools]
        self.tools = [name for name in tools if name in registry.tools and registry.tools[name].owner == key]
        self.commands = [name for name in manifest.commands if (key, f"/{name}") not in registry.set_aside]
        notes = [self.problem]
        for name in [*tools, *(f"/{name}" for name in manifest.commands)]:
            if why := registry.set_aside.get((key, name)):
                notes.append(f"The {'command' if name[0] == '/' else 'tool'} {name!r} is set aside: {why}")
        notes += manifest.problems
        if self.status == "untrusted":
            notes.append("The approved version stays live.")
        elif self.status == "failed":
            notes.append("The last good version stays live.")
            if self.bundle and self.bundle.digest == self.proxy.bundle.digest:
                notes.append("Only the data or the variables differ, so it will fail too when it next starts.")
            elif self.bundle and _without_tests(self.bundle) == _without_tests(self.proxy.bundle):
                notes.append("Only the tests differ from it, so the code that they were run on is what is live.")
        self.problem = "\n".join(filter(None, notes))

    def _tests(self) -> str:
        if self.status != "live" or not self.proxy:
            return ""
        if not self.proxy.bundle.tests:
            return "none"
        if not self.proxy.test_output:
            return "not run again, as this same code has passed them"
        summary = self.proxy.test_output.strip().rpartition("\n")[2]  # such as "3 passed, 1 skipped in 0.02s"
        return summary.partition(" in ")[0]


def _without_tests(bundle: Bundle) -> dict[str, str]:
    return {name: mark for name, mark in bundle.code.items() if name not in bundle.tests}


def describe(change: SkillChanged) -> str:
    """What the model is told."""
    parts = [f"Skill {change.name} {_HEADLINES[change.status]}"]
    if change.status in ("live", "removed"):
        commands = [f"/{name}" for name in change.commands]
        offered = {"Tools": change.tools, "Commands": commands, "Hooks": change.hooks}
        parts += [f"{kind}: {', '.join(names)}." for kind, names in offered.items() if names]
    if change.tests:
        parts.append(f"Tests: {change.tests}.")
    if change.restarted:
        parts.append("It was restarted, so the old version's variables, timers and threads are gone.")
    return f"{' '.join(parts)}\n{change.detail}".strip()
