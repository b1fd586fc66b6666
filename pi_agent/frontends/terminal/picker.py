"""The dialog for a list that typing narrows down."""

import asyncio
from collections.abc import Callable, Sequence
from functools import cache

from prompt_toolkit.formatted_text import StyleAndTextTuples

from pi_agent.core.text import one_line
from pi_agent.frontends.terminal.dialog import Dialog, InputDialog
from pi_agent.frontends.terminal.editor import text_window
from pi_agent.frontends.terminal.menu import Choice, Fuzzy
from pi_agent.frontends.terminal.screen import Screen

_PREVIEW_LINES = 6
_REFRESH_SECONDS = 0.5


class Picker(InputDialog):
    """A list to choose from, which typing narrows down."""

    hint = "Type to search · Enter · Esc"

    def __init__(
        self,
        screen: Screen,
        title: str,
        choices: Sequence[Choice],
        start: str | None = None,
        preview: Callable[[str], str] | None = None,
        full_text: Callable[[str], str] | None = None,
    ) -> None:
        super().__init__(screen, title, choices)
        self._full_text = cache(full_text) if full_text else None
        self._previews: dict[str, str] = {}  # by value, as every frame asks again
        self._offer(choices, start)
        self._buffer.on_text_changed += lambda _: self._narrow(None)
        self._windows.append(text_window(lambda: self._draw(self._choices) or [("dim", "  Nothing matches.")]))
        if preview:
            self._windows.append(text_window(lambda: self._draw_preview(preview)))

    def _accept(self) -> None:
        Dialog._accept(self)

    def _offer(self, choices: Sequence[Choice], selected: str | None) -> None:
        self._all = choices
        self._fuzzy = Fuzzy(f"{choice.label} {choice.note}" for choice in choices)
        self._narrow(selected)

    def _narrow(self, selected: str | None) -> None:
        """Show the rows that match what is typed. Select the one with this value, or else the first."""
        query = self._buffer.text
        self._choices = self._matching(query) if query else self._all
        self._selected = next((index for index, choice in enumerate(self._choices) if choice.value == selected), 0)

    def _matching(self, query: str) -> list[Choice]:
        """The rows that match, best first. If none holds every word, the full texts are searched too."""
        found = [self._all[index] for index in self._fuzzy.find(query)]
        words = query.lower().split()

        def has_every_word(text: str) -> bool:
            return all(word in text for word in words)

        if not self._full_text or any(has_every_word(f"{item.label} {item.note}".lower()) for item in found):
            return found
        holding = [item for item in self._all if has_every_word(self._full_text(item.value))]
        return list(dict.fromkeys([*holding, *found]))

    def _draw_preview(self, preview: Callable[[str], str]) -> StyleAndTextTuples:
        value = self._selected_value()
        if value is None:
            return []
        if value not in self._previews:
            self._previews[value] = preview(value)
        lines = [line for line in self._previews[value].split("\n", 50)[:50] if line.strip()]
        width = self._screen.size.columns - 5
        rows = [f"\n  │ {one_line(line, width)}" for line in lines[:_PREVIEW_LINES]]
        return [("dim", "".join(rows) + "\n")]


class LivePicker(Picker):
    """A picker for work that goes on. It keeps asking for its rows and its preview while it is open."""

    def __init__(
        self,
        screen: Screen,
        title: str,
        list_choices: Callable[[], list[Choice]],
        start: str,
        preview: Callable[[str], str],
    ) -> None:
        super().__init__(screen, title, list_choices(), start, preview)
        self._list_choices = list_choices

    async def run(self) -> str | None:
        refreshing = asyncio.create_task(self._keep_fresh())
        try:
            return await super().run()
        finally:
            refreshing.cancel()

    async def _keep_fresh(self) -> None:
        while True:
            await asyncio.sleep(_REFRESH_SECONDS)
            self._offer(self._list_choices(), self._selected_value())
            self._previews.clear()
            self._screen.app.invalidate()
