"""Signing in, which here means having a key for the model's provider. No key ever crosses the protocol."""

import os
from typing import Any

from acp import RequestError, schema

from pi_agent.config.keys import Keys
from pi_agent.config.paths import Paths
from pi_agent.config.settings import load_settings
from pi_agent.core.errors import AgentError, suggest
from pi_agent.core.provider import ProviderSource
from pi_agent.engine.interface_agent import InterfaceAgent
from pi_agent.engine.options import Options
from pi_agent.frontends.acp.errors import INVALID, NEEDS_KEY

_EXISTING_KEY = "api-key"
_ADVICE = "`pi-agent acp --login` stores a key."


def methods(*, has_terminal: bool) -> list[Any]:
    """The ways to sign in. Storing a key needs an editor that can open a terminal."""
    login = schema.TerminalAuthMethod(
        id="login", name="Store an API key", description="Paste the key of the model's provider.", args=["--login"]
    )
    existing = schema.AuthMethodAgent(
        id=_EXISTING_KEY,
        name="Use my API key",
        description="Takes the key from the environment, or the one that `pi-agent acp --login` has stored.",
    )
    return [login, existing] if has_terminal else [existing]


async def authenticate(options: Options, method_id: str) -> None:
    """Check that there is a key, without trying it. Raises RequestError."""
    if method_id != _EXISTING_KEY:
        raise RequestError(INVALID, f"There is no method {method_id!r}. {suggest(method_id, [_EXISTING_KEY])}")
    source = await provider(options)
    if _lacks_key(source):
        raise RequestError(NEEDS_KEY, f"{source.name} is not set up. {source.needs} {_ADVICE}")


async def status(options: Options) -> schema.AuthStatusResponse:
    """Say whether there is a key, and where it comes from."""
    source = await provider(options)
    variable = source.key_variable
    if not variable:  # a local server, or a cloud whose own library finds the credentials
        return schema.AuthStatusResponse(state="not_required")
    if _lacks_key(source):
        return schema.AuthStatusResponse(state="unauthenticated")
    if _is_in_environment(variable):
        origin = f"{variable} in the environment"
    elif stored_keys().get(variable):
        origin = f"The stored {variable}"
    else:
        origin = "The provider's own login"
    account = schema.AuthAccount(label=source.name, description=origin, active=True)
    return schema.AuthStatusResponse(state="authenticated", accounts=[account])


async def log_out(options: Options) -> None:
    """Remove the stored key of the model's provider, and no other."""
    variable = (await provider(options)).key_variable
    if _is_in_environment(variable):
        raise AgentError(f"{variable} is set in the environment, so nothing was changed. Unset it to sign out.")
    stored_keys().remove(variable)


def check_failure(agent: InterfaceAgent, reason: str) -> None:
    """If a run has failed for want of a good key, raise the error on which an editor offers to sign in."""
    source = agent.providers[agent.model.provider]
    if agent.key_was_rejected or (_lacks_key(source) and source.needs in reason):
        raise RequestError(NEEDS_KEY, f"{reason} {_ADVICE}")


async def provider(options: Options) -> ProviderSource:
    """The provider of the model that a new session would start with."""
    model, providers = await InterfaceAgent.find_model(**options)
    return providers[model.provider]


def stored_keys() -> Keys:
    paths = Paths.find()
    return Keys(paths, load_settings(paths))


def _lacks_key(source: ProviderSource) -> bool:
    return bool(source.key_variable and source.needs)


def _is_in_environment(variable: str) -> bool:
    return bool(os.environ.get(variable, "").strip())
