"""One line of the doctor's report."""

from typing import Literal, NamedTuple


class Finding(NamedTuple):
    verdict: Literal["ok", "warn", "FAIL"]
    topic: str
    text: str
