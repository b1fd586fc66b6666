"""Describes and checks the parameters that most tools have, which are strings, numbers, booleans and None.

Building a pydantic model takes a millisecond or two, and importing pydantic costs a worker megabytes.
"""

import math
from collections.abc import Collection
from inspect import Parameter
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin

from pi_agent.core.messages import Json

_PLAIN = (str, int, float, bool, NoneType)
_JSON_TYPES = {"str": "string", "int": "integer", "float": "number", "bool": "boolean", "NoneType": "null"}


def plain_types(parameters: dict[str, Parameter], hints: dict[str, Any]) -> dict[str, list[str]] | None:
    """For each parameter, the names of the types that it takes.

    It is None if any parameter has another type, a constraint, or a default that is not plain.
    """
    types = {}
    for name, parameter in parameters.items():
        kinds = _alternatives(hints.get(name, Any))
        is_named = parameter.kind in (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
        if not is_named or not _has_plain_default(parameter) or any(kind not in _PLAIN for kind in kinds):
            return None
        types[name] = [kind.__name__ for kind in kinds]
    return types


def fits(arguments: Json, types: dict[str, list[str]], required: Collection[str]) -> bool:
    """Whether pydantic would pass these arguments on as they are."""
    if any(name not in arguments for name in required):
        return False
    return all(type(value).__name__ in types.get(name, ()) for name, value in arguments.items())


def required_names(parameters: dict[str, Parameter]) -> list[str]:
    return [name for name, parameter in parameters.items() if parameter.default is Parameter.empty]


def plain_schema(parameters: dict[str, Parameter], types: dict[str, list[str]]) -> Json:
    """The JSON Schema of plain parameters. It is pydantic's to the byte, but for the titles."""
    properties = {name: _property(parameters[name], kinds) for name, kinds in types.items()}
    schema: Json = {"additionalProperties": False, "properties": properties}
    required = required_names(parameters)
    if required:
        schema["required"] = required
    schema["type"] = "object"
    return schema


def _property(parameter: Parameter, kinds: list[str]) -> Json:
    null_last = sorted(kinds, key=lambda kind: kind == "NoneType")
    choices = [{"type": _JSON_TYPES[kind]} for kind in null_last]
    field: Json = {"anyOf": choices}
    if len(choices) == 1:
        field = choices[0]
    if parameter.default is not Parameter.empty:
        field["default"] = parameter.default
    return dict(sorted(field.items()))


def _alternatives(hint: Any) -> tuple[Any, ...]:
    if get_origin(hint) in (Union, UnionType):
        return get_args(hint)
    return (hint,)


def _has_plain_default(parameter: Parameter) -> bool:
    default = parameter.default
    if type(default) is float:
        return math.isfinite(default)
    return default is Parameter.empty or type(default) in _PLAIN
