"""Slash commands in a chat: those that belong to this interface, and the way to the agent's own."""

import re
from collections.abc import Collection

from pi_agent.api.tools import CommandResult
from pi_agent.core.errors import AgentError, suggest_command
from pi_agent.core.messages import User
from pi_agent.engine.interface_agent import InterfaceAgent

OWN = {
    "stop": "Stop the work, and drop the messages that wait.",
    "new": "Start a new session.",
    "undo": "Go back to before the last prompt, with the files if you wish.",
    "session": "Hand this chat's session to the terminal.",
    "answer": "Answer a question, by its code.",
    "help": "List the commands.",
    "start": "The same as /help.",  # Telegram sends it when a chat is opened
}
_COMMAND = re.compile(r"([/!])([^\s/]+)\s*(.*)", re.DOTALL)


def parse(text: str, known: Collection[str] = ()) -> tuple[str, str]:
    """Split a command into its name and its text. Other messages give two empty strings.

    Many chat clients keep `/` to themselves, so `!` works too, before a name that is ours or `known`.
    """
    found = _COMMAND.fullmatch(text.strip())
    if not found:
        return "", ""
    mark, name, rest = found.groups()
    if name.lower() in OWN:  # a phone may begin it with a capital
        return name.lower(), rest
    if mark == "!" and name not in known:
        return "", ""
    return name, rest


async def run(agent: InterfaceAgent, name: str, text: str) -> CommandResult:
    """Run any command but /answer and /session, which need more than the agent."""
    if name == "stop":
        agent.cancel()
        await agent.wait_until_idle()
        return "Stopped."
    await agent.load_skills()
    if name in ("help", "start"):
        return _help(agent)
    if name == "new":
        await agent.new_session()
        return "This is a new session."
    if name == "undo":
        return await _undo(agent)
    try:
        return await agent.run_command(f"/{name} {text}".strip())
    except AgentError:
        if name in agent.commands:
            raise
        raise AgentError(f"There is no command /{name}. {suggest_command(name, [*OWN, *agent.commands])}") from None


def _help(agent: InterfaceAgent) -> str:
    described = {name: command.description for name, command in sorted(agent.commands.items()) if name not in OWN}
    lines = [f"/{name} - {about}" for name, about in (OWN | described).items() if name != "start"]
    return "\n".join(["Write what you want done. While I work, new text steers me.", "", *lines])


async def _undo(agent: InterfaceAgent) -> str:
    """Go back to before the last prompt. The user is asked whether the files go back too."""
    await agent.wait_until_idle()
    session = agent.session
    prompts = [entry for entry in session.path_to(session.head) if isinstance(entry, User) and not entry.steer]
    if not prompts:
        raise AgentError("There is no prompt to undo.")
    result = await agent.branch(prompts[-1].id, restore_files=True)
    if not result.moved:
        return "Nothing was undone."
    return f"The conversation is back before your last prompt.\n{result.report}"
