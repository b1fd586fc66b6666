"""What skills keep on the screen: their panels, above the editor, and their parts of the status line."""

from rich.text import Text

from pi_agent.core import events
from pi_agent.core.events import Event
from pi_agent.core.text import one_line
from pi_agent.frontends.terminal.transcript import Transcript


class Panels:
    """Follows the skills' events. A panel is drawn again only when it changes, or the width does."""

    def __init__(self, transcript: Transcript) -> None:
        self._transcript = transcript
        self._panels: dict[tuple[str, str], str] = {}  # by skill and key
        self._statuses: dict[str, str] = {}
        self._drawn: dict[tuple[str, str], list[Text]] = {}
        self._drawn_for_width: int | None = None

    @property
    def statuses(self) -> list[str]:
        return list(self._statuses.values())

    def follow(self, event: Event) -> None:
        match event:
            case events.SkillStatus(skill, text):
                self._statuses[skill] = text
            case events.Shown(skill, text, str(key)):
                self._panels[skill, key] = text
                self._drawn_for_width = None

    def rows(self, most: int) -> list[Text]:
        """The panels, which share about this many rows."""
        width = self._transcript.console.width
        if self._drawn_for_width != width:
            self._drawn = {name: self._transcript.markdown(text) for name, text in self._panels.items() if text}
            self._drawn_for_width = width
        rows = []
        for (skill, _), drawn in self._drawn.items():
            rows.append(Text(f"── {one_line(skill, 40)}", "dim"))
            rows += _fitted(drawn, max(2, most // len(self._drawn) - 1))
        return [*rows, Text()] if rows else []


def _fitted(rows: list[Text], room: int) -> list[Text]:
    """Shorten a panel to this many rows. Tasks that are done go first."""
    if len(rows) <= room:
        return rows
    shown = [row for row in rows if not row.plain.startswith("✓")][: room - 1]
    return [*shown, Text(f"  … {len(rows) - len(shown)} more", "dim")]
