"""The public API. Names load on first use, so that a skill's `from pi_agent import tool` stays cheap."""

# Nothing is imported here, since the command has not yet taken PYTHONPATH off its path.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from pi_agent.api.channels import ChatFile as ChatFile
    from pi_agent.api.channels import ChatMessage as ChatMessage
    from pi_agent.api.channels import Received as Received
    from pi_agent.api.context import Context as Context
    from pi_agent.api.decorators import Draft as Draft
    from pi_agent.api.decorators import Prompt as Prompt
    from pi_agent.api.decorators import command as command
    from pi_agent.api.decorators import hookimpl as hookimpl
    from pi_agent.api.decorators import tool as tool
    from pi_agent.api.network import connect_public as connect_public
    from pi_agent.core import events as events
    from pi_agent.core.errors import AgentError as AgentError
    from pi_agent.core.errors import Refused as Refused
    from pi_agent.core.messages import Image as Image
    from pi_agent.engine.agent import Agent as Agent
    from pi_agent.providers.scripted import ScriptedModel as ScriptedModel
    from pi_agent.providers.scripted import call as call

_MODULES = {
    "engine.agent": ["Agent"],
    "api.channels": ["ChatFile", "ChatMessage", "Received"],
    "api.network": ["connect_public"],
    "api.context": ["Context"],
    "api.decorators": ["Draft", "Prompt", "command", "hookimpl", "tool"],
    "core.errors": ["AgentError", "Refused"],
    "core.messages": ["Image"],
    "providers.scripted": ["ScriptedModel", "call"],
}


def __getattr__(name: str) -> object:
    from importlib import import_module

    if name == "events":
        return import_module("pi_agent.core.events")
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"pi_agent.{module}"), name)
    raise AttributeError(f"module 'pi_agent' has no attribute {name!r}")
