"""Draws the model's reply, and its thinking, as they arrive."""

from rich.console import Console
from rich.text import Text

from pi_agent.frontends.terminal.markdown import MarkdownStream


class ReplyStream:
    """Each method returns the rows that it has finished. Thinking and the answer are separate pieces of Markdown."""

    def __init__(self, console: Console) -> None:
        self._console = console
        self._markdown: MarkdownStream | None = None
        self._is_thinking = False

    @property
    def is_open(self) -> bool:
        return self._markdown is not None

    def feed(self, text: str, *, thinking: bool = False) -> list[Text]:
        rows = []
        if thinking != self._is_thinking:
            rows = self.close()
            self._is_thinking = thinking
        if not self._markdown:
            self._markdown = MarkdownStream(self._console)
        return rows + self._styled(self._markdown.feed(text))

    def close(self) -> list[Text]:
        markdown = self._markdown
        if not markdown:
            return []
        self._markdown = None
        return self._styled(markdown.close())

    def unfinished(self) -> list[Text]:
        """The rows that can still change."""
        if not self._markdown:
            return []
        return self._styled(self._markdown.unfinished())

    def leave_a_gap(self) -> None:
        """Have a blank row come before the next one, because something else was written in between."""
        if self._markdown:
            self._markdown.gap = True

    def _styled(self, rows: list[Text]) -> list[Text]:
        if self._is_thinking:
            for row in rows:
                row.stylize("dim italic")
        return rows
