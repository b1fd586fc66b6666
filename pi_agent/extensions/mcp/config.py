"""Reads `mcpServers`, as other clients write it."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import msgspec

from pi_agent.config.credentials import withheld
from pi_agent.config.keys import Keys
from pi_agent.core.errors import AgentError
from pi_agent.core.files import decode_text

USER_FILE, PROJECT_FILE = "mcp.json", ".mcp.json"
_TYPES = ("", "stdio", "http", "streamable-http", "streamableHttp")

Seconds = Annotated[float, msgspec.Meta(gt=0)]


class ServerConfig(msgspec.Struct):
    """One server. Keys that only other clients know are ignored."""

    type: str = ""
    command: str = ""
    args: list[str | int] = []
    env: dict[str, str | int | float | bool] = {}
    cwd: str = ""
    url: str = ""
    headers: dict[str, str] = {}
    sandbox: bool = True
    startup_timeout_sec: Seconds = 20
    tool_timeout_sec: Seconds = 300


def listed_servers(data: bytes, file: Path) -> dict[str, Any]:
    """The entries by name, unchecked, so that a bad one costs only itself."""
    try:
        document = json.loads(decode_text(data, file))
    except (ValueError, RecursionError) as error:
        raise AgentError(f"{file} is not valid JSON: {error}") from None
    servers = document.get("mcpServers") if isinstance(document, dict) else None
    if not isinstance(servers, dict):
        raise AgentError(f'{file} must have the form {{"mcpServers": {{"NAME": {{...}}}}}}.')
    return servers


def parse_entry(raw: object) -> ServerConfig:
    try:
        entry = msgspec.convert(raw, ServerConfig)
    except msgspec.ValidationError as error:
        raise AgentError(f"{error}.") from None
    if entry.type not in _TYPES:
        raise AgentError(f'The type {entry.type!r} is not supported. Use "stdio" or "http".')
    if bool(entry.command) == bool(entry.url):
        raise AgentError('It needs either "command" or "url".')
    return entry


def expand(entry: ServerConfig, keys: Keys, passed: Sequence[str]) -> ServerConfig:
    """Fill in `${VAR}` and `${VAR:-default}`. An account's credential must match a pattern in `passed`."""
    variables = keys.without_keys(os.environ)

    def value_of(reference: re.Match[str]) -> str:
        name, default = reference[1], reference[2]
        if name in withheld(variables, passed):
            raise AgentError(f"The variable {name} is an account's credential. Allow it with --pass-env {name}.")
        if default is None and name not in variables:
            why = "is a model's key, which no server is given" if keys.get(name) else "is not set"
            raise AgentError(f"The variable {name} {why}.")
        return variables.get(name) or default or ""

    def fill(value: object) -> object:
        if isinstance(value, Mapping):
            return {key: fill(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(fill, value))
        return re.sub(r"\$\{(\w+)(?::-([^{}]*))?\}", value_of, value) if isinstance(value, str) else value

    return parse_entry(fill(msgspec.to_builtins(entry)))
