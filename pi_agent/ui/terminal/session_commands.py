"""The built-in commands about sessions."""

import time
from pathlib import Path
from typing import TYPE_CHECKING

from pi_agent.core.authoring import command
from pi_agent.core.errors import AgentError, explain
from pi_agent.core.messages import Assistant, User, text_of
from pi_agent.core.text import one_line
from pi_agent.session.catalog import list_sessions
from pi_agent.session.entries import Label, Name
from pi_agent.session.session import Session
from pi_agent.session.tree import tree_rows
from pi_agent.ui.terminal.menu import Choice

if TYPE_CHECKING:
    from pi_agent.ui.terminal.chat import Chat


class SessionCommands:
    def __init__(self, chat: "Chat") -> None:
        self._chat = chat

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
        await agent.fork()
        return f"This is a copy, {agent.session.id}. The original, {agent.session.header.origin}, stays as it was."

    @command
    async def name(self, name: str) -> str:
        """Name this session."""
        session = self._chat.agent.session
        if name:
            session.append(Name(one_line(name, 200)))
        return f"This session is named {session.name}." if session.name else "Give a name: /name NAME"

    @command
    async def label(self, label: str) -> str:
        """Label this point, for /tree. With no text, remove its label."""
        session, label = self._chat.agent.session, one_line(label, 200)
        if not session.head:
            raise AgentError("There is nothing to label yet.")
        if not label and session.head not in session.labels:
            raise AgentError("Give a label: /label TEXT")
        session.append(Label(session.head, label))
        return f"Labelled this point. Come back with /tree {label}" if label else "Removed the label."

    @command
    async def session(self) -> None:
        """Show this session's id and file."""
        session = self._chat.agent.session
        facts = {"Id": session.id, "Name": session.name, "File": str(session.path or "not stored")}
        self._chat.transcript.table((name, value) for name, value in facts.items() if value)

    @command
    async def tree(self, entry: str) -> None:
        """Move to any point of the session, on any branch."""
        session = self._idle_session()
        if not (entry := entry or await self._choose_entry(session)):
            return
        target = session.find(entry)
        staying = {item.id for item in session.path_to(target.parent if isinstance(target, User) else target.id)}
        summarise: str | None = "no"
        if any(isinstance(item, Assistant) and item.id not in staying for item in session.path_to(session.head)):
            choices = [Choice("no", "No summary"), Choice("yes", "Summarise it", "The model is told what was tried.")]
            summarise = await self._chat.dialogs.pick("Summarise the branch that you leave?", choices)
        if summarise:
            await self._move(target.id, summarise=summarise == "yes")

    @command
    async def undo(self) -> None:
        """Go back to before the last prompt, with the files if you wish."""
        session = self._idle_session()
        prompts = [entry for entry in session.path_to(session.head) if isinstance(entry, User) and not entry.steer]
        if not prompts:
            raise AgentError("There is no prompt to undo.")
        await self._move(prompts[-1].id, summarise=False)

    @command
    async def compact(self, focus: str) -> str | None:
        """Replace older turns with a summary. Any text says what it should keep."""
        return None if await self._chat.agent.compact(focus) else "There is nothing to compact yet."

    @command
    async def export(self, file: str) -> str:
        """Save the session as .html or .md."""
        from pi_agent.session.export import export

        agent = self._chat.agent
        paths = agent.runtime.paths
        output = paths.cwd / Path(file or f"session-{agent.session.id}.html").expanduser()
        choices = [Choice("", "Keep it"), Choice("yes", "Replace it")]
        if output.exists() and not await self._chat.dialogs.pick(f"{paths.short(output)} exists.", choices):
            return "Nothing was exported."
        export(agent.session, output)
        return f"Exported to {paths.short(output)}"

    async def choose_session(self, reference: str = "", *, fork: bool = False) -> bool:
        agent, now = self._chat.agent, time.time()
        self._idle_session()
        if not reference:
            found = list_sessions(
                agent.runtime.paths, warn=lambda text: self._chat.transcript.note(text, "!", "yellow")
            )
            choices = [
                Choice(item.path, f"{_age(now - item.modified):>4}  {one_line(item.name or item.prompt, 50)}", note)
                for item in found
                if item.id != agent.session.id and (note := f"{item.id} {item.prompt}")
            ]
            if not choices:
                self._chat.transcript.note("This project has no other session.")
                return False
            if not (reference := await self._chat.dialogs.pick("Resume a session", choices, preview=_preview) or ""):
                return False
        await agent.resume(reference, fork=fork)
        self._redraw(f"Resumed {agent.session.name or agent.session.id}")
        return True

    def _idle_session(self) -> Session:
        """Checked before a picker opens, so that no choice is made in vain."""
        if self._chat.agent.busy:
            raise AgentError("The agent is still working. Esc interrupts it, and Alt-Enter queues this for afterwards.")
        return self._chat.agent.session

    async def _choose_entry(self, session: Session) -> str:
        rows = {row.id: row for row in tree_rows(session)}
        if not rows:
            raise AgentError("This session is empty so far.")
        choices = [
            Choice(key, f"{'●' if row.head else '·' if row.current else ' '} {row.line(120)}")
            for key, row in rows.items()
        ]
        return (
            await self._chat.dialogs.pick("Go to (● is here)", choices, session.head, lambda key: rows[key].text) or ""
        )

    async def _move(self, entry: str, *, summarise: bool) -> None:
        moved = await self._chat.agent.branch(entry, restore_files=True, summarise=summarise)
        if moved.moved:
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
    texts = [("› " * isinstance(entry, User), text) for entry in messages if (text := text_of(entry.content))]
    return "\n".join(mark + one_line(text, 200) for mark, text in texts[-6:])


def _age(seconds: float) -> str:
    units = {"y": 31_536_000, "d": 86_400, "h": 3_600, "m": 60}
    return next((f"{seconds // size:.0f}{unit}" for unit, size in units.items() if seconds >= size), "now")
