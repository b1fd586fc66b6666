"""Attaches the files that a prompt mentions as `@path` or `@"a path"`."""

import os
import re

from pi_agent.core.errors import AgentError
from pi_agent.core.messages import Content, Image, Text, text_of
from pi_agent.engine.agent import Agent

_MENTION = re.compile(r'(?<!\S)@(?:"([^"\n]+)"|(\S+))')


async def attachments_for(agent: Agent, text: str) -> list[Content]:
    """A mention of anything but a file is only text, such as a decorator or a handle."""
    files: dict[str, None] = {}
    for quoted, bare in _MENTION.findall(text):
        spellings = [quoted] if quoted else [bare, bare.rstrip(".,;:!?)")]
        found = [path for path in spellings if os.path.isfile(agent.paths.cwd / os.path.expanduser(path))]
        files |= dict.fromkeys(found[:1])
    return [block for path in files for block in await _attach(agent, path)]


async def _attach(agent: Agent, path: str) -> list[Content]:
    output = await agent.call_tool("read", path=path)
    if output.is_error:
        raise AgentError(f"@{path} cannot be attached: {text_of(output.content)}")
    images = [block for block in output.content if isinstance(block, Image)]
    return [Text(f'<file path="{path}">\n{text_of(output.content)}\n</file>'), *images]
