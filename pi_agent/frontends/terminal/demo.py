"""The main job without a key: a scripted model, and the real loop, skill worker, sandbox and session."""

import tempfile
from pathlib import Path

from rich.console import Console

from pi_agent.config.paths import Paths
from pi_agent.core.errors import AgentError
from pi_agent.core.events import Question
from pi_agent.engine.interface_agent import InterfaceAgent
from pi_agent.frontends.terminal.transcript import Transcript
from pi_agent.providers.scripted import ScriptedModel, Step, call

_PROMPT = "How long ago was the first Moon landing? Make yourself a tool for that."
_FILE = "skills/days.py"
_IMPORT = "from pi_agent import tool\n"
_SKILL = f'''{_IMPORT}
@tool
def days_since(day: date) -> int:
    """Count the days from a date until today."""
    return (date.today() - day).days
'''
_CONNECT = [
    ("export ANTHROPIC_API_KEY=...", "then run pi-agent"),
    ("pi-agent", "asks for a key, and stores it privately"),
    ("pi-agent --model ollama/NAME", "uses a local server"),
]


async def play_demo(console: Console, given: Path | None, *, pace: bool) -> None:
    """Play the script in a fresh folder, inside `given` if there is one. With `pace`, it is slow enough to read."""
    folder = _fresh_project(given)
    transcript = Transcript(console)
    transcript.heading("Demo, with a scripted model")
    transcript.note("The replies are a script. The loop, the skill and its error are real.")

    async def allow(question: Question) -> str:
        """Agree to everything. Only a system with no sandbox asks, and only about the demo's own skill."""
        transcript.note(f"{question.title} {question.options[0]}", "?")
        return question.options[0]

    write: Step = ["I'll write a skill that counts days.", call("write", path=_FILE, content=_SKILL)]
    model = ScriptedModel(write, _mend, _use, _answer, delay=0.04 if pace else 0)
    async with InterfaceAgent.open(
        cwd=folder,
        model=model,
        name="Demo (scripted)",
        permissions="workspace",
        max_turns=4,
        ask=allow,
        on_event=transcript.show,
    ) as agent:
        if (await agent.prompt(_PROMPT)).outcome != "finished":
            raise AgentError("The demo did not finish. `pi-agent doctor` may say why.")
    transcript.heading("To connect a real model")
    transcript.note(f"The skill is {Paths.find().short(folder / _FILE)}")
    transcript.note(f"The session is stored: pi-agent sessions show {agent.session.id}")
    transcript.table(_CONNECT)


def _fresh_project(given: Path | None) -> Path:
    """An empty folder that is a project of its own, so that the demo can touch nothing of the user's."""
    if given:
        given.mkdir(parents=True, exist_ok=True)
    if given and all(item.name == ".git" for item in given.iterdir()):
        folder = given.resolve()
    else:
        folder = Path(tempfile.mkdtemp(prefix="pi-agent-demo-", dir=given)).resolve()
    if Paths.find(folder).project != folder:
        (folder / ".git").mkdir()  # marks a project's root for us, and git passes over it while it is empty
    return folder


def _mend(result: str) -> Step:
    _expect("NameError" in result, result)
    edit = {"old_text": _IMPORT, "new_text": f"from datetime import date\n{_IMPORT}"}
    return ["It failed to load: I never imported `date`.", call("edit", path=_FILE, edits=[edit])]


def _use(result: str) -> Step:
    _expect("is live" in result, result)
    return ["The tool is live, so I can call it right away.", call("days_since", day="1969-07-20")]


def _answer(result: str) -> Step:
    _expect(result.isdecimal(), result)
    return f"Apollo 11 landed **{int(result):,} days** ago, which is {int(result) / 365.25:.1f} years."


def _expect(as_scripted: bool, result: str) -> None:
    if not as_scripted:
        raise AgentError(f"The script has no reply to this result: {result}")
