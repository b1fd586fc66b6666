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
    """A skill and its state.

    Attributes:
        status: "ignored" is for a Python file that is not a skill.
        bundle: Its code as it is on disk.
        proxy: The version that runs. That is an older one unless the status is live.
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

    @property
    def running_digest(self) -> str:
        """The digest of the code that runs, or nothing if none does."""
        return self.proxy.bundle.digest if self.proxy else ""

    def change(self) -> SkillChanged:
        """The event that reports its present state."""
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

    def note_registration(self, registry: Registry) -> None:
        """Note which of its tools and commands the registry offers, and add to `problem` why any other is not."""
        if not self.proxy:
            return
        manifest = self.proxy.manifest
        key = self.found.key
        offered = registry.tools
        set_aside = registry.set_aside
        tools = [entry.spec.name for entry in manifest.tools]
        self.tools = [name for name in tools if name in offered and offered[name].owner == key]
        self.commands = [name for name in manifest.commands if (key, f"/{name}") not in set_aside]
        notes = [self.problem]
        for kind, names in (("tool", tools), ("command", [f"/{name}" for name in manifest.commands])):
            for name in names:
                if (key, name) in set_aside:
                    notes.append(f"The {kind} {name!r} is set aside: {set_aside[key, name]}")
        notes += [*manifest.problems, *self._notes_on_older_version(self.proxy.bundle)]
        self.problem = "\n".join(filter(None, notes))

    def _notes_on_older_version(self, running: Bundle) -> list[str]:
        """What to say of the version that runs, if the one on disk did not go live."""
        if self.status == "untrusted":
            return ["The approved version stays live."]
        if self.status != "failed":
            return []
        notes = ["The last good version stays live."]
        if self.bundle and self.bundle.digest == running.digest:
            notes.append("Only the data or the variables differ, so it will fail too when it next starts.")
        elif self.bundle and _without_tests(self.bundle) == _without_tests(running):
            notes.append("Only the tests differ from it, so the code that they were run on is what is live.")
        return notes

    def _tests(self) -> str:
        """The outcome of its tests, in a few words."""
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
