"""Turns MCP's content blocks, which the Agent Client Protocol shares, into the agent's own."""

from typing import Any

from pi_agent.core.messages import Content, Image, Text

_PICTURES = ("image/png", "image/jpeg", "image/gif", "image/webp", "image/bmp", "image/tiff")


def to_content(block: Any) -> Content:
    """Turn a block into text or a picture. Anything else is only named, so that the model knows what it misses."""
    if block.type == "text":
        return Text(block.text)
    if block.type == "resource_link":
        return Text(f"[{block.name}]({block.uri}) {block.description or ''}".strip())
    if block.type == "resource":
        return resource_content(block.resource)
    return _binary(block.mime_type, block.data, block.type)


def resource_content(resource: Any) -> Content:
    if hasattr(resource, "text"):
        return Text(f'<resource uri="{resource.uri}">\n{resource.text}\n</resource>')
    return _binary(resource.mime_type, resource.blob, resource.uri)


def _binary(media_type: str | None, data: str, name: str) -> Content:
    if media_type in _PICTURES:
        return Image(media_type, data)
    return Text(f"[{name}: {media_type or 'binary data'}, which cannot be shown]")
