"""Files on their way from a chat to the model, and from the model to a chat."""

import asyncio
import re
from collections.abc import Callable
from pathlib import Path
from tempfile import mkdtemp

from pi_agent.api.channels import MAX_FILE_BYTES, ChatFile
from pi_agent.api.decorators import tool
from pi_agent.config.paths import Paths
from pi_agent.core.errors import AgentError
from pi_agent.core.files import read_bytes, write_new
from pi_agent.core.images import fit_image, looks_like_image
from pi_agent.core.messages import Content, Text
from pi_agent.core.text import byte_size
from pi_agent.engine.interface_agent import InterfaceAgent
from pi_agent.frontends.serve.channels.channel import Channel


async def take_in(file: ChatFile, channel: Channel, paths: Paths) -> list[Content]:
    """Download a file to where tools can read it, outside the project. The model also sees a picture at once."""
    name = re.sub(r"[^\w.-]+", "_", file.name)[-60:].lstrip(".") or "file"
    too_large = AgentError(f"{name} is over {byte_size(MAX_FILE_BYTES)}, which is the limit.")
    if file.size > MAX_FILE_BYTES:
        raise too_large
    data = await channel.call("channel_fetch", file=file.id) or b""
    if len(data) > MAX_FILE_BYTES:
        raise too_large
    folder = paths.cache / "pasted"
    folder.mkdir(parents=True, exist_ok=True)
    path = Path(mkdtemp(dir=folder), name)
    write_new(path, data)
    note = Text(f"[The user sent a file of {byte_size(len(data))}. It is kept for a week, as {path}]")
    if not looks_like_image(data):
        return [note]
    try:
        return [note, await asyncio.to_thread(fit_image, data)]
    except AgentError as error:  # the words that came with it still count, and a tool may get more out of it
        return [note, Text(f"[It cannot be shown as a picture. {error}]")]


def sending_tool(host: InterfaceAgent, send: Callable[[str, bytes], None]) -> Callable[..., object]:
    """The tool by which the model hands the chat a file. It refuses a file that is hidden or holds a secret."""

    @tool(read_only=True)
    async def send_file(path: str) -> str:
        """Send a file or a picture to the user's chat.

        Args:
            path: The file to send.
        """
        file = host.readable(path)
        if not file.is_file():
            raise AgentError(f"{path} is not a file.")
        data = await asyncio.to_thread(read_bytes, file, MAX_FILE_BYTES)
        if not data:
            raise AgentError(f"{path} is empty, and chat services refuse that.")
        text = data.decode(errors="replace")
        if host.clean(text) != text:
            raise AgentError(f"{path} holds a secret, so it was not sent.")
        send(file.name, data)
        return f"{file.name} is on its way."

    return send_file
