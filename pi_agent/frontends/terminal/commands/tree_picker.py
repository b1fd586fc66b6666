"""The list behind `/tree`, in which the user can filter, label, compare, take files and choose where to go."""

import asyncio

from prompt_toolkit.formatted_text import StyleAndTextTuples
from rich.cells import cell_len, set_cell_size

from pi_agent.core.errors import AgentError
from pi_agent.core.events import Question
from pi_agent.core.text import one_line
from pi_agent.engine.interface_agent import InterfaceAgent
from pi_agent.frontends.terminal.call_rows import counted
from pi_agent.frontends.terminal.dialog import InputDialog
from pi_agent.frontends.terminal.diff_viewer import view_diff
from pi_agent.frontends.terminal.editor import text_window
from pi_agent.frontends.terminal.menu import Choice
from pi_agent.frontends.terminal.screen import Screen
from pi_agent.frontends.terminal.view import View
from pi_agent.frontends.terminal.wording import for_the_user
from pi_agent.session.checkpoints.listing import first_few
from pi_agent.session.comparing import NOW, Comparison, comparison, run_end, steps
from pi_agent.session.entries import Label
from pi_agent.session.outline import Item, files_of_branch, outline

GO = "go"
TAKE = "take"
_ACTIONS = {"c-d": "diff", "c-f": "compare", "c-t": TAKE, "c-l": "label", "c-o": "calls"}
_PREVIEW_LINES = 3
_SEARCHED_CHARACTERS = 2_000


class TreePicker:
    """Shows the list again after each action that does not leave it. It can be open during a run."""

    def __init__(self, agent: InterfaceAgent, view: View) -> None:
        self._agent = agent
        self._view = view
        self._with_calls = False

    async def choose(self, title: str) -> tuple[str, str]:
        """GO or TAKE, and the entry for it. Both are empty if the user leaves."""
        session = self._agent.session
        key = session.head
        query = ""
        message = ""
        while True:
            items = outline(session, self._agent.checkpoints, with_calls=self._with_calls)
            if not items:
                raise AgentError("This session is empty so far.")
            for item in items:
                if item.is_error:
                    item.text = for_the_user(item.text)
            shown = {item.row.id for item in items}
            start = next((entry.id for entry in reversed(session.path_to(key)) if entry.id in shown), None)
            dialog = _TreeDialog(self._view.screen, message or title, items, start, query)
            key = await self._view.dialogs.show(dialog)
            if not key:
                return "", ""
            query = dialog.query
            try:
                if dialog.action in (GO, TAKE):
                    self._agent.require_idle()
                    return dialog.action, key
                message = await self._act(dialog.action, key)
            except AgentError as error:
                message = str(error)

    async def _act(self, action: str, key: str) -> str:
        """Do what a Ctrl key asks for at the entry `key`. Returns what the user must be told, if anything."""
        session = self._agent.session
        checkpoints = self._agent.checkpoints
        if action == "calls":
            self._with_calls = not self._with_calls
            return ""
        if action == "label":
            await self._label(key)
            return ""
        if action == "compare":
            chosen = comparison(session, checkpoints, [NOW, key])._replace(title="From the files now to that point")
        else:
            end = run_end(session, session.entries[key])
            trees = steps(session, checkpoints).get(end or "")
            if not trees:
                return "That run changed no file."
            chosen = Comparison("That run", *trees)
        diff = await asyncio.to_thread(chosen.diff, session, checkpoints)
        if not diff.files:
            return f"{chosen.title}: no file changed."
        await view_diff(self._view.screen, diff, chosen.title)
        return ""

    async def _label(self, key: str) -> None:
        label = await self._view.dialogs.ask(Question("Label for that point (- removes it)"))
        if label:
            self._agent.session.append(Label(key, "" if label == "-" else one_line(label, 200)))


class _TreeDialog(InputDialog):
    """Its answer is the id of an entry, and `action` says what to do there."""

    hint = "Enter go · Ctrl: D its diff, F against now, T take, L label, O calls · Esc"

    def __init__(self, screen: Screen, title: str, items: list[Item], start: str | None, query: str) -> None:
        super().__init__(screen, title, [])
        self.action = GO
        self._items = {item.row.id: item for item in items}
        self._buffer.insert_text(query)
        self._filter(start)
        self._buffer.on_text_changed += lambda _: self._filter(None)
        for key, action in _ACTIONS.items():
            self._keys.add(key)(lambda _, action=action: self._accept(action))
        self._windows += [text_window(self._draw_rows), text_window(self._draw_preview)]

    @property
    def query(self) -> str:
        return self._buffer.text

    def _accept(self, action: str = GO) -> None:
        value = self._selected_value()
        if value:
            self.action = action
            self._finish(value)

    def _filter(self, start: str | None) -> None:
        """Keep the rows that hold every word, in their order."""
        words = self.query.lower().split()
        keys = [key for key, item in self._items.items() if not words or _holds(item, words)]
        self._choices = [Choice(key, "") for key in keys]
        self._selected = keys.index(start) if start in keys else 0

    def _draw_rows(self) -> StyleAndTextTuples:
        """The rows around the selected one."""
        if not self._choices:
            return [("dim", "  Nothing matches.")]
        rows, width = self._screen.size
        height = max(3, rows - _PREVIEW_LINES - 9)
        selected = self._selected or 0
        top = max(0, min(selected - height // 2, len(self._choices) - height))
        drawn: StyleAndTextTuples = []
        for index, choice in enumerate(self._choices[top : top + height], top):
            drawn += _draw_item(self._items[choice.value], width, is_selected=index == selected)
        return [*drawn, ("dim", f"  {selected + 1} of {len(self._choices):,}")]

    def _draw_preview(self) -> StyleAndTextTuples:
        value = self._selected_value()
        lines = self._preview_of(value) if value else []
        lines += [""] * (_PREVIEW_LINES + 1 - len(lines))  # so that the list does not jump
        width = self._screen.size.columns
        return [("dim", "\n".join(f"  │ {one_line(line, width - 5)}" for line in lines))]

    def _preview_of(self, key: str) -> list[str]:
        """A line of facts about a row, and the start of its text."""
        item = self._items[key]
        facts = [key]
        if item.row.subagents:
            facts.append(f"{counted(len(item.row.subagents), 'sub-agent')}, in /agents")
        files = files_of_branch(self._items, key)
        if files:
            facts.append(f"this branch changed {first_few(files, 6)}")
        text = item.text if item.row.role == "note" else item.row.text
        if item.is_error:
            text = for_the_user(text)
        lines = [line for line in text.split("\n", 50)[:50] if line.strip()]
        return [" · ".join(facts), *lines[:_PREVIEW_LINES]]


def _holds(item: Item, words: list[str]) -> bool:
    """Whether a row matches every word of a filter."""
    row = item.row
    text = " ".join([row.id, row.label, item.text[:_SEARCHED_CHARACTERS], item.calls, *item.files]).lower()
    return all(word in text for word in words)


def _draw_item(item: Item, width: int, *, is_selected: bool) -> StyleAndTextTuples:
    """One row: the cursor and the mark of the position, the text, and the note at the right edge."""
    note = one_line(item.note, max(2, width // 2 - 4))
    room = width - 7 - cell_len(note)
    cursor = " "
    style = ""
    if is_selected:
        cursor = "❯"
        style = "bold ansicyan"
    elif item.row.role == "user":
        style = "bold"
    position = "●" if item.row.head else " "
    return [
        ("bold ansicyan", f"{cursor} {position} "),
        (style, set_cell_size(item.line(room), max(room, 0))),
        ("dim", f"  {note}\n"),
    ]
