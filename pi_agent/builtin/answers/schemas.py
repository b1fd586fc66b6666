"""The schema of an answer, from a file, a dict or a pydantic model. It is checked before any model is paid."""

import json
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import Any, Protocol

from pi_agent.core.errors import AgentError, explain
from pi_agent.core.files import read_text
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


def load_schema(source: object) -> Schema:
    """Raises AgentError if no answer could be checked against it."""
    if isinstance(source, type):
        from pi_agent.builtin.answers.model_schema import ModelSchema

        return ModelSchema(source)
    from pi_agent.builtin.answers.json_schema import JsonSchema

    if isinstance(source, dict):
        return JsonSchema(source, "output_schema")
    if isinstance(source, str | Path):
        return JsonSchema(_read_json(Path(source)), str(source))
    raise AgentError(f"output_schema takes a pydantic model's class, a dict or a file's path, not {source!r:.80}.")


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


def _read_json(path: Path) -> object:
    try:
        text = read_text(path, 10 * MAX_SCHEMA_BYTES)  # its indentation is not sent
    except OSError as error:
        raise AgentError(f"The schema cannot be read: {explain(error)}.") from None
    if not text.strip():
        raise AgentError(f'{path} is empty. It should hold a JSON Schema, such as {{"type": "object"}}.')
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        found = text[error.pos : error.pos + 1]
        where = f"where it has {found!r}" if found else "where it ends"
        raise AgentError(f"{path} is not valid JSON: {error.msg} ({place}), {where}.") from None
    except (ValueError, RecursionError) as error:  # endless digits or brackets
        raise AgentError(f"{path} is not valid JSON: {error}.") from None
