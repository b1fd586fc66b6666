"""The system's clipboard. The functions that reach it block, so call them in a thread."""

import base64
import os
import subprocess
from contextlib import suppress
from pathlib import Path

from pi_agent.core.errors import AgentError

_COPIERS = [["pbcopy"], ["wl-copy"], ["xclip", "-selection", "clipboard"], ["xsel", "--clipboard", "--input"]]


def copy_with_a_program(text: str) -> bool:
    """Copy with the first clipboard program that works. Returns False if none does."""
    if "SSH_TTY" in os.environ:  # they would fill the clipboard of the wrong machine
        return False
    quiet = subprocess.DEVNULL
    for command in _COPIERS:
        with suppress(OSError, subprocess.SubprocessError):
            subprocess.run(command, input=text.encode(), stdout=quiet, stderr=quiet, timeout=2, check=True)
            return True
    return False


def copy_sequence(text: str) -> str:
    """OSC 52, which asks the terminal itself to copy."""
    return f"\x1b]52;c;{base64.b64encode(text.encode()).decode()}\a"


def save_image(folder: Path) -> Path:
    """Save the clipboard's image as a new file in this folder."""
    from PIL import Image, ImageGrab

    try:
        image = ImageGrab.grabclipboard()
    except NotImplementedError:
        raise AgentError("Pasting an image needs wl-paste or xclip. Or mention its file with @.") from None
    if not isinstance(image, Image.Image):
        raise AgentError("The clipboard holds no image.")
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{os.urandom(4).hex()}.png"
    image.save(path)
    return path
