"""Asks whether to restore or take files, and lets the user read their diffs and untick some first."""

import asyncio

from msgspec.structs import replace
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.layout import FormattedTextControl, Window

from pi_agent.frontends.terminal.dialog import Dialog
from pi_agent.frontends.terminal.dialogs import Dialogs
from pi_agent.frontends.terminal.diff_viewer import view_diff
from pi_agent.frontends.terminal.menu import Choice
from pi_agent.frontends.terminal.screen import Screen
from pi_agent.session.checkpoints.changes import Change
from pi_agent.session.checkpoints.rewind import RestoreQuestion, Rewind

REVIEW = "See the diff, and choose the files"
_AGREE = "agree"
_ONE_DIFF = "d"
_WHOLE_DIFF = "D"


async def ask_to_restore(screen: Screen, dialogs: Dialogs, question: RestoreQuestion) -> str | None:
    """Ask the question with one more option, which opens the list of files."""
    asked = replace(question, options=[*question.options, REVIEW])
    while (answer := await dialogs.ask(asked)) == REVIEW:
        asked.detail = ""  # it is in the scrollback already
        if await _review(screen, dialogs, question.rewind):
            return question.options[0]
    return answer


async def _review(screen: Screen, dialogs: Dialogs, rewind: Rewind) -> bool:
    """Let the user read the diffs and untick files. Returns whether they agree to the change of those that are left."""
    choices = rewind.choices
    ticked = {change.path for change in choices if not change.kept}
    selected = 0
    while True:
        checklist = _Checklist(screen, choices, ticked, selected)
        action = await dialogs.show(checklist)
        selected = checklist.position
        if not action:
            return False
        if action == _AGREE:
            rewind.choose(ticked)
            return True
        wanted = [choices[selected]] if action == _ONE_DIFF else [item for item in choices if item.path in ticked]
        await view_diff(screen, await asyncio.to_thread(rewind.diff, wanted), "What would change")


class _Checklist(Dialog):
    """The files, each with a box. It changes `ticked` in place, and its answer says which key ended it."""

    hint = "Space ticks · a all or none · d its diff · D all diffs · Enter applies · Esc"

    def __init__(self, screen: Screen, changes: list[Change], ticked: set[bytes], selected: int) -> None:
        super().__init__(screen, "Only the ticked files change.", [Choice(_AGREE, "") for _ in changes])
        self._changes = changes
        self._ticked = ticked
        self._selected = selected
        self._keys.add(" ")(lambda _: self._toggle())
        self._keys.add("a")(lambda _: self._toggle_all())
        self._keys.add(_ONE_DIFF)(lambda _: self._finish(_ONE_DIFF))
        self._keys.add(_WHOLE_DIFF)(lambda _: self._finish(_WHOLE_DIFF))
        menu = FormattedTextControl(self._draw_list, focusable=True, key_bindings=self._keys)
        self._windows = [Window(menu, dont_extend_height=True, always_hide_cursor=True)]

    @property
    def position(self) -> int:
        return self._selected or 0

    def _toggle(self) -> None:
        self._ticked ^= {self._changes[self.position].path}

    def _toggle_all(self) -> None:
        if self._ticked:
            self._ticked.clear()
        else:
            self._ticked.update(change.path for change in self._changes)

    def _draw_list(self) -> StyleAndTextTuples:
        return self._draw([self._choice(change) for change in self._changes])

    def _choice(self, change: Change) -> Choice:
        box = "[x]" if change.path in self._ticked else "[ ]"
        return Choice("", f"{box} {change.effect:6} {change.name}", change.kept or change.remark)
