"""Reads a call's arguments as its tool will, so that a guard cannot be passed with "500" for 500."""

import json
from contextlib import suppress
from typing import Any

from pi_agent.api.tools import Tool
from pi_agent.core.messages import Json

_PYTHON_TYPES: dict[str, tuple[type, ...]] = {
    "integer": (int,),
    "number": (int, float),
    "boolean": (bool,),
    "array": (list,),
    "object": (dict,),
}


async def as_understood(tool: Tool, arguments: Json) -> Json:
    """The arguments as the tool will read them. Raises AgentError if it would refuse them.

    An MCP tool cannot be asked, so its schema decides.
    """
    if tool.validate:
        return await tool.validate(arguments)
    understood: Json = _with_types(arguments, tool.spec.schema)
    return understood


def _with_types(value: Any, schema: Any) -> Any:
    """Parse each string that stands where the schema takes none."""
    if not isinstance(schema, dict):
        return value
    kinds = _kinds(schema)
    if isinstance(value, str) and "string" not in kinds:
        with suppress(ValueError, RecursionError):
            parsed = json.loads(value.lower() if "boolean" in kinds else value)
            if any(type(parsed) in _PYTHON_TYPES.get(kind, ()) for kind in kinds):
                value = parsed
    properties = schema.get("properties")
    if isinstance(value, dict) and isinstance(properties, dict):
        return {key: _with_types(item, properties.get(key)) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_types(item, schema.get("items")) for item in value]
    return value


def _kinds(schema: Json) -> list[str]:
    """The JSON types that a schema allows."""
    declared = schema.get("type", [])
    kinds = [declared] if isinstance(declared, str) else list(declared)
    for choice in schema.get("anyOf", ()):
        if isinstance(choice, dict):
            kinds += _kinds(choice)
    return kinds
