"""Converts content between the protocol's blocks and the agent's own."""

import base64
from typing import Any

from acp import schema

from pi_agent.core.errors import AgentError
from pi_agent.core.images import fit_image
from pi_agent.core.messages import Content, Image, Text
from pi_agent.core.text import fenced, well_formed
from pi_agent.extensions.mcp.content import to_content


def read_prompt(blocks: list[Any]) -> tuple[str, list[Content]]:
    """Split an editor's prompt into its text, made of the words and links, and its attachments.

    Raises AgentError if the prompt is empty, or holds an image that cannot be decoded.
    """
    words = []
    attachments: list[Content] = []
    for block in blocks:
        content = to_content(block)
        if isinstance(content, Image):
            attachments.append(_fitted(content))
        elif block.type in ("text", "resource_link"):
            words.append(content.text)
        else:
            attachments.append(content)
    text = "\n".join(words)
    if not text.strip() and not attachments:
        raise AgentError("The prompt is empty.")
    return text, attachments


def as_block(content: Content) -> schema.TextContentBlock | schema.ImageContentBlock:
    if isinstance(content, Text):
        return schema.TextContentBlock(text=well_formed(content.text))
    return schema.ImageContentBlock(data=content.data, mime_type=content.media_type)


def reply_chunk(text: str) -> schema.AgentMessageChunk:
    return schema.AgentMessageChunk(content=as_block(Text(text)))


def verbatim(content: Content, syntax: str = "") -> schema.ContentToolCallContent:
    """Content to show inside a call. Text is fenced, or the editor would read a tool's output as Markdown."""
    if isinstance(content, Text):
        content = Text(fenced(content.text, syntax))
    return schema.ContentToolCallContent(content=as_block(content))


def _fitted(image: Image) -> Image:
    try:
        return fit_image(base64.b64decode(image.data))
    except ValueError:
        raise AgentError("An image in the prompt is not valid base64.") from None
