"""How attempts are shown, as a table or as JSON."""

from collections.abc import Sequence

import msgspec

from pi_agent.core.events import ChangedFile
from pi_agent.core.messages import Json
from pi_agent.core.text import one_line, table
from pi_agent.session.attempts import Attempt
from pi_agent.session.branching import Branched
from pi_agent.session.checkpoints.listing import first_few

_HEADINGS = ("#", "Model", "State", "Check", "Changes", "Time", "Cost")
_CHECKS = {True: "passed", False: "failed", None: "-"}
_STATES = {"finished": "done", "interrupted": "stopped"}


def table_lines(attempts: Sequence[Attempt], width: int = 200) -> list[str]:
    """The headings, then a line for each attempt. A model's name gives way first."""
    rows = [list(_HEADINGS), *map(_row, attempts)]
    excess = max(map(len, table(rows).split("\n"))) - width
    room = max(len(row[1]) for row in rows) - max(0, excess)
    for row in rows:
        row[1] = one_line(row[1], max(5, room))
    return table(rows).split("\n")


def remark_on(attempt: Attempt) -> str:
    """The line to show for an attempt: its call, why it failed, or its answer."""
    if attempt.passed is False:
        return attempt.check_output or "The check failed, with no output."
    return attempt.doing or attempt.reason or attempt.text


def what_is_missing(attempt: Attempt, picked: Branched, diff_command: str) -> str:
    """A warning if the project got only a part of the attempt's work, for which its check does not speak."""
    changed = {path for file in attempt.changes for path in (file.path, file.renamed_from)}
    missing = [change.name for change in picked.kept if change.name in changed]
    if not missing:
        return ""
    return (
        f"Attempt {attempt.number} is applied only in part: its changes to {first_few(missing)} were left out. "
        f"{diff_command} {attempt.prompt} {attempt.label} shows them."
    )


def as_json(attempt: Attempt, session_id: str, *, picked: bool) -> Json:
    """One attempt as `pi-agent try --json` prints it."""
    return {
        "entry": attempt.entry,
        "label": attempt.label,
        "session": session_id,
        "model": attempt.model,
        "outcome": attempt.state,
        "passed": attempt.passed,
        "picked": picked,
        "text": attempt.text,
        "reason": attempt.reason,
        "check_output": attempt.check_output,
        "changes": msgspec.to_builtins(attempt.changes),
        "seconds": round(attempt.seconds, 2),
        "usage": msgspec.structs.asdict(attempt.usage),
    }


def _row(attempt: Attempt) -> list[str]:
    minutes, seconds = divmod(int(attempt.seconds), 60)
    return [
        str(attempt.number),
        attempt.model.removeprefix("anthropic/"),
        _STATES.get(attempt.state, attempt.state),
        _CHECKS[attempt.passed],
        ChangedFile.total(attempt.changes) if attempt.changes else "none",
        f"{minutes}:{seconds:02}",
        _dollars(attempt.usage.cost),
    ]


def _dollars(cost: float | None) -> str:
    if cost is None:
        return "unknown"
    return f"${cost:,.2f}" if cost >= 0.1 else f"${cost:.4f}"
