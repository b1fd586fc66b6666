"""Which tools a conversation may call, and which of those the model is offered."""

from pi_agent.api.tools import Tool
from pi_agent.core.errors import AgentError, Refused, suggest
from pi_agent.core.messages import ToolSpec
from pi_agent.core.provider import FIRST_LAYOUT
from pi_agent.engine.scope import Scope


def allowed_tools(scope: Scope) -> dict[str, Tool]:
    """The tools that are left by the user's list, and by each plugin's limit."""
    conversation = scope.conversation
    tools = scope.live.registry.tools
    limits = list(conversation.tool_limits.values())
    if conversation.only_tools is not None:
        limits.append(set(conversation.only_tools))
    if not limits:
        return tools
    return {
        name: tool for name, tool in tools.items() if _is_harness_tool(tool) or all(name in limit for limit in limits)
    }


def find_tool(scope: Scope, name: str) -> Tool:
    """An allowed tool. Raises AgentError if there is none of that name."""
    tools = allowed_tools(scope)
    if name not in tools:
        listed = [other for other, tool in tools.items() if not tool.hidden]
        if name in scope.live.registry.tools:
            raise Refused(f"There is no tool named {name!r} that is allowed here. {suggest(name, listed)}")
        raise AgentError(f"There is no tool named {name!r}. {suggest(name, listed)}")
    return tools[name]


async def offered_tools(scope: Scope) -> dict[str, ToolSpec]:
    """The tools for the next request, as the `choose_tools` hooks leave them."""
    conversation = scope.conversation
    if conversation.keeps_offer:
        return dict(conversation.history.tools)
    tools = allowed_tools(scope)
    visible = [name for name, tool in tools.items() if not tool.hidden]
    outcome = await scope.call_hook("choose_tools", {"tools": visible, "current": list(conversation.history.tools)})
    chosen = set(outcome.value)
    offered = {name: tool.spec for name, tool in tools.items() if name in chosen}
    history = conversation.history
    if history.layout(conversation.model) == FIRST_LAYOUT and not history.appends_tools(conversation.model):
        # Newer wording is not worth an older session's cache and thinking.
        offered |= {name: spec for name, spec in history.tools.items() if name in offered and tools[name].is_basic}
    return offered


def _is_harness_tool(tool: Tool) -> bool:
    """A built-in such as `search_tools`, which changes nothing and is offered only while it is needed."""
    return tool.hidden and tool.limited_by == "itself"
