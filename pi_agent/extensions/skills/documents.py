"""Markdown that extends the agent: Agent Skills (`SKILL.md`) and prompt templates (`prompts/*.md`)."""

import re
import shlex
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from pi_agent.api.decorators import Prompt, hookimpl
from pi_agent.api.tools import Call, Command
from pi_agent.core.errors import AgentError
from pi_agent.core.files import read_text
from pi_agent.core.text import one_line

MAX_DESCRIPTION = 1_024
MAX_DOCUMENT = 500_000  # bytes; about as much as a model can be sent
_FRONTMATTER = re.compile(r"\s*---[ \t]*\n(.*?)^---[ \t]*$\n?", re.DOTALL | re.MULTILINE)
_FIELD = re.compile(r"^([\w-]+)[ \t]*:(.*(?:\n(?:[ \t].*)?$)*)", re.MULTILINE)


def split_frontmatter(text: str) -> tuple[dict[str, str], str]:
    """The fields as text, and the body."""
    if not (match := _FRONTMATTER.match(text)):
        return {}, text.strip()
    return {key.lower(): _field(key, value) for key, value in _FIELD.findall(match[1])}, text[match.end() :].strip()


def _field(key: str, value: str) -> str:
    """People put colons and # in plain values, which YAML refuses or cuts, so it reads only quotes and blocks."""
    if value.strip().startswith(("'", '"', "|", ">")):
        import yaml

        with suppress(yaml.YAMLError):  # such as: "Quoted" words, then more
            value = yaml.load(f"key: {value.lstrip()}", yaml.BaseLoader)["key"]
    elif key.lower() != "description":
        value = value.partition(" #")[0]
    return " ".join(value.split())


@dataclass(frozen=True)
class SkillDocument:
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


class Documents:
    """The plugin that lists skills in the prompt, and offers `/skill:NAME` and each template as a command."""

    def __init__(self, skills: list[SkillDocument], templates: list[Path], readable: Callable[[str], Path]) -> None:
        self._skills = {skill.name: skill for skill in skills[::-1]}
        self._templates = {path.stem.replace(" ", "-"): path for path in templates[::-1]}
        self._readable = readable

    def shadowing(self, skill: SkillDocument) -> str:
        """Why a skill is not listed, unless what takes its place is only a copy of it."""
        winner = self._skills[skill.name]
        return f"{skill.path} is skipped: {winner.path} has its name." * (winner.description != skill.description)

    @hookimpl
    def system_prompt(self) -> str | None:
        listed = [
            f"- {name} ({item.path}): {item.description}"
            for name, item in sorted(self._skills.items())
            if not item.hidden
        ]
        advice = "When a task matches one of these, read its file first. Paths in it are relative to its folder."
        return "\n".join([f"# Skills to read\n{advice}", *listed]) if listed else None

    @hookimpl
    def register_commands(self) -> list[Command]:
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


def fill_template(body: str, text: str) -> str:
    """`$1` to `$9` are words, and `$ARGUMENTS` or `$@` is all the text. With none of them, the text is appended."""
    try:
        words = shlex.split(text)
    except ValueError:  # an apostrophe
        words = text.split()
    values = {"ARGUMENTS": text, "@": text} | {str(number): word for number, word in enumerate(words, 1)}
    filled, count = re.subn(r"\$(ARGUMENTS\b|@|[1-9](?![\d]|[.,]\d))", lambda match: values.get(match[1], ""), body)
    return filled if count else f"{body}\n\n{text}".strip()
