"""The line under the editor. It never takes a second row: where room is short, the least useful parts go first."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum, auto
from pathlib import Path

from prompt_toolkit.formatted_text import StyleAndTextTuples
from rich.cells import cell_len, set_cell_size

from pi_agent.core.messages import Usage
from pi_agent.core.text import one_line
from pi_agent.engine.interface_agent import InterfaceAgent
from pi_agent.session.checkpoints.repositories import git_folder

_MARGIN = "  "
_SEPARATOR = " · "
_SHORT = 16  # columns to which a name, or a skill's part, may be cut


class Worth(IntEnum):
    """How useful a part is, from the first to go to the last."""

    CACHED = auto()
    SESSION_NAME = auto()
    USUAL_MODE = auto()
    FOLDER = auto()  # the title has it too
    COST = auto()
    BRANCH = auto()
    SKILL = auto()
    JOBS = auto()
    MODEL = auto()
    CONTEXT = auto()
    UNUSUAL_MODE = auto()


@dataclass(eq=False)
class StatusPart:
    """One part of the line. It is shown as `text`, or as `fuller` where there is room.

    With `may_be_cut`, as much of `fuller` is shown as fits.
    """

    worth: Worth
    text: str
    fuller: str = ""
    style: str = "dim"
    may_be_cut: bool = False


def status_line(
    agent: InterfaceAgent, context_tokens: int, from_skills: Iterable[str], width: int
) -> StyleAndTextTuples:
    """The line for this width. Its last column stays free, so that the terminal does not wrap."""
    parts = [*_place(agent), _model(agent), _mode(agent), *_spending(agent, context_tokens)]
    parts.append(_cuttable(Worth.SESSION_NAME, agent.session.name))
    parts.append(_jobs(len(agent.jobs.running)))
    parts += [_cuttable(Worth.SKILL, text, "ansicyan") for text in from_skills]
    return _drawn(fitted([part for part in parts if part.text], width - 1))


def fitted(parts: list[StatusPart], width: int) -> list[StatusPart]:
    """Drop parts until the rest fit, and then give the room that is left to the most useful."""
    kept = list(parts)
    while len(kept) > 1 and _width_of(kept) > width:
        kept.remove(min(reversed(kept), key=lambda part: part.worth))
    for part in sorted(kept, key=lambda part: -part.worth):
        room = width - _width_of(kept) + cell_len(part.text)
        if part.fuller and cell_len(part.fuller) <= room:
            part.text = part.fuller
        elif part.may_be_cut:
            part.text = _cut(part.fuller, room)
    return kept


def dollars(usage: Usage) -> str:
    if usage.cost is None:
        return "unknown"
    decimals = 2 if usage.cost >= 0.1 else 4
    return f"${usage.cost:,.{decimals}f}"


def with_tilde(path: Path) -> str:
    """A path as the user would type it."""
    home = Path.home()
    return str("~" / path.relative_to(home) if path.is_relative_to(home) else path)


def branch_of(project: Path) -> str:
    """The branch that is checked out, or else the commit. Reading HEAD is cheap enough for every frame."""
    head_file = git_folder(project) / "HEAD"
    try:
        with open(os.open(head_file, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as file:
            head = (file.read(300) or b"").decode(errors="replace").strip()
    except OSError:
        return ""
    if head == "ref: refs/heads/.invalid":  # a reftable repository, which only git can read
        return ""
    if head.startswith("ref: "):
        return head.removeprefix("ref: ").removeprefix("refs/heads/")
    return head[:7]


def _place(agent: InterfaceAgent) -> list[StatusPart]:
    cwd = agent.paths.cwd
    folder = StatusPart(Worth.FOLDER, _cut(cwd.name or "/", _SHORT), one_line(with_tilde(cwd), 200))
    return [folder, _cuttable(Worth.BRANCH, branch_of(agent.paths.project))]


def _model(agent: InterfaceAgent) -> StatusPart:
    model = agent.model
    effort = f" ({agent.effort or 'auto'})" if model.efforts else ""
    short_id = _cut(model.id.rpartition("/")[2], 30)
    return StatusPart(Worth.MODEL, short_id + effort, one_line(model.name.removeprefix("anthropic/")) + effort)


def _mode(agent: InterfaceAgent) -> StatusPart:
    match agent.permissions:
        case "full":
            return StatusPart(Worth.UNUSUAL_MODE, "full access", style="ansired")
        case "workspace":
            return StatusPart(Worth.USUAL_MODE, "workspace")
        case mode:
            return StatusPart(Worth.UNUSUAL_MODE, mode)


def _spending(agent: InterfaceAgent, context_tokens: int) -> list[StatusPart]:
    """How full the window is, and the session's cache hits and cost."""
    usage = agent.session.usage
    filled = context_tokens / agent.model.context
    parts = [StatusPart(Worth.CONTEXT, f"{filled:.0%} context", style="ansired" if filled > 0.8 else "dim")]
    if usage.prompt:
        parts.append(StatusPart(Worth.CACHED, f"{usage.cache_read / usage.prompt:.0%} cached"))
    if usage.cost:
        parts.append(StatusPart(Worth.COST, dollars(usage)))
    return parts


def _jobs(count: int) -> StatusPart:
    texts = {0: "", 1: "1 job"}
    return StatusPart(Worth.JOBS, texts.get(count, f"{count} jobs"), style="ansicyan")


def _cuttable(worth: Worth, text: str, style: str = "dim") -> StatusPart:
    return StatusPart(worth, _cut(text, _SHORT), one_line(text, 200), style, may_be_cut=True)


def _cut(text: str, columns: int) -> str:
    text = one_line(text, 200)
    if cell_len(text) <= columns:
        return text
    return set_cell_size(text, columns - 1).rstrip() + "…"


def _width_of(parts: list[StatusPart]) -> int:
    return sum(cell_len(fragment[1]) for fragment in _drawn(parts))


def _drawn(parts: list[StatusPart]) -> StyleAndTextTuples:
    """The parts with their margin and separators."""
    line: StyleAndTextTuples = []
    for part in parts:
        gap = _SEPARATOR
        text = part.text
        if part.worth == Worth.BRANCH:  # it reads as one with the folder
            gap = " "
            text = f"({text})"
        line += [("dim", gap if line else _MARGIN), (part.style, text)]
    return line
