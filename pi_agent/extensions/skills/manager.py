"""What `pi-agent skills` and `/skills` do to look after skills. Each method returns what the user is shown."""

from pi_agent.core.errors import AgentError, explain, suggest
from pi_agent.core.events import Notice
from pi_agent.core.messages import Json
from pi_agent.core.text import one_line
from pi_agent.extensions.discovery import Discovered, Found, Root
from pi_agent.extensions.records.entries import Use
from pi_agent.extensions.records.history import SkillHistory
from pi_agent.extensions.records.versions import is_users, record_key
from pi_agent.extensions.skills.listing import row
from pi_agent.extensions.skills.loader import Skills
from pi_agent.extensions.skills.skill import Skill


class SkillManager:
    """Lists, switches and rolls back skills. A `name` is `NAME` or, to tell namesakes apart, `SOURCE:NAME`."""

    def __init__(self, skills: Skills, roots: list[Root]) -> None:
        self._skills = skills
        self._roots = roots
        self._recorder = skills.recorder
        self._paths = skills.recorder.paths

    async def rows(self) -> list[Json]:
        """The skills as they were last loaded, and the disabled ones, each with its use."""
        skills = self._skills
        totals = await self._totals() if skills.all or skills.disabled else {}
        rows = [(skill.found, _loaded(skill)) for skill in skills.all]
        rows += [(found, row(found, "disabled")) for found in skills.disabled]
        return [facts | totals.get(self._recorder.key(found), Use()).as_json() for found, facts in rows]

    async def rows_with_failures(self) -> list[Json]:
        """Each row also has the `failures` of the version that runs."""
        rows = await self.rows()
        running = {str(skill.found.path): skill for skill in self._skills.all}
        for item in rows:
            item["failures"] = []
            skill = running.get(item["path"])
            if item["errors"] and skill and skill.proxy:
                _, failures = await self._skills.health(skill)
                item["failures"] = [failure.as_json() for failure in failures]
        return rows

    async def log(self, name: str) -> str:
        return await self._recorder.with_store((await self._history(name)).log)

    async def log_as_json(self, name: str) -> list[Json]:
        return await self._recorder.with_store((await self._history(name)).log_as_json)

    async def diff(self, name: str, version: int | None) -> str:
        history = await self._history(name)
        return await self._recorder.with_store(lambda store: history.diff(store, version))

    async def rollback(self, name: str, version: int | None) -> str:
        """Restore a version's files. This approves nothing: the content is as approved as it was before."""
        history = await self._history(name)
        number, wanted = await self._recorder.with_store(lambda store: history.save_before_rollback(store, version))
        return await self._recorder.with_store(lambda store: history.restore(store, number, wanted))

    async def switch(self, name: str, *, enabled: bool) -> str:
        """Enable or disable the skill of this name."""
        switches = self._recorder.switches
        state = "enabled" if enabled else "disabled"
        present = Discovered(self._roots).skills
        named = _named(name, present)
        if not named:
            raise _no_such_skill(name, present)
        for found in named:
            key = self._recorder.key(found)
            if (key in switches.disabled()) == enabled:
                switches.set(key, enabled=enabled)
                where = "every project" if is_users(found.root) else "this project"
                return f"{found.key} is {state}, in {where}."
            if not enabled:  # disabling twice must not reach the next skill of that name
                break
        return f"{named[0].key} is {state} already."

    async def _history(self, name: str) -> SkillHistory:
        """The history of a skill that is on disk or, failing that, of a deleted one."""
        present = Discovered(self._roots).skills
        named = _named(name, present)
        if named:
            found = named[0]
            return SkillHistory(self._paths, found.root, found.name, found)
        label, _, bare = name.rpartition(":")
        recorded = await self._recorder.with_store(lambda store: store.totals())
        for root in self._roots:
            if label in ("", root.label) and record_key(self._paths, root, bare) in recorded:
                return SkillHistory(self._paths, root, bare, None)
        raise _no_such_skill(name, present)

    async def _totals(self) -> dict[str, Use]:
        try:
            return await self._recorder.with_store(lambda store: store.totals())
        except (AgentError, OSError) as error:
            self._skills.workers.emit(Notice(f"Calls and errors are not known. {explain(error)}", "warning"))
            return {}


def _loaded(skill: Skill) -> Json:
    """The row of a skill that the loader knows."""
    about = [skill.document.description] if skill.document else []
    if skill.proxy:
        about += [one_line(entry.spec.description, 200) for entry in skill.proxy.manifest.tools]
    return row(skill.found, skill.status) | {
        "description": " ".join(about),
        "tools": skill.tools,
        "commands": skill.commands,
        "hooks": skill.hooks,
        "problem": skill.problem,
    }


def _named(name: str, present: list[Found]) -> list[Found]:
    return [found for found in present if name in (found.name, found.key)]


def _no_such_skill(name: str, present: list[Found]) -> AgentError:
    return AgentError(f"There is no skill {name!r} here. {suggest(name, [found.name for found in present])}")
