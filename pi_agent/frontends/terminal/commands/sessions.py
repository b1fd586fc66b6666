"""The built-in commands about sessions."""

import os
import time
from collections.abc import Callable
from pathlib import Path

from pi_agent.api.decorators import command
from pi_agent.core.errors import AgentError, explain
from pi_agent.core.events import ChangedFile
from pi_agent.core.messages import Assistant, text_of
from pi_agent.core.text import one_line, words_of
from pi_agent.engine.interface_agent import InterfaceAgent
from pi_agent.frontends.terminal.commands.group import CommandGroup
from pi_agent.frontends.terminal.commands.tree_picker import GO, TAKE, TreePicker
from pi_agent.frontends.terminal.diff_viewer import view_diff
from pi_agent.frontends.terminal.menu import Choice
from pi_agent.frontends.terminal.view import View
from pi_agent.frontends.terminal.wording import with_slash_commands
from pi_agent.session.branching import Branched, left_behind
from pi_agent.session.catalog import Summary, list_sessions
from pi_agent.session.comparing import is_prompt
from pi_agent.session.search import full_text
from pi_agent.session.session import Session
from pi_agent.session.taking import is_take
from pi_agent.session.tree import typed_text

_PREVIEWED_MESSAGES = 6
_UNITS_OF_AGE = {"y": 31_536_000, "d": 86_400, "h": 3_600, "m": 60}


class SessionCommands(CommandGroup):
    """They start and resume sessions, and move about in this one."""

    def __init__(self, view: View, get_agent: Callable[[], InterfaceAgent]) -> None:
        super().__init__(view, get_agent)
        self._undone: list[str | None] = []  # for each /undo, the entry that /redo goes back to
        self._undone_to: tuple[str, str | None] = ("", None)  # the session and the entry that the last /undo led to

    @command
    async def new(self) -> str:
        """Start a new session."""
        await self._agent.new_session()
        return "This is a new session."

    @command
    async def clear(self) -> str:
        """The same as /new."""
        return await self.new()

    @command
    async def resume(self, reference: str) -> None:
        """Continue another session."""
        await self.choose_session(reference)

    @command
    async def fork(self) -> str:
        """Continue in a copy of this session."""
        agent = self._agent
        if not agent.session.stored:
            raise AgentError("Nothing of this session is stored, so there is nothing to copy.")
        await agent.fork()
        copy = agent.session
        return f"This is a copy, {copy.id}, named {copy.name}. The original, {copy.header.origin}, stays as it was."

    @command
    async def session(self) -> str | None:
        """Show this session's id and file."""
        session = self._agent.session
        if not session.path:
            return "This session is not stored."
        if not session.stored:
            return "This session is stored from its first prompt."
        facts = {"Id": session.id, "Name": session.name, "File": str(session.path)}
        self._view.transcript.table((name, value) for name, value in facts.items() if value)
        return None

    @command
    async def tree(self, entry: str) -> str | None:
        """See every branch, and move to any point."""
        action = GO
        if not entry:
            action, entry = await TreePicker(self._agent, self._view).choose("Go to (● is here). Type to filter.")
        if action == TAKE:
            return (await self._agent.take(entry)).report
        if action == GO:
            await self._go_to(entry)
        return None

    @command
    async def diff(self, what: str) -> str | None:
        """Show what the last run changed. Or give `session`, or FROM [TO]; and --stat for only the counts."""
        title, diff, is_stat = await self._agent.requested_diff(what)
        if not diff.files:
            advice = "" if what else " /diff session goes further back."
            return f"{title}: no file changed.{advice}"
        if is_stat:
            return diff.stat()
        await view_diff(self._view.screen, diff, title)
        return f"{title}: {ChangedFile.total(diff.changes)}"

    @command
    async def take(self, what: str) -> str | None:
        """Bring files from another point of the session: [ENTRY [PATH...]]"""
        agent = self._agent
        agent.require_idle()
        words = words_of(what)
        if not words:
            _, entry = await TreePicker(self._agent, self._view).choose("Take files from (● is here). Type to filter.")
            if not entry:
                return None
            words = [entry]
        took = await agent.take(*words)
        return took.report

    @command
    async def undo(self) -> None:
        """Go back to before the last prompt or /take, with the files if you wish."""
        session = self._agent.session
        steps = [entry for entry in session.path_to(session.head) if is_prompt(entry) or is_take(entry)]
        if not steps:
            raise AgentError("There is no prompt to undo.")
        last = steps[-1]
        target = last.id  # moving to a prompt leads to just before it
        if is_take(last) and last.parent:
            target = last.parent
        earlier = self._redoable()
        moved = await self._go_back(target)
        if moved.moved:
            self._undone = [*earlier, moved.way_back]
            self._undone_to = self._position

    @command
    async def redo(self) -> None:
        """Take back an /undo."""
        entries = self._redoable()
        if not entries or not entries[-1]:
            raise AgentError("No /undo led here. /tree reaches every branch.")
        moved = await self._go_back(entries[-1])
        if moved.moved:
            self._undone.pop()
            self._undone_to = self._position

    @command
    async def export(self, file: str) -> str:
        """Save the session as .html or .md."""
        from pi_agent.session.export import export

        agent = self._agent
        paths = agent.paths
        output = paths.cwd / os.path.expanduser(file or f"session-{agent.session.id}.html")
        choices = [Choice("", "Keep it"), Choice("yes", "Replace it")]
        if output.exists() and not await self._view.dialogs.pick(f"{paths.short(output)} exists.", choices):
            return "Nothing was exported."
        export(agent.session, output, agent.checkpoints, agent.secrets)
        return f"Exported to {paths.short(output)}"

    async def choose_session(self, reference: str = "", *, fork: bool = False) -> bool:
        """Resume a session, or one that the user picks, or with `fork` a copy. Returns whether one was resumed."""
        agent = self._agent
        agent.require_idle()
        reference = reference or await self._pick_session()
        if not reference:
            return False
        await agent.resume(reference, fork=fork)
        self._redraw(f"Resumed {agent.session.name or agent.session.id}")
        return True

    async def _pick_session(self) -> str:
        """The file of another session of this project, or nothing."""
        found = list_sessions(self._agent.paths, warn=self._view.transcript.warn)
        choices = [_choice_for(item) for item in found if item.id != self._agent.session.id]
        if not choices:
            self._view.transcript.note("This project has no other session.")
            return ""
        return await self._view.dialogs.pick("Resume a session", choices, None, _preview, _searchable) or ""

    async def _go_to(self, entry: str) -> None:
        """Move to an entry, and offer to summarise the replies that this leaves behind."""
        agent = self._agent
        agent.require_idle()
        summarise: str | None = "no"
        if any(isinstance(item, Assistant) for item in left_behind(agent.session, agent.session.find(entry))):
            choices = [Choice("no", "No summary"), Choice("yes", "Summarise it", "The model is told what was tried.")]
            summarise = await self._view.dialogs.pick("Summarise the branch that you leave?", choices)
        if summarise:
            await agent.branch(entry, restore_files=True, summarise=summarise == "yes", on_moved=self._show_move)

    async def _go_back(self, entry: str) -> Branched:
        return await self._agent.branch(entry, restore_files=True, on_moved=self._show_move)

    def _redoable(self) -> list[str | None]:
        """The entries that /redo can go back to. There are none once the conversation has moved on."""
        if self._undone_to != self._position:
            return []
        return self._undone

    @property
    def _position(self) -> tuple[str, str | None]:
        session = self._agent.session
        return session.id, session.head

    def _show_move(self, moved: Branched) -> None:
        self._redraw("The conversation continues from here")
        if moved.report:
            self._view.transcript.note(with_slash_commands(moved.report))
        self._view.editor.put_back(moved.text)

    def _redraw(self, title: str) -> None:
        """Show the end of the conversation that the user has come to."""
        session = self._agent.session
        self._view.transcript.heading(title)
        self._view.transcript.replay(session)


def _choice_for(session: Summary) -> Choice:
    label = f"{_age(time.time() - session.modified):>4}  {one_line(session.name or session.prompt, 50)}"
    note = session.id
    if session.name:
        note += f" {session.prompt}"
    return Choice(session.path, label, note)


def _preview(path: str) -> str:
    """The last prompts and answers of a stored session."""
    try:
        session = Session.read(Path(path))
    except (AgentError, OSError) as error:
        return explain(error)
    lines = []
    for entry in session.path_to(session.head):
        if typed_text(entry):
            lines.append(f"› {one_line(typed_text(entry), 200)}")
        elif isinstance(entry, Assistant) and text_of(entry.content):
            lines.append(one_line(text_of(entry.content), 200))
    return "\n".join(lines[-_PREVIEWED_MESSAGES:])


def _searchable(path: str) -> str:
    try:
        return full_text(Session.read(Path(path), salvage=True)).lower()
    except (AgentError, OSError):
        return ""


def _age(seconds: float) -> str:
    """Such as "3d"."""
    for unit, size in _UNITS_OF_AGE.items():
        if seconds >= size:
            return f"{seconds // size:.0f}{unit}"
    return "now"
