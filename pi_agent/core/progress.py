"""Shortens output that was written for a terminal, where a progress bar draws over itself."""

import re

_RETURN = rb"(?:\r|\x1b\[[01]?G)"  # the ways back to a line's start
_STATE = rb"(?:[^\r\n\x1b]++|\x1b(?!\[[01]?G))*+"
# A line that was drawn over three times or more. One or two returns are more often stray ones, with text worth keeping.
_OVERDRAWN = re.compile(rb"^(?:%b%b++(?=[^\n])){3,}" % (_STATE, _RETURN), re.MULTILINE)
_ON_THE_LINE_BELOW = re.compile(rb"\n(\r[^\r\n]*?)\x1b\[A")  # an inner bar of tqdm, which then goes up again


def last_states(output: bytes | bytearray) -> bytes:
    """The output with only the last state of each progress bar."""
    return _OVERDRAWN.sub(b"[redrawn] ", _ON_THE_LINE_BELOW.sub(rb"\1", output))
