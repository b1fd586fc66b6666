"""The panels and the parts of the status line that a session's plugins have put up."""

from pi_agent.core.errors import AgentError
from pi_agent.core.events import Emit, Shown, SkillStatus
from pi_agent.core.text import clip_middle, one_line
from pi_agent.extensions.plugin import short_name

MAX_PANELS = 8  # for each plugin
MAX_SHOWN_CHARACTERS = 100_000


class Display:
    """Emits only what has changed, and takes a plugin's things down when it goes."""

    def __init__(self, emit: Emit) -> None:
        self._emit = emit
        self._panels: dict[str, dict[str, str]] = {}  # by plugin, then by key
        self._statuses: dict[str, str] = {}

    def show(self, owner: str, text: str, key: str | None) -> None:
        """Show Markdown once or, with a key, as a panel. Empty text takes the panel down."""
        text = clip_middle(text, MAX_SHOWN_CHARACTERS)
        if not text.strip():
            text = ""
        if not key:
            if text:
                self._emit(Shown(short_name(owner), text))
            return
        panels = self._panels.setdefault(owner, {})
        if panels.get(key, "") == text:
            return
        if not text:
            del panels[key]
        elif key in panels or len(panels) < MAX_PANELS:
            panels[key] = text
        else:
            raise AgentError(f"A skill may have {MAX_PANELS} panels. Reuse a key, or remove one by showing empty text.")
        self._emit(Shown(short_name(owner), text, key))

    def status(self, owner: str, text: str) -> None:
        text = one_line(text, 200)
        if self._statuses.get(owner, "") != text:
            self._statuses[owner] = text
            self._emit(SkillStatus(short_name(owner), text))

    def clear(self, owner: str) -> None:
        for key in list(self._panels.get(owner, ())):
            self.show(owner, "", key)
        self.status(owner, "")
