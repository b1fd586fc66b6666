"""The commands that need no file of their own, such as `/help`, `/cost` and `/quit`."""

import asyncio
from collections import Counter
from pathlib import Path
from typing import cast

from pi_agent.api.decorators import command
from pi_agent.config.settings import Mode
from pi_agent.core.errors import AgentError
from pi_agent.core.messages import Assistant, Text, ToolCall, ToolResult, User, text_of
from pi_agent.core.text import one_line, printable
from pi_agent.engine.interface_agent import InterfaceAgent
from pi_agent.frontends.terminal import clipboard
from pi_agent.frontends.terminal.call_rows import subject_of
from pi_agent.frontends.terminal.commands.group import CommandGroup
from pi_agent.frontends.terminal.menu import Choice
from pi_agent.frontends.terminal.status import dollars
from pi_agent.frontends.terminal.welcome import store_key
from pi_agent.session.history import estimate_tokens

_MODES = {
    "read-only": "Nothing can be changed.",
    "ask": "Every change and command needs your approval.",
    "workspace": "Changes stay inside the project, temporary folders and caches.",
    "full": "No sandbox, and no questions.",
}


class GeneralCommands(CommandGroup):
    """Most show something of the agent or the conversation."""

    @command
    async def help(self) -> None:
        """List the commands and the keys."""
        commands = sorted(self._agent.commands.items())
        rows = [(f"/{name}", one_line(item.description, 120)) for name, item in commands]
        self._view.transcript.table([*rows, ("", ""), *self._view.editor.keymap.help_rows()])

    @command
    async def permissions(self, mode: str) -> str | None:
        """Choose what tools may do."""
        agent = self._agent
        if not mode:
            choices = [Choice(name, name, meaning) for name, meaning in _MODES.items()]
            mode = await self._view.dialogs.pick("Permissions", choices, agent.permissions) or ""
        if not mode:
            return None
        await agent.set_permissions(cast(Mode, mode))
        if agent.narrowed_by:
            return f"Permissions: {mode}, but {agent.permissions} for as long as {agent.narrowed_by[0]} asks for that."
        return f"Permissions: {mode}. {_MODES[mode]}"

    @command
    async def login(self) -> None:
        """Store a key for the model's provider."""
        await store_key(self._agent, self._view)

    @command
    async def context(self) -> str:
        """Show what fills the context window."""
        agent = self._agent
        sizes = _estimated_sizes(agent)
        total = sizes.total()
        if not total:
            return f"Nothing has been sent yet. The window holds {agent.model.context:,} tokens."
        tokens = agent.history.tokens
        rows = []
        for source, size in sizes.most_common():
            share = size / total
            rows.append((source, f"{share * tokens:,.0f}", f"{share:.0%}"))
        self._view.transcript.table(rows, numbers=True)
        return f"About {tokens:,} of {agent.model.context:,} tokens. The shares are estimates."

    @command
    async def cost(self) -> None:
        """Show this session's tokens and cost."""
        usage = self._agent.session.usage
        tokens = {
            "Input": usage.input,
            "Cache reads": usage.cache_read,
            "Cache writes": usage.cache_write,
            "Output": usage.output,
        }
        rows = [(name, f"{count:,}") for name, count in tokens.items()]
        self._view.transcript.table([*rows, ("Cost", dollars(usage))], numbers=True)

    @command
    async def copy(self) -> str:
        """Copy the last answer."""
        session = self._agent.session
        replies = [text_of(entry.content) for entry in session.path_to(session.head) if isinstance(entry, Assistant)]
        last = next((reply for reply in reversed(replies) if reply), "")
        text = printable(last)
        if not text:
            raise AgentError("There is no answer to copy yet.")
        if await asyncio.to_thread(clipboard.copy_with_a_program, text):
            return "Copied the last answer."
        self._view.screen.write(clipboard.copy_sequence(text))
        return "Asked the terminal to copy the last answer."

    @command
    async def show(self, which: str) -> None:
        """Show a tool's result in full."""
        transcript = self._view.transcript
        session = self._agent.session
        if which == "last" and transcript.folded:
            transcript.whole_result(*transcript.folded.pop())
            return
        path = session.path_to(session.head)
        calls = {call.id: call for entry in path if isinstance(entry, Assistant) for call in entry.calls}
        pairs = {
            entry.id: (calls.get(entry.call_id) or ToolCall("", entry.name, {}), entry)
            for entry in reversed(path)
            if isinstance(entry, ToolResult)
        }
        if not pairs:
            raise AgentError("No tool has run yet.")
        choices = [Choice(key, call.name, one_line(subject_of(call), 200)) for key, (call, _) in pairs.items()]
        chosen = await self._view.dialogs.pick("Result", choices, preview=lambda key: text_of(pairs[key][1].content))
        if chosen:
            transcript.whole_result(*pairs[chosen])

    @command
    async def thinking(self) -> str:
        """Hide or show the model's thinking."""
        transcript = self._view.transcript
        transcript.show_thinking = not transcript.show_thinking
        if transcript.show_thinking:
            return "Thinking is shown."
        return "Thinking is hidden."

    @command
    async def quit(self) -> None:
        """Leave."""
        self._view.editor.actions.put_nowait(("quit", ""))

    @command
    async def exit(self) -> None:
        """The same as /quit."""
        await self.quit()


def _estimated_sizes(agent: InterfaceAgent) -> Counter[str]:
    """The tokens of the next request, by where they come from."""
    sizes = Counter[str]()
    history = agent.history
    tools = agent.tools
    for source, text in history.sections.items():
        sizes[f"Instructions: {agent.paths.short(Path(source))}"] += estimate_tokens(Text(text))
    for name, spec in history.tools.items():
        owner = tools[name].owner if name in tools else "other"
        sizes[f"Tools: {owner}"] += estimate_tokens(spec)
    for entry in history.visible:
        sizes[_source_of(entry)] += estimate_tokens(entry)
    return sizes


def _source_of(entry: object) -> str:
    if isinstance(entry, ToolResult):
        return f"Results: {entry.name}"
    if isinstance(entry, User) and entry.sender:
        return f"Messages from {entry.sender}"
    if isinstance(entry, User):
        return "Your messages"
    if isinstance(entry, Assistant):
        return "Replies"
    return "Notes and summaries"
