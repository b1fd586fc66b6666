"""Attaches the files that a prompt mentions as `@path`."""

from pi_agent.core.errors import AgentError
from pi_agent.core.mentions import mentioned_files
from pi_agent.core.messages import Content, Image, Text, text_of
from pi_agent.engine.agent import Agent


async def attachments_for(agent: Agent, text: str) -> list[Content]:
    """Each file as the `read` tool shows it."""
    attachments: list[Content] = []
    for path in mentioned_files(text, agent.paths.cwd):
        attachments += await _attach(agent, path)
    return attachments


async def _attach(agent: Agent, path: str) -> list[Content]:
    output = await agent.call_tool("read", path=path)
    if output.is_error:
        raise AgentError(f"@{path} cannot be attached: {text_of(output.content)}")
    images = [block for block in output.content if isinstance(block, Image)]
    return [Text(f'<file path="{path}">\n{text_of(output.content)}\n</file>'), *images]
