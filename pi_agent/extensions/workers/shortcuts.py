"""Lets a worker call a function without first inspecting it, when the manifest already says enough.

A worker shares its parent's memory until it touches it, and pydantic, pluggy and `inspect` touch megabytes. Most calls
need none of them: their arguments are strings, numbers and booleans that already have the right types.
"""

import math
from inspect import Parameter
from types import ModuleType, NoneType, UnionType
from typing import Any, Union, get_args, get_origin

from msgspec import Struct

from pi_agent.api.functions import Function
from pi_agent.core.messages import Json, ToolSpec

_PLAIN = (str, int, float, bool, NoneType)
_JSON_TYPES = {"str": "string", "int": "integer", "float": "number", "bool": "boolean", "NoneType": "null"}


class Shortcut(Struct):
    """How to call a tool whose parameters are all plain: strings, numbers, booleans or None.

    Attributes:
        attribute: The function's name in the skill's module.
        contexts: The parameters that take a context.
        types: For each other parameter, the names of the types that it takes.
        plain_result: Whether it declares a result that needs no pydantic either.
    """

    attribute: str
    contexts: list[str]
    types: dict[str, list[str]]
    required: set[str]
    plain_result: bool

    def fits(self, arguments: Json) -> bool:
        """Whether pydantic would pass these arguments on as they are."""
        if not self.required <= arguments.keys():
            return False
        return all(type(value).__name__ in self.types.get(name, ()) for name, value in arguments.items())


def find_shortcut(function: Function, module: ModuleType) -> Shortcut | None:
    """A tool's shortcut. It has none if a parameter is not plain, has a constraint, or has a `Field` as its default."""
    plain_result = function.hints.get("return") in (str, int, bool, NoneType)
    shortcut = Shortcut(attribute_of(function.target, module), list(function.injected), {}, set(), plain_result)
    for name, parameter in function.parameters.items():
        hint = function.hints.get(name, Any)
        kinds = get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)
        is_named = parameter.kind in (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
        if not is_named or any(kind not in _PLAIN for kind in kinds):
            return None
        shortcut.types[name] = [kind.__name__ for kind in kinds]
        if parameter.default is Parameter.empty:
            shortcut.required.add(name)
        elif not _is_json(parameter.default):
            return None
    return shortcut if shortcut.attribute else None


def spec_from_shortcut(function: Function, shortcut: Shortcut) -> ToolSpec:
    """Exactly what `function.spec` would be, made without pydantic."""
    properties = {}
    for name, kinds in shortcut.types.items():
        choices = [{"type": _JSON_TYPES[kind]} for kind in sorted(kinds, key=lambda kind: kind == "NoneType")]
        field: Json = {"anyOf": choices} if len(choices) > 1 else dict(choices[0])
        if name not in shortcut.required:
            field["default"] = function.parameters[name].default
        properties[name] = dict(sorted(field.items()))
        if name in function.documented:
            properties[name]["description"] = function.documented[name]
    schema: Json = {"additionalProperties": False, "properties": properties}
    if shortcut.required:
        schema["required"] = [name for name in properties if name in shortcut.required]
    schema["type"] = "object"
    return ToolSpec(function.name, function.options.description or function.description or function.name, schema)


def _is_json(value: object) -> bool:
    if type(value) is float:
        return math.isfinite(value)
    return type(value) in _PLAIN


def attribute_of(target: object, module: ModuleType) -> str:
    """A function's name in a module. It is empty if there is none, as for one that `register_tools` made."""
    return next((name for name, value in vars(module).items() if value is target), "")
