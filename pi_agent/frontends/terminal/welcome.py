"""The first lines of a run, and the way to a model for someone who has none yet."""

from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

from rich.text import Text

from pi_agent.config.keys import is_well_formed
from pi_agent.core.errors import AgentError
from pi_agent.core.events import Question
from pi_agent.core.text import printable
from pi_agent.engine.options import Options
from pi_agent.frontends.terminal.demo import play_demo
from pi_agent.frontends.terminal.menu import Choice
from pi_agent.frontends.terminal.transcript import Transcript

if TYPE_CHECKING:
    from pi_agent.frontends.terminal.chat import Chat

_LOCAL_SERVERS = {"ollama": "Ollama", "llamacpp": "llama.cpp"}


def greet(transcript: Transcript, options: Options) -> None:
    cwd = Path(options.get("cwd") or ".").resolve()
    place = Path("~") / cwd.relative_to(Path.home()) if cwd.is_relative_to(Path.home()) else cwd
    about = printable(f" {version('pi-agent-cli')} · {place}")
    transcript.write([Text.assemble(("pi-agent", "bold"), (about, "dim"))])


async def connect_a_model(chat: "Chat") -> None:
    agent = chat.agent
    while (source := agent.providers[agent.model.provider]).needs:
        options = ["Store a key"] * bool(source.key_variable) + ["Use a local server", "Play the demo", "Not now"]
        match await chat.dialogs.ask(Question(f"{agent.model.name} is not set up. {source.needs}", options)):
            case "Store a key":
                await store_key(chat)
            case "Use a local server":
                await _use_local_server(chat)
            case "Play the demo":
                await play_demo(chat.transcript.console, None, pace=True)
            case _:
                chat.transcript.note("Later, /login stores a key and /model chooses another model.")
                return


async def store_key(chat: "Chat") -> None:
    agent = chat.agent
    source = agent.providers[agent.model.provider]
    if not (variable := source.key_variable):
        raise AgentError(f"{source.name} takes no key. {source.needs}")
    if not (key := await chat.dialogs.secret(f"Paste your {variable}. It is not shown.")):
        return
    if not is_well_formed(key):
        chat.transcript.note("That is not a key: one has no spaces, and only ASCII. Nothing was stored.", "✗", "red")
        return
    is_used = await agent.store_key(variable, key)
    chat.transcript.note(f"Stored in {agent.paths.home / 'keys.toml'}, which only you can read.", "✓", "green")
    if not is_used:
        chat.transcript.note(f"{variable} is also set in the environment, and that one wins.", "!", "yellow")


async def _use_local_server(chat: "Chat") -> None:
    server = await chat.dialogs.pick("Which server?", [Choice(*item) for item in _LOCAL_SERVERS.items()])
    if server and (model := await chat.dialogs.ask(Question("Which model does it serve?"))):
        chat.agent.set_model(f"{server}/{model}")
        chat.transcript.note(f"To keep this choice: /settings model {chat.agent.model.name}", style="")
