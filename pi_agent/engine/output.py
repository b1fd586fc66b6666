"""Keeps a tool's result within what the model should be sent."""

from pi_agent.config.paths import Paths
from pi_agent.core.text import MAX_BYTES, MAX_LINES
from pi_agent.sandbox.capture import Capture


def cap(text: str, paths: Paths) -> str:
    """The text, or its head and tail and the path of a file with the rest. Redact keys first: the file stays."""
    data = text.encode(errors="replace")
    if len(data) <= MAX_BYTES and text.count("\n") <= MAX_LINES:
        return text
    capture = Capture(paths.cache / "output")
    for start in range(0, len(data), MAX_BYTES):
        capture.add(data[start : start + MAX_BYTES])
    return capture.finish()
