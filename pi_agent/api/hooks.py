"""Every hook, declared once: its signature, how the answers of several plugins combine, and what a failure does.

The dispatcher, the workers and the error messages all follow from these declarations. To add a hook, declare it here
and call it in the engine.

An implementation may leave out parameters, and None changes nothing. All but the `register_` hooks may be `async def`.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

import msgspec
import pluggy

from pi_agent.api.channels import Received
from pi_agent.api.context import Context
from pi_agent.core.errors import AgentError
from pi_agent.core.text import one_line

F = TypeVar("F", bound=Callable[..., Any])

_hookspec = pluggy.HookspecMarker("pi_agent")


@dataclass(frozen=True)
class HookSpec:
    """A hook's declaration.

    Attributes:
        combine: How the answers of several plugins are combined.
            register: The hook is asked once, as the plugin loads.
            channel: `pi-agent serve` asks one channel, outside any session, and so with no context.
            observe: There are no answers.
            collect: Every answer counts.
            first: The first answer counts, and later plugins are not asked.
            chain: Each answer replaces the argument that `replaces` names, for the next plugin and for the agent.
            veto: A string blocks. Anything else is chained, and the plugins before it then judge the new value.
        on_failure: What an exception does. "warn" tells the user and goes on. "next" does so too, unless no plugin is
            left to ask. Any other text is the error that stops the action, with `{owner}` and `{error}` filled in.
        slow: It may take a while, so in the agent's process it runs in a thread.
        seconds: How long a skill's implementation may take, not counting waits on its context.
        opt_in: A parameter. While it is true, only the implementations that take it are called.
    """

    function: Callable[..., Any]
    combine: Literal["register", "channel", "observe", "collect", "first", "chain", "veto"]
    on_failure: str = "warn"
    replaces: str = ""
    slow: bool = False
    seconds: float = 10
    opt_in: str = ""

    def usable(self, answer: Any) -> Any:
        """Check an implementation's answer. Returns None if it gave none, and raises AgentError for a wrong one."""
        if answer is None or answer is False:
            return None
        if not answer and self.combine != "chain":  # in a chain, an empty text or list is an answer
            return None
        try:
            return msgspec.convert(answer, self.function.__annotations__["return"])
        except msgspec.ValidationError:
            problem = f"It returned {one_line(repr(answer))}, which this hook cannot use."
            raise AgentError(f"{problem} Write it as:\n{self.form}") from None

    @property
    def binary(self) -> set[str]:
        """The parameters that are bytes, which reach a worker as base64."""
        return {name for name, kind in self.function.__annotations__.items() if kind is bytes}

    @property
    def form(self) -> str:
        """How to write this hook, for a message to someone who got it wrong."""
        signature = str(inspect.signature(self.function))
        for noise in ("self, ", "self", "typing.", "pi_agent.api.context.", "pi_agent.api.channels."):
            signature = signature.replace(noise, "")
        purpose = (inspect.getdoc(self.function) or "").partition("\n")[0]
        return f'@hookimpl\ndef {self.function.__name__}{signature}:\n    """{purpose}"""'


SPECS: dict[str, HookSpec] = {}


def hook(combine: Any, **rules: Any) -> Callable[[F], F]:
    """Declare a hook, to pluggy and to the dispatcher. The arguments are those of `HookSpec`."""

    def declare(function: F) -> F:
        SPECS[function.__name__] = HookSpec(function, combine, **rules)
        return _hookspec(function)

    return declare


class Hooks:
    """The hooks that a plugin may implement. The first line of each docstring is also shown in error messages."""

    @hook("register")
    def register_tools(self) -> list[Any] | None:
        """Return functions to offer as tools. `@tool` is shorthand for this."""

    @hook("register")
    def register_commands(self) -> list[Any] | None:
        """Return functions to offer as slash commands. `@command` is shorthand for this."""

    @hook("register")
    def register_providers(self) -> list[Any] | None:
        """Return `ProviderSource` objects. Only installed plugins can, because skills never see a key."""

    @hook("observe", slow=True)
    def on_start(self, context: Context) -> None:
        """The skill has gone live in a session, or its worker has restarted. Return nothing."""

    @hook("observe", slow=True, seconds=60)
    def on_end(self, context: Context) -> None:
        """The session is closing. Return nothing."""

    @hook("observe", slow=True)
    def on_move(self, context: Context) -> None:
        """The user has moved to another branch, so `context.state` may differ. Return nothing."""

    @hook("observe", opt_in="subagent")
    def on_event(self, event: dict[str, Any], subagent: bool, context: Context) -> None:
        """Observe an event. Return nothing: use `context.send` to tell the model, or `context.show` for the user.

        The event has the form that `--mode json` prints. Deltas, progress and what skills show are left out.
        It hears of sub-agents' steps too. Take `subagent` to hear also of their `started` and `done`.
        """

    @hook("collect")
    def system_prompt(
        self, project: str, current: str, sections: dict[str, str], context: Context
    ) -> str | dict[str, str] | None:
        """Return text for the system prompt, or several texts by the name of their source.

        It is asked for at each prompt, and a change is appended to the conversation. `project` is the project's root,
        `current` is this plugin's text so far, and `sections` holds every text so far, by source.
        """

    @hook("chain", replaces="tools")
    def choose_tools(self, tools: list[str], current: list[str], context: Context) -> list[str] | None:
        """Return the names of the tools to offer in the next request, in place of `tools`.

        `current` is what the last request offered. A tool that is left out can still be called.
        """

    @hook("chain", replaces="text", on_failure="The prompt was not sent, as transform_input of {owner} failed: {error}")
    def transform_input(self, text: str, context: Context) -> str | None:
        """Return text to send in place of what the user typed."""

    @hook(
        "veto",
        replaces="arguments",
        on_failure="Blocked by {owner}: its guard failed, so the call cannot be judged.\n{error}\n"
        "If it is this project's skill, you can still read and edit its files. Otherwise the user must mend it.",
    )
    def before_tool_call(
        self, name: str, arguments: dict[str, Any], nested: bool, context: Context
    ) -> str | dict[str, Any] | None:
        """Return a string that says why the call is blocked, a dict of all its new arguments, or None to allow it.

        `arguments` are validated, with defaults filled in. `nested` is true unless a model made the call itself.
        """

    @hook(
        "chain",
        replaces="result",
        opt_in="refused",
        on_failure="The call ran, but its result is withheld, as after_tool_call of {owner} failed:\n{error}",
    )
    def after_tool_call(
        self,
        name: str,
        arguments: dict[str, Any],
        result: str,
        is_error: bool,
        nested: bool,
        refused: bool,
        context: Context,
    ) -> str | None:
        """Return text to replace the result's.

        Take `refused` to hear also of calls that did not run.
        """

    @hook("first", opt_in="subagent", slow=True, seconds=1800)
    def before_finish(self, text: str, subagent: bool, context: Context) -> str | None:
        """Return a string that tells the model what is still to do, or None to accept `text` as its answer.

        Take `subagent` to judge the answers of sub-agents too.
        """

    @hook("first", on_failure="next", slow=True, seconds=600)
    def before_compact(self, transcript: str, focus: str, context: Context) -> str | None:
        """Return the summary that replaces `transcript`, or None to leave that to the model."""

    @hook("channel", seconds=120)
    def channel_receive(self, cursor: str, tokens: dict[str, str]) -> Received | None:
        """Wait up to a minute for chat messages, and return them. This hook makes a skill a channel.

        `cursor` is the one that was last returned, also before a restart. All that came with it is stored, so the
        service may now be told to forget it. `tokens` holds the bot tokens that the skill's header declares.
        """

    @hook("channel", seconds=60)
    def channel_send(
        self, chat: str, text: str, id: str, buttons: dict[str, str], tokens: dict[str, str]
    ) -> float | str | None:
        """Send plain text. Return None if it was sent, the seconds to wait first, or why it can never be sent.

        After a wait or an exception it is tried again, with the same `id`. `buttons` maps labels to the text that a
        press should arrive as. They may be left out, since `text` also says what to type.
        """

    @hook("channel", seconds=300)
    def channel_send_file(
        self, chat: str, name: str, data: bytes, id: str, tokens: dict[str, str]
    ) -> float | str | None:
        """Send a file, and return what `channel_send` would."""

    @hook("channel", seconds=300)
    def channel_fetch(self, file: str, tokens: dict[str, str]) -> bytes | None:
        """Return the content of the `ChatFile` with this id. Only a paired sender's files are asked for."""

    @hook("channel")
    def channel_limit(self) -> int | None:
        """Return the most bytes of UTF-8 that one message may hold, if that is not 4,000. Longer text is split."""
