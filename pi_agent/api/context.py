"""What a tool, a command or a hook can ask of the agent.

Each method here is only a signature. Its work is the function of the same name in `engine/context_methods.py`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from types import EllipsisType
from typing import Any, Literal

from pi_agent.api.state import StateCopy
from pi_agent.core.errors import AgentError
from pi_agent.core.messages import Json, Usage
from pi_agent.core.text import TOO_DEEP, is_too_deep

When = Literal["now", "after", "next_prompt"]


@dataclass(frozen=True)
class SessionView:
    """A session as it was when `Context.session` was called.

    Attributes:
        parent: For a sub-agent, the id of the session that started it.
        context_used: The tokens that the next request would hold, out of `context_window`.
        tools: The names of the tools that the model may call.
        interactive: Whether anybody is there to answer a question.
    """

    id: str = ""
    name: str = ""
    parent: str | None = None
    model: str = ""
    effort: str | None = None
    permissions: str = "workspace"
    usage: Usage = field(default_factory=Usage)
    context_used: int = 0
    context_window: int = 0
    max_output: int = 0
    tools: list[str] = field(default_factory=list)
    interactive: bool = False
    fetch_messages: Callable[[], list[Json]] = field(default=list, repr=False)

    @cached_property
    def messages(self) -> list[Json]:
        """The messages of the current branch, as the session file has them, each with a `role` and its `text`."""
        return self.fetch_messages()


@dataclass(frozen=True)
class ModelAnswer:
    """`stop` is "end_turn" for a whole answer, "max_tokens" for one that was cut off, or "too_long" for no answer."""

    text: str
    stop: str


class Context:
    """Given to a tool or a command with a parameter of this type, and to a hook with a parameter named `context`.

    It stays usable, from any thread, for as long as its skill is live in its session. Its methods block, and raise
    AgentError when they fail. In a test, `Context(tmp_path)` has a state of its own, and shows and sends nothing.

    Attributes:
        project: The project's root.
        session_id: The session that the call belongs to. A sub-agent has its own.
    """

    def __init__(
        self,
        project: Path,
        state: Json | None = None,
        request: Callable[[str, Json], Any] | None = None,
        session_id: str = "",
    ) -> None:
        self.project = project
        self.session_id = session_id
        self._request = request
        self._test_state = {} if state is None else state
        self._state = StateCopy(lambda changed, removed: self._get("state", changed=changed, removed=removed))

    @property
    def state(self) -> Json:
        """The skill's JSON data. Changes are stored in the session, so they follow its branches."""
        return self._state.get() if self._request else self._test_state

    @state.setter
    def state(self, values: Json) -> None:
        replacement = dict(values)
        state = self.state
        state.clear()
        state.update(replacement)

    # The user

    def progress(self, text: str) -> None:
        """Show the user a line about work that is under way."""
        self._tell("progress", text=f"{text}\n")

    def show(self, text: str, key: str | None = None) -> None:
        """Show Markdown to the user, never to the model.

        With a key it is a panel, which the next call with that key replaces, and which empty text removes.
        """
        self._tell("show", text=text, key=key)

    def status(self, text: str) -> None:
        """Set this skill's part of the status line. Empty text clears it."""
        self._tell("status", text=text)

    def warn(self, text: str) -> None:
        """Show the user a warning."""
        self._tell("warn", text=text)

    def ask(
        self,
        question: str,
        options: Sequence[str] = (),
        timeout: float | None = None,
        *,
        detail: str = "",
        draft: str = "",
        refusal: str = "",
    ) -> str | None:
        """Ask the user. Returns None if they dismiss the question, if time runs out or if nobody is there.

        Args:
            options: The answers to choose from. With none, the answer is free text.
            detail: Text to show above the question.
            draft: The text that a free answer starts from.
            refusal: The option that says no, which an editor shows as such.
        """
        answer: str | None = self._tell(
            "ask", question=question, options=options, timeout=timeout, detail=detail, draft=draft, refusal=refusal
        )
        return answer

    # The model

    def send(self, text: str, when: When = "now") -> None:
        """Give the model a message, which is marked as this skill's.

        Args:
            when: "now" joins the next request, and wakes an idle session. "after" waits for the run to end, and then
                starts another. "next_prompt" waits for the user.
        """
        self._tell("send", text=text, when=when)

    def refresh_instructions(self) -> None:
        """Have this skill's `system_prompt` hook asked again before the next request."""
        self._tell("refresh_instructions")

    def call_tool(self, name: str, /, **arguments: Any) -> str:
        """Call another tool, through the same guards as the model, and return its text.

        An error result raises AgentError, or its subclass Refused if the call did not run.
        """
        return str(self._get("call_tool", name=name, arguments=arguments))

    def run_agent(
        self,
        task: str,
        *,
        tools: Sequence[str] | None = None,
        instructions: str = "",
        model: str | None = None,
        effort: str | None = None,
        fork: bool = False,
        isolated: bool = False,
    ) -> str:
        """Hand a task to a sub-agent, under the same permissions and budget, and return its answer.

        Args:
            fork: Start from the conversation so far, and not from nothing. This conversation stays as it is.
            isolated: Work in a copy of the project, which stays as it is. The answer ends with the diff.
        """
        choices = {"model": model, "effort": effort, "fork": fork, "isolated": isolated}
        return str(self._get("run_agent", task=task, tools=tools, instructions=instructions, **choices))

    def ask_model(self, text: str, instructions: str = "") -> ModelAnswer:
        """Get one reply from the session's model, which sees only these two texts, and has no tools."""
        return ModelAnswer(**self._get("ask_model", text=text, instructions=instructions))

    # The session

    def session(self) -> SessionView:
        """A read-only view of the session."""
        if not self._request:
            return SessionView()
        facts = self._get("session")
        facts["usage"] = Usage(**facts["usage"])
        return SessionView(**facts, fetch_messages=lambda: self._get("messages"))

    def tools(self) -> list[Json]:
        """The tools that may be called, each with its `name`, `description`, `schema` and `read_only`."""
        return self._tell("tools") or []

    def skills(self) -> list[Json]:
        """The skills as `pi-agent skills list --json` has them, each also with its recent `failures`."""
        return self._tell("skills") or []

    def configure(
        self,
        *,
        model: str | EllipsisType = ...,
        effort: str | EllipsisType | None = ...,
        tools: Sequence[str] | EllipsisType | None = ...,
        permissions: str | EllipsisType | None = ...,
    ) -> None:
        """Change the session's set-up, from the next request. What is left out stays as it is.

        `tools` and `permissions` can narrow what the user allowed, and never widen it. None lifts this skill's limit.
        """
        given = {"model": model, "effort": effort, "tools": tools, "permissions": permissions}
        self._tell("configure", **{name: value for name, value in given.items() if value is not ...})

    def stop(self, reason: str) -> None:
        """End the run before its next request, as a failure with this reason."""
        self._tell("stop", reason=reason)

    def compact(self, focus: str = "") -> None:
        """Replace older turns with a summary, when the session is next idle."""
        self._tell("compact", focus=focus)

    def new_session(self, text: str = "") -> None:
        """Start a new session when this one is next idle. Any text is sent to the model there."""
        self._tell("new_session", text=text)

    def _tell(self, method: str, /, **parameters: Any) -> Any:
        """Make a request that a test can do without."""
        return self._get(method, **parameters) if self._request else None

    def _get(self, method: str, /, **parameters: Any) -> Any:
        """Make a request whose answer is needed."""
        if not self._request:
            raise RuntimeError(f"Context.{method} needs a running agent.")
        if any(map(is_too_deep, parameters.values())):
            raise AgentError(f"What was passed to context.{method} is {TOO_DEEP}.")
        return self._request(method, parameters)


def end_call(context: Context) -> None:
    """Store the state that a call has changed, once it has succeeded. This is for the agent, not for skills."""
    context._state.end_call()
