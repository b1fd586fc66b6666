"""What a caller can choose when it opens an agent."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, TypedDict

from pi_agent.config.settings import Effort, Mode
from pi_agent.core.events import Ask, Emit
from pi_agent.core.messages import Usage
from pi_agent.core.provider import Model

if TYPE_CHECKING:
    from pydantic import BaseModel

    from pi_agent.providers.scripted import ScriptedModel

OutputSchema: TypeAlias = "type[BaseModel] | dict[str, Any] | str | Path"  # a model, a JSON Schema, or the file of one


class Meter(Protocol):
    """A limit on spending that outlives the session. It sees the requests of sub-agents, skills and summaries too."""

    def reserve(self, model: Model) -> str | None:
        """Called before each request. Returns the reason to refuse it, if there is one."""

    def record(self, usage: Usage, model: Model) -> None:
        """Called with what a request has cost."""


class Options(TypedDict, total=False):
    """The keyword arguments of `Agent.open`. Anything left out, or None, comes from the settings."""

    cwd: str | Path | None
    home: str | Path | None

    model: "str | ScriptedModel | None"
    effort: Effort | None
    max_turns: int | None
    max_cost: float | None
    timeout: float | None  # the seconds that one run may take
    permissions: Mode | None
    pass_env: Sequence[str] | None  # credentials' variables that commands may use, beside those in the settings
    plan: bool  # start in plan mode
    trust: bool  # load the project's code and settings without approval

    tools: Sequence[Callable[..., Any]]  # functions to offer as tools, which run in this process
    plugins: Sequence[object]  # objects or modules with hooks
    mcp_servers: Mapping[str, Any]  # as under `mcpServers`, beside those in the files
    only_tools: Sequence[str] | None
    skills: bool
    system_prompt: str | None
    append_system_prompt: str | None

    session: str | Path | None  # an id or a path to resume
    new_session_id: str  # for a host that must name the session before the agent is open
    fork: bool  # continue in a copy of `session`
    name: str | None
    store: bool  # False keeps the session in memory

    one_shot: bool  # the process ends with the first answer, which the model should know
    timeout_from: float  # a reading of `time.monotonic()`. With it, all runs together have `timeout` from then.
    unattended: bool  # nobody watches, so what the agent writes is not approved by its having written it
    resends_after_login: bool  # the host sends a prompt again if it failed for want of a key, so it is not kept
    meter: Meter | None
    ask: Ask | None  # without it, whatever needs the user's consent is refused
    on_event: Emit | None
