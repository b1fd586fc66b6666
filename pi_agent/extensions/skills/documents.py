"""Markdown that extends the agent: Agent Skills (`SKILL.md`), prompt templates and roles for sub-agents."""

import re
import shlex
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path

from msgspec import Struct

from pi_agent.api.context import Context
from pi_agent.api.decorators import Prompt, hookimpl, tool
from pi_agent.api.tools import Call, Command, Tool
from pi_agent.core.errors import AgentError, suggest
from pi_agent.core.files import read_text
from pi_agent.core.messages import Json
from pi_agent.core.text import one_line
from pi_agent.extensions.discovery import Discovered
from pi_agent.extensions.inprocess import as_tool
from pi_agent.extensions.rank import Rank
from pi_agent.extensions.skills import catalog

MAX_DESCRIPTION = 1_024
MAX_DOCUMENT = 500_000  # bytes; about as much as a model can be sent
_FRONTMATTER = re.compile(r"\s*---[ \t]*\n(.*?)^---[ \t]*$\n?", re.DOTALL | re.MULTILINE)
_FIELD = re.compile(r"^([\w-]+)[ \t]*:(.*(?:\n(?:[ \t].*)?$)*)", re.MULTILINE)


def split_frontmatter(text: str) -> tuple[dict[str, str], str]:
    """Split a Markdown file into its frontmatter's fields, as text, and its body."""
    match = _FRONTMATTER.match(text)
    if not match:
        return {}, text.strip()
    return {key.lower(): _field(key, value) for key, value in _FIELD.findall(match[1])}, text[match.end() :].strip()


def _field(key: str, value: str) -> str:
    """A field's value. Only quoted and block values are read as YAML, which would refuse or cut a plain : or #."""
    if value.strip().startswith(("'", '"', "|", ">")):
        import yaml

        with suppress(yaml.YAMLError):  # such as: "Quoted" words, then more
            value = yaml.load(f"key: {value.lstrip()}", yaml.BaseLoader)["key"]
    elif key.lower() != "description":
        value = value.partition(" #")[0]
    return " ".join(value.split())


class SkillDocument(Struct, frozen=True):
    """What the frontmatter of a SKILL.md says."""

    name: str
    description: str
    path: Path
    hidden: bool  # from the model: only the user can invoke it

    @classmethod
    def read(cls, path: Path) -> "SkillDocument":
        fields, _ = split_frontmatter(read_text(path, MAX_DOCUMENT))
        if not fields.get("description"):
            raise AgentError(f"{path} has no `description:` in frontmatter between two `---` lines.")
        name = re.sub(r"\s", "-", fields.get("name") or path.parent.name)
        hidden = fields.get("disable-model-invocation", "").lower() == "true"
        return cls(name, one_line(fields["description"], MAX_DESCRIPTION), path, hidden)


class Role(Struct, frozen=True):
    """A file of a pack's agents/. `tools` is None unless the file limits them."""

    name: str
    description: str
    instructions: str
    tools: list[str] | None

    @classmethod
    def parse(cls, path: Path, fields: dict[str, str], body: str) -> "Role":
        name = re.sub(r"\s", "-", fields.get("name") or path.stem)
        tools = None
        if fields.get("tools"):
            without_brackets = re.sub(r"\(.*?\)", "", fields["tools"])  # as in Bash(git:*)
            tools = re.findall(r"\w[\w-]*", without_brackets)
        return cls(name, one_line(fields.get("description") or body, MAX_DESCRIPTION), body, tools)


class Documents:
    """The plugin that tells the model of skills and roles, and offers `/skill:NAME` and each template as a command."""

    def __init__(self, skills: list[SkillDocument], scan: Discovered, readable: Callable[[str], Path]) -> None:
        self._skills: dict[str, SkillDocument] = {}
        for skill in skills:
            self._skills.setdefault(skill.name, skill)
        self._templates = {path.stem.replace(" ", "-"): path for path in reversed(scan.prompts)}
        self._role_files = scan.roles
        self._readable = readable
        shown = (skill for skill in self._skills.values() if not skill.hidden)
        self._listed_skills = [catalog.Listed(skill.name, skill.description, skill.path) for skill in shown]
        self._list = catalog.SkillList(self._listed_skills)

    def shadowing(self, skill: SkillDocument) -> str:
        """Why a skill is not listed, if another has its name. Nothing is said if the other is only a copy of it."""
        winner = self._skills[skill.name]
        if winner.description == skill.description:
            return ""
        return f"{skill.path} is skipped: {winner.path} has its name."

    @hookimpl
    def system_prompt(self, sections: dict[str, str], context: Context) -> dict[str, str]:
        texts = self._list.sections(sections, context.state if self._list.is_long else {})
        has_roles = bool(self._role_files) and "subagent" in context.session().tools
        texts[catalog.ROLES] = catalog.roles_section(self._listed_roles) if has_roles else ""
        return texts

    @hookimpl
    def register_tools(self) -> list[Tool]:
        """The tools that find skills and roles. As built-ins they need no approval, and `--tools` keeps them."""
        targets: list[Callable[..., object]] = []
        if self._list.is_long or self._role_files:
            targets.append(_search_tool(self))
        if self._role_files:
            targets.append(_role_tool(self))
        return [as_tool(target, Rank.FALLBACK) for target in targets]

    @hookimpl
    def choose_tools(self, tools: list[str]) -> list[str] | None:
        has_many_roles = "subagent" in tools and not catalog.roles_fit(self._listed_roles)
        if tools and (self._list.is_long or has_many_roles):
            return [*tools, "search_skills"]
        return None

    def search(self, query: str, *, with_roles: bool) -> str:
        roles = self._listed_roles if with_roles else []
        return catalog.search(self._listed_skills + roles, query)

    def role(self, name: str) -> Role:
        if name not in self._roles:
            raise AgentError(f"There is no role {name!r}. {suggest(name, list(self._roles))}")
        return self._roles[name]

    @cached_property
    def _roles(self) -> dict[str, Role]:
        """The roles by name, read on first use. One whose name is taken goes by the name of its file."""
        roles: dict[str, Role] = {}
        for path in self._role_files:
            role = Role.parse(path, *self._read(path))
            name = path.stem if role.name in roles else role.name
            roles.setdefault(name, role)
        return roles

    @cached_property
    def _listed_roles(self) -> list[catalog.Listed]:
        return [catalog.Listed(name, role.description) for name, role in self._roles.items()]

    @hookimpl
    def register_commands(self) -> list[Command]:
        """A command for each SKILL.md, and for each template."""
        skills = [
            Command(f"skill:{name}", item.description, partial(self._invoke, item))
            for name, item in self._skills.items()
        ]
        return skills + [
            Command(name, self._summary(path), partial(self._expand, path)) for name, path in self._templates.items()
        ]

    def _read(self, path: Path) -> tuple[dict[str, str], str]:
        return split_frontmatter(read_text(self._readable(str(path)), MAX_DOCUMENT))

    def _summary(self, path: Path) -> str:
        try:
            fields, body = self._read(path)
        except (AgentError, OSError) as error:
            return str(error)
        return fields.get("description") or one_line(body)

    async def _invoke(self, skill: SkillDocument, text: str, _: Call) -> Prompt:
        body = self._read(skill.path)[1]
        return Prompt(f'<skill name="{skill.name}" folder="{skill.path.parent}">\n{body}\n</skill>\n\n{text}'.strip())

    async def _expand(self, path: Path, text: str, _: Call) -> Prompt:
        return Prompt(fill_template(self._read(path)[1], text))


def _search_tool(documents: Documents) -> Callable[..., object]:
    @tool(read_only=True, hidden=True)
    async def search_skills(query: str, context: Context) -> str:
        """Find skills to read that the prompt does not list, and any roles for subagent, by keywords."""
        return documents.search(query, with_roles="subagent" in context.session().tools)

    return search_skills


def _role_tool(documents: Documents) -> Callable[..., object]:
    @tool(read_only=True, hidden=True)
    async def read_role(name: str) -> Json:
        """A role's instructions, and the tools that it asks for."""
        role = documents.role(name)
        return {"instructions": role.instructions, "tools": role.tools}

    return read_role


def fill_template(body: str, text: str) -> str:
    """Put the user's text into a template.

    `$1` to `$9` are its words, and `$ARGUMENTS` or `$@` is all of it. If the template has none, the text is appended.
    """
    try:
        words = shlex.split(text)
    except ValueError:  # an apostrophe
        words = text.split()
    values = {"ARGUMENTS": text, "@": text} | {str(number): word for number, word in enumerate(words, 1)}
    filled, count = re.subn(r"\$(ARGUMENTS\b|@|[1-9](?![\d]|[.,]\d))", lambda match: values.get(match[1], ""), body)
    return filled if count else f"{body}\n\n{text}".strip()
