"""Attaches the files that a prompt mentions as `@path`."""

import os

from pi_agent.core.errors import AgentError
from pi_agent.core.mentions import mentioned_files
from pi_agent.core.messages import Content, Image, Text, ToolCall, text_of
from pi_agent.engine.scope import Scope
from pi_agent.engine.tool_call import ToolRun


async def attachments_for(scope: Scope, text: str) -> list[Content]:
    """Each mentioned file as the `read` tool shows it. Raises AgentError if one cannot be read."""
    attachments: list[Content] = []
    for path in mentioned_files(text, scope.live.paths.cwd):
        attachments += await _attach(scope, path)
    return attachments


async def _attach(scope: Scope, path: str) -> list[Content]:
    call = ToolCall(os.urandom(6).hex(), "read", {"path": path})
    output = await ToolRun(scope, call, tool=scope.live.registry.tools.get("read"), nested=True).execute()
    if output.is_error:
        raise AgentError(f"@{path} cannot be attached: {text_of(output.content)}")
    images = [block for block in output.content if isinstance(block, Image)]
    return [Text(f'<file path="{path}">\n{text_of(output.content)}\n</file>'), *images]
