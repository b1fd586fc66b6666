"""The built-in commands about sessions."""

import os
import time
from pathlib import Path
from typing import TYPE_CHECKING

from pi_agent.api.decorators import command
from pi_agent.core.errors import AgentError, explain
from pi_agent.core.messages import Assistant, User, text_of
from pi_agent.core.text import one_line
from pi_agent.frontends.terminal.menu import Choice
from pi_agent.session.branching import Branched, left_behind
from pi_agent.session.catalog import full_text, list_sessions
from pi_agent.session.session import Session
from pi_agent.session.tree import tree_rows, typed_text

if TYPE_CHECKING:
    from pi_agent.frontends.terminal.chat import Chat


class SessionCommands:
    def __init__(self, chat: "Chat") -> None:
        self._chat = chat
        self._undone: list[str | None] = []  # the ways back
        self._undone_to: tuple[str, str | None] = ("", None)  # the session and the position from which they lead

    @command
    async def new(self) -> str:
        """Start a new session."""
        await self._chat.agent.new_session()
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
        agent = self._chat.agent
        if not agent.session.stored:
            raise AgentError("Nothing of this session is stored, so there is nothing to copy.")
        await agent.fork()
        return f"This is a copy, {agent.session.id}. The original, {agent.session.header.origin}, stays as it was."

    @command
    async def session(self) -> str | None:
        """Show this session's id and file."""
        session = self._chat.agent.session
        if not session.stored:
            return "This session is stored from its first prompt." if session.path else "This session is not stored."
        facts = {"Id": session.id, "Name": session.name, "File": str(session.path)}
        self._chat.transcript.table((name, value) for name, value in facts.items() if value)
        return None

    @command
    async def tree(self, entry: str) -> None:
        """Move to any point of the session, on any branch."""
        agent = self._chat.agent
        agent.require_idle()  # before the picker, so that no choice is made in vain
        if not (entry := entry or await self._choose_entry(agent.session)):
            return
        summarise: str | None = "no"
        if any(isinstance(item, Assistant) for item in left_behind(agent.session, agent.session.find(entry))):
            choices = [Choice("no", "No summary"), Choice("yes", "Summarise it", "The model is told what was tried.")]
            summarise = await self._chat.dialogs.pick("Summarise the branch that you leave?", choices)
        if summarise:
            await agent.branch(entry, restore_files=True, summarise=summarise == "yes", on_moved=self._show_move)

    @command
    async def undo(self) -> None:
        """Go back to before the last prompt, with the files if you wish."""
        session = self._chat.agent.session
        prompts = [entry for entry in session.path_to(session.head) if isinstance(entry, User) and not entry.steer]
        if not prompts:
            raise AgentError("There is no prompt to undo.")
        earlier = self._undone if self._undone_to == (session.id, session.head) else []
        if (moved := await self._chat.agent.branch(prompts[-1].id, restore_files=True, on_moved=self._show_move)).moved:
            self._undone, self._undone_to = [*earlier, moved.way_back], (session.id, session.head)

    @command
    async def redo(self) -> None:
        """Take back an /undo."""
        agent = self._chat.agent
        if self._undone_to != (agent.session.id, agent.session.head) or not (entry := (self._undone or [None])[-1]):
            raise AgentError("No /undo led here. /tree reaches every branch.")
        if (await agent.branch(entry, restore_files=True, on_moved=self._show_move)).moved:
            self._undone, self._undone_to = self._undone[:-1], (agent.session.id, agent.session.head)

    @command
    async def export(self, file: str) -> str:
        """Save the session as .html or .md."""
        from pi_agent.session.export import export

        agent = self._chat.agent
        paths = agent.paths
        output = paths.cwd / os.path.expanduser(file or f"session-{agent.session.id}.html")
        choices = [Choice("", "Keep it"), Choice("yes", "Replace it")]
        if output.exists() and not await self._chat.dialogs.pick(f"{paths.short(output)} exists.", choices):
            return "Nothing was exported."
        export(agent.session, output)
        return f"Exported to {paths.short(output)}"

    async def choose_session(self, reference: str = "", *, fork: bool = False) -> bool:
        agent, now = self._chat.agent, time.time()
        agent.require_idle()
        if not reference:
            found = list_sessions(agent.paths, warn=lambda text: self._chat.transcript.note(text, "!", "yellow"))
            choices = [
                Choice(
                    item.path,
                    f"{_age(now - item.modified):>4}  {one_line(item.name or item.prompt, 50)}",
                    f"{item.id} {item.prompt if item.name else ''}",
                )
                for item in found
                if item.id != agent.session.id
            ]
            if not choices:
                self._chat.transcript.note("This project has no other session.")
                return False
            reference = await self._chat.dialogs.pick("Resume a session", choices, None, _preview, _searchable) or ""
            if not reference:
                return False
        await agent.resume(reference, fork=fork)
        self._redraw(f"Resumed {agent.session.name or agent.session.id}")
        return True

    async def _choose_entry(self, session: Session) -> str:
        rows = {row.id: row for row in tree_rows(session)}
        if not rows:
            raise AgentError("This session is empty so far.")
        choices = [
            Choice(key, f"{'●' if row.head else '·' if row.current else ' '} {row.line(120)}")
            for key, row in rows.items()
        ]
        chosen = await self._chat.dialogs.pick("Go to (● is here)", choices, session.head, lambda key: rows[key].text)
        return chosen or ""

    def _show_move(self, moved: Branched) -> None:
        self._redraw("The conversation continues from here")
        if moved.report:
            self._chat.transcript.note(moved.report)
        self._chat.editor.put_back(moved.text)

    def _redraw(self, title: str) -> None:
        session = self._chat.agent.session
        self._chat.transcript.heading(title)
        self._chat.transcript.replay(session.path_to(session.head))


def _preview(path: str) -> str:
    try:
        session = Session.read(Path(path))
    except (AgentError, OSError) as error:
        return explain(error)
    messages = [entry for entry in session.path_to(session.head) if isinstance(entry, User | Assistant)]
    texts = [
        ("› " * isinstance(entry, User), text)
        for entry in messages
        if (text := typed_text(entry) or text_of(entry.content))
    ]
    return "\n".join(mark + one_line(text, 200) for mark, text in texts[-6:])


def _searchable(path: str) -> str:
    try:
        return full_text(path).lower()
    except (AgentError, OSError):
        return ""


def _age(seconds: float) -> str:
    units = {"y": 31_536_000, "d": 86_400, "h": 3_600, "m": 60}
    return next((f"{seconds // size:.0f}{unit}" for unit, size in units.items() if seconds >= size), "now")
