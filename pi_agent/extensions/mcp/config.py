"""Reads `mcpServers`, as other clients write it."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from pi_agent.config.credentials import withheld
from pi_agent.config.keys import Keys
from pi_agent.core.errors import AgentError
from pi_agent.core.files import decode_text

_HEADER_TEXT = re.compile(r"[\t -~]*")
_MAX_JSON5 = 100_000  # characters, as that parser is slow
_TYPES = ("", "stdio", "http", "streamable-http", "streamableHttp")
_VARIABLE = re.compile(r"\$\{(\w+)(?::-([^{}]*))?\}")  # ${NAME} or ${NAME:-default}

Seconds = Annotated[float, msgspec.Meta(gt=0)]


class OAuthConfig(msgspec.Struct):
    """How to sign in. Most servers need none of this."""

    client_id: str = ""
    client_secret: str = ""
    scopes: list[str] | str | None = None
    redirect_uri: str = ""
    issuer: str = ""
    client_metadata_url: str = ""
    grant: Literal["authorization_code", "client_credentials"] = "authorization_code"


class ServerConfig(msgspec.Struct):
    """One server. Keys that only other clients know are ignored."""

    type: str = ""
    command: str = ""
    args: list[str | int] = []
    env: dict[str, str | int | float | bool] = {}
    cwd: str = ""
    url: str = ""
    headers: dict[str, str] = {}
    oauth: OAuthConfig = msgspec.field(default_factory=OAuthConfig)
    sandbox: bool = True
    startup_timeout_sec: Seconds = 20
    tool_timeout_sec: Seconds = 300

    @property
    def uses_oauth(self) -> bool:
        """Whether it is an HTTP server whose entry holds no credentials of its own."""
        has_password = re.match(r"https?://[^/?#]*@", self.url)
        has_header = "authorization" in map(str.lower, self.headers)
        return bool(self.url) and not has_password and not has_header


def listed_servers(data: bytes, file: Path) -> dict[str, Any]:
    """The entries of a file, by name. They are not checked yet, so that a bad one does not stop the others."""
    try:
        document = _parse_json(decode_text(data, file))
    except (ValueError, RecursionError) as error:
        raise AgentError(f"{file} is not valid JSON: {error}") from None
    servers = document.get("mcpServers") if isinstance(document, dict) else None
    if not isinstance(servers, dict):
        raise AgentError(f'{file} must have the form {{"mcpServers": {{"NAME": {{...}}}}}}.')
    return servers


def _parse_json(text: str) -> Any:
    """Parse JSON that may have comments and trailing commas, as editors allow in this file."""
    try:
        return json.loads(text)
    except ValueError:
        if len(text) > _MAX_JSON5:
            raise
    import json5

    return json5.loads(text)


def parse_entry(raw: object) -> ServerConfig:
    """Check one server's entry. Raises AgentError."""
    if isinstance(raw, dict) and not isinstance(raw.get("oauth", {}), dict):  # other clients allow true or false
        raw = {**raw, "oauth": {}}
    try:
        entry = msgspec.convert(raw, ServerConfig)
    except msgspec.ValidationError as error:
        raise AgentError(f"{error}.") from None
    if entry.type not in _TYPES:
        raise AgentError(f'The type {entry.type!r} is not supported. Use "stdio" or "http".')
    if bool(entry.command) == bool(entry.url):
        raise AgentError('It needs either "command" or "url".')
    if entry.url and not re.match(r"https?://[^/]", entry.url) and "${" not in entry.url:
        raise AgentError('Its "url" must begin with https:// or http://, and then a host.')
    for name, value in entry.headers.items():
        if not (_HEADER_TEXT.fullmatch(name) and _HEADER_TEXT.fullmatch(value)):
            raise AgentError(f"Its header {name!r} holds a line break or a character that is not ASCII.")
    oauth = entry.oauth
    if oauth.grant == "client_credentials" and not (oauth.client_id and oauth.client_secret and oauth.issuer):
        raise AgentError('The grant "client_credentials" needs "client_id", "client_secret" and "issuer".')
    return entry


def expand(entry: ServerConfig, keys: Keys, passed: Sequence[str]) -> ServerConfig:
    """Fill in `${VAR}` and `${VAR:-default}`. An account's credential must match a pattern in `passed`."""
    variables = keys.without_keys(os.environ)

    def value_of(reference: re.Match[str]) -> str:
        name = reference[1]
        default = reference[2]
        if name in withheld(variables, passed):
            raise AgentError(f"The variable {name} is an account's credential. Allow it with --pass-env {name}.")
        if default is None and name not in variables:
            if keys.get(name):
                raise AgentError(f"The variable {name} is a model's key, which no server is given.")
            raise AgentError(f"The variable {name} is not set.")
        return variables.get(name) or default or ""

    def fill(value: object) -> object:
        if isinstance(value, Mapping):
            return {key: fill(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(fill, value))
        if isinstance(value, str):
            return _VARIABLE.sub(value_of, value)
        return value

    return parse_entry(fill(msgspec.to_builtins(entry)))
