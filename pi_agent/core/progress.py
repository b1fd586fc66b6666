"""Shortens output that was written for a terminal, where a progress bar draws over itself."""

import re

_SAMPLE = 8_000  # bytes
_RETURN = rb"(?:\r|\x1b\[[01]?G)"  # the ways back to a line's start
_STATE = rb"(?:[^\r\n\x1b]++|\x1b(?!\[[01]?G))*+"
# A line that was drawn over three times or more. One or two returns are more often stray ones, with text worth keeping.
_OVERDRAWN = re.compile(rb"^(?:%b%b++(?=[^\n])){3,}" % (_STATE, _RETURN), re.MULTILINE)
_ON_THE_LINE_BELOW = re.compile(rb"\n(\r[^\r\n]*?)\x1b\[A")  # an inner bar of tqdm, which then goes up again


def last_states(output: bytes | bytearray) -> bytes:
    """The output with only the last state of each progress bar."""
    return _OVERDRAWN.sub(_mark_if_a_bar, _ON_THE_LINE_BELOW.sub(rb"\1", output))


def _mark_if_a_bar(overdrawn: re.Match[bytes]) -> bytes:
    """A bar repeats its words and changes its numbers. The lines of a file that has CR for its line ends do not."""
    states = re.split(_RETURN, overdrawn[0][-_SAMPLE:])
    wordings = {re.sub(rb"[^A-Za-z%:/]", b"", state) for state in states}
    is_a_bar = any(wordings) and len(wordings) <= len(states) / 2
    return b"[redrawn] " if is_a_bar else overdrawn[0]
