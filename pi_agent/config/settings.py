"""Settings, and their precedence: flag, environment, project, user, default."""

import os
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, get_args

from pi_agent.config.documents import load_toml, parse_toml, validate, without_version
from pi_agent.config.paths import Paths
from pi_agent.core.errors import AgentError, suggest

VERSION = 1
PROJECT_FILE = "pi-agent.toml"

Mode = Literal["read-only", "ask", "workspace", "full"]
Effort = Literal["low", "medium", "high", "xhigh", "max"]
MODES: tuple[Mode, ...] = get_args(Mode)  # from narrowest to widest
EFFORTS: tuple[Effort, ...] = get_args(Effort)

VARIABLES = {"PI_AGENT_MODEL": "model", "PI_AGENT_EFFORT": "effort", "PI_AGENT_PERMISSIONS": "permissions"}
_CHOICES = {"effort": EFFORTS, "permissions": MODES}
_STRICT = {"extra": "forbid"}


# Plain dataclasses, so that a run with no settings file does not wait for pydantic.
@dataclass(frozen=True)
class Endpoint:
    """A model server of the user's choice. Its name is the prefix in `--model NAME/ID`."""

    __pydantic_config__ = _STRICT

    base_url: str | None = None
    api: Literal["anthropic", "responses", "chat"] | None = None
    key_env: str | None = None
    models: tuple[str, ...] = ()
    context: int | None = None
    max_output: int | None = None
    input_price: float | None = None
    output_price: float | None = None
    cache_read_price: float | None = None
    append_tools: bool | None = None

    def __post_init__(self) -> None:
        if (self.input_price is None) != (self.output_price is None):
            raise ValueError("give both input_price and output_price, or neither")
        if not all(price >= 0 for price in (self.input_price or 0, self.output_price or 0, self.cache_read_price or 0)):
            raise ValueError("a price cannot be negative")
        if any(size is not None and size < 1 for size in (self.context, self.max_output)):
            raise ValueError("context and max_output must be above zero")


@dataclass(frozen=True)
class Serve:
    """Unattended work. `max_daily_requests` counts only the requests whose price is unknown."""

    __pydantic_config__ = _STRICT

    max_daily_cost: float = 5.0
    max_daily_requests: int = 500
    heartbeat: str | None = None

    def __post_init__(self) -> None:
        if not (self.max_daily_cost > 0 and self.max_daily_requests > 0):
            raise ValueError("max_daily_cost and max_daily_requests must be above zero")


@dataclass(frozen=True)
class Settings:
    """Every setting, with its default. docs/settings.md says what each means."""

    __pydantic_config__ = _STRICT

    model: str = "claude-opus-5-5"
    effort: Effort | None = None
    max_turns: int = 200
    max_cost: float | None = None
    permissions: Mode = "workspace"
    network: bool = True
    writable: tuple[str, ...] = ()
    hidden: tuple[str, ...] = ()
    readable: tuple[str, ...] = ()
    pass_env: tuple[str, ...] = ()
    sockets: tuple[str, ...] = ()
    checkpoints: bool = True
    stall_timeout: float = 300.0
    cache_ttl: Literal["5m", "1h"] = "5m"
    session_dir: str | None = None
    notify: Literal["both", "bell", "desktop", "off"] | bool = "both"
    notify_after: float = 10.0
    editing_mode: Literal["emacs", "vi"] = "emacs"
    keys: dict[str, str | tuple[str, ...]] = field(default_factory=dict)
    endpoints: dict[str, Endpoint] = field(default_factory=dict)
    serve: Serve = Serve()
    given: frozenset[str] = frozenset()  # not a setting: the names of those that were set


def checked_mode(name: object) -> Mode:
    for mode in MODES:
        if mode == name:
            return mode
    raise AgentError(f"There is no permission mode {name!r}. {suggest(str(name), list(MODES))}")


def checked_effort(name: str | None) -> str | None:
    if name is None:
        return None
    if str(name).lower() not in EFFORTS:
        raise AgentError(f"There is no effort {name!r}. {suggest(str(name), list(EFFORTS))}")
    return name.lower()


def user_file(paths: Paths) -> Path:
    return paths.home / "config.toml"


def user_settings(data: dict[str, Any], source: object) -> Settings:
    """The defaults, with the content of the user's file in their place. Raises AgentError if that is not valid."""
    settings = _apply(Settings(), data, source)
    if settings.keys:
        from pi_agent.config.key_bindings import bindings_from

        try:
            bindings_from(settings.keys)
        except AgentError as error:
            raise AgentError(f"{source}: {error}") from None
    return settings


def load_settings(paths: Paths, project_text: str | None = None, **flags: Any) -> Settings:
    """The settings from every source. `project_text` is the project's file, given only once it is trusted."""
    settings = user_settings(load_toml(user_file(paths), VERSION), user_file(paths))
    if project_text is not None:
        settings = _apply_project(settings, project_text, paths)
    for variable, key in VARIABLES.items():
        value = os.environ.get(variable)
        if value:
            settings = _apply(settings, {key: value}, variable)
    passed = flags.get("pass_env")
    if passed:  # the flag adds to the setting
        names = [passed] if isinstance(passed, str) else passed
        passed = (*settings.pass_env, *names)
    flags["pass_env"] = passed or None
    return _with(settings, {key: value for key, value in flags.items() if value is not None}, "The options")


def _apply(settings: Settings, data: dict[str, Any], source: object) -> Settings:
    if not data:
        return settings
    data = data | {key: data[key].lower() for key in _CHOICES if isinstance(data.get(key), str)}
    checked = validate(Settings, data, source)
    return _with(settings, {key: getattr(checked, key) for key in data}, source)


def _with(settings: Settings, values: dict[str, Any], source: object) -> Settings:
    for key, value in values.items():
        if key in ("max_turns", "max_cost", "stall_timeout") and not value > 0:
            raise AgentError(f"{source}: {key} must be above zero.")
        if key == "notify_after" and not value >= 0:
            raise AgentError(f"{source}: notify_after cannot be negative.")
        if key in _CHOICES and value not in _CHOICES[key]:
            raise AgentError(f"{source}: {key} cannot be {value!r}. {suggest(value, list(_CHOICES[key]))}")
    if not all(re.fullmatch(r"[\w*]+", str(name)) for name in values.get("pass_env", ())):
        raise AgentError(f"{source}: pass_env takes the names of variables, such as GITHUB_TOKEN or AWS_*, no values.")
    return replace(replace(settings, **values), given=settings.given.union(values))


def _apply_project(user: Settings, text: str, paths: Paths) -> Settings:
    """Add the project's settings. Raises AgentError if they would give it more than the user has allowed."""
    source = paths.project / PROJECT_FILE
    data = without_version(parse_toml(text, source), VERSION, source)
    merged = _apply(user, data, source)
    sessions = (paths.project / data.get("session_dir", ".")).resolve()
    overreach = {
        "endpoints": "endpoints" in data,
        "serve": "serve" in data,
        "cache_ttl": "cache_ttl" in data,
        "writable": "writable" in data,
        "hidden": "hidden" in data,
        "readable": "readable" in data,
        "pass_env": "pass_env" in data,
        "sockets": "sockets" in data,
        **{key: key in data for key in ("notify", "notify_after", "editing_mode", "keys")},
        "permissions": MODES.index(merged.permissions) > MODES.index(user.permissions),
        "network": merged.network and not user.network,
        "max_cost": (merged.max_cost or 0) > (user.max_cost or float("inf")),
        "session_dir": not sessions.is_relative_to(paths.project),
    }
    for key, goes_too_far in overreach.items():
        if goes_too_far:
            raise AgentError(f"{source}: a project cannot set or widen {key!r}. Set it in {user_file(paths)}.")
    return merged
