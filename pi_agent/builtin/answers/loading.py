"""Loads the schema of an answer from a file, a dict or a pydantic model. It is checked before any model is paid."""

import json
from pathlib import Path

from pi_agent.builtin.answers.schemas import MAX_SCHEMA_BYTES, Schema
from pi_agent.core.errors import AgentError, explain
from pi_agent.core.files import read_text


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
