"""What the two kinds of schema for an answer have in common: JSON Schema and pydantic models."""

import json
from collections.abc import Iterable
from itertools import islice
from typing import Any, Protocol

from pi_agent.core.errors import AgentError
from pi_agent.core.text import TOO_DEEP, byte_size, clip_middle, is_too_deep

MAX_SCHEMA_BYTES = 100_000  # it is part of every request
_MAX_PROBLEMS = 10
_PROBLEM_CHARACTERS = 400


class Mismatch(AgentError):
    """An answer is not JSON, or does not fit its schema. The message says where, so that the model can mend it."""

    @classmethod
    def listing(cls, problems: Iterable[str]) -> "Mismatch":
        shown = [clip_middle(problem, _PROBLEM_CHARACTERS, " … ") for problem in islice(problems, _MAX_PROBLEMS)]
        return cls("\n".join(shown))


class Schema(Protocol):
    """`text` is the JSON Schema that the model is shown."""

    text: str

    def parse(self, answer: str) -> Any:
        """The value of an answer that is valid JSON. Raises Mismatch if it does not fit."""


def as_text(schema: object, name: str) -> str:
    """A schema as the model is shown it. Raises AgentError if it is past a limit."""
    if is_too_deep(schema):
        raise AgentError(f"{name} is {TOO_DEEP}.")
    try:
        text = json.dumps(schema, ensure_ascii=False, allow_nan=False)
        size = len(text.encode())
    except (TypeError, ValueError) as error:
        raise AgentError(f"{name} is not valid JSON: {error}.") from None
    if size > MAX_SCHEMA_BYTES:
        raise AgentError(f"{name} has {byte_size(size)}, which is over the limit of {byte_size(MAX_SCHEMA_BYTES)}.")
    return text
