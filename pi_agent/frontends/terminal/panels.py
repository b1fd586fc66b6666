"""What skills keep on the screen: their panels, above the editor, and their parts of the status line."""

from rich.text import Text

from pi_agent.core import events
from pi_agent.core.events import Event
from pi_agent.core.text import one_line
from pi_agent.frontends.terminal.transcript import Transcript


class Panels:
    def __init__(self, transcript: Transcript) -> None:
        self._transcript = transcript
        self._panels: dict[tuple[str, str], str] = {}  # by skill and key
        self._statuses: dict[str, str] = {}
        self._drawn: list[Text] = []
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
        """The panels, in at most this many rows."""
        width = self._transcript.console.width
        if self._drawn_for_width != width:
            self._drawn = []
            for (skill, _), text in self._panels.items():
                if text:
                    self._drawn += [Text(f"── {one_line(skill, 40)}", "dim"), *self._transcript.markdown(text), Text()]
            self._drawn_for_width = width
        if len(self._drawn) <= most:
            return self._drawn
        return [*self._drawn[: most - 1], Text(f"  … {len(self._drawn) - most + 1} more lines", "dim")]
