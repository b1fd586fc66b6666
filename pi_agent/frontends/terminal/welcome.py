"""The first lines of a run, and the way to a model for someone who has none yet."""

from importlib.metadata import version
from pathlib import Path

from rich.text import Text

from pi_agent.config.keys import is_well_formed
from pi_agent.core.errors import AgentError
from pi_agent.core.events import Question
from pi_agent.core.text import printable
from pi_agent.engine.interface_agent import InterfaceAgent
from pi_agent.engine.options import Options
from pi_agent.frontends.terminal.demo import play_demo
from pi_agent.frontends.terminal.menu import Choice
from pi_agent.frontends.terminal.status import with_tilde
from pi_agent.frontends.terminal.transcript import Transcript
from pi_agent.frontends.terminal.view import View

_LOCAL_SERVERS = {"ollama": "Ollama", "llamacpp": "llama.cpp"}


def greet(transcript: Transcript, options: Options) -> None:
    place = with_tilde(Path(options.get("cwd") or ".").resolve())
    about = printable(f" {version('pi-agent-cli')} · {place}")
    transcript.write([Text.assemble(("pi-agent", "bold"), (about, "dim"))])


async def connect_a_model(agent: InterfaceAgent, view: View) -> None:
    """Offer ways to a working model, until there is one or the user puts it off."""
    while agent.providers[agent.model.provider].needs:
        source = agent.providers[agent.model.provider]
        options = ["Use a local server", "Play the demo", "Not now"]
        if source.key_variable:
            options.insert(0, "Store a key")
        match await view.dialogs.ask(Question(f"{agent.model.name} is not set up. {source.needs}", options)):
            case "Store a key":
                await store_key(agent, view)
            case "Use a local server":
                await _use_local_server(agent, view)
            case "Play the demo":
                await play_demo(view.transcript.console, None, pace=True)
            case _:
                view.transcript.note("Later, /login stores a key and /model chooses another model.")
                return


async def store_key(agent: InterfaceAgent, view: View) -> None:
    """Ask for the key of the model's provider, and store it."""
    source = agent.providers[agent.model.provider]
    variable = source.key_variable
    if not variable:
        raise AgentError(f"{source.name} takes no key. {source.needs}")
    key = await view.dialogs.secret(f"Paste your {variable}. It is not shown.")
    if not key:
        return
    if not is_well_formed(key):
        view.transcript.note("That is not a key: one has no spaces, and only ASCII. Nothing was stored.", "✗", "red")
        return
    is_used = await agent.store_key(variable, key)
    view.transcript.note(f"Stored in {agent.paths.home / 'keys.toml'}, which only you can read.", "✓", "green")
    if not is_used:
        view.transcript.note(f"{variable} is also set in the environment, and that one wins.", "!", "yellow")


async def _use_local_server(agent: InterfaceAgent, view: View) -> None:
    server = await view.dialogs.pick("Which server?", [Choice(*item) for item in _LOCAL_SERVERS.items()])
    if not server:
        return
    model = await view.dialogs.ask(Question("Which model does it serve?"))
    if model:
        agent.set_model(f"{server}/{model}")
        view.transcript.note(f"To keep this choice: /settings model {agent.model.name}", style="")
