"""Lets a worker call a function without first inspecting it, when the manifest already says enough.

A worker shares its parent's memory until it touches it, and pydantic, pluggy and `inspect` touch megabytes. Most calls
need none of them: their arguments are strings, numbers and booleans that already have the right types.
"""

from inspect import Parameter
from types import ModuleType, NoneType, UnionType
from typing import Any, Union, get_args, get_origin

from msgspec import Struct

from pi_agent.api.functions import Function
from pi_agent.core.messages import Json

_PLAIN = (str, int, float, bool, NoneType)


class Shortcut(Struct):
    """How to call a tool whose parameters are all plain.

    Attributes:
        attribute: The function's name in the skill's module.
        contexts: The parameters that take a context.
        types: For each other parameter, the names of the types that it takes.
    """

    attribute: str
    contexts: list[str]
    types: dict[str, list[str]]
    required: set[str]

    def fits(self, arguments: Json) -> bool:
        """Whether pydantic would pass these arguments on as they are."""
        if not self.required <= arguments.keys():
            return False
        return all(type(value).__name__ in self.types.get(name, ()) for name, value in arguments.items())


def find_shortcut(function: Function, module: ModuleType) -> Shortcut | None:
    """There is none for a parameter with a constraint, a `Field` as its default, or any other type."""
    shortcut = Shortcut(attribute_of(function.target, module), list(function.injected), {}, set())
    for name, parameter in function.parameters.items():
        hint = function.hints.get(name, Any)
        kinds = get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)
        if any(kind not in _PLAIN for kind in kinds):
            return None
        shortcut.types[name] = [kind.__name__ for kind in kinds]
        if parameter.default is Parameter.empty:
            shortcut.required.add(name)
        elif type(parameter.default) not in _PLAIN:
            return None
    return shortcut if shortcut.attribute else None


def attribute_of(target: object, module: ModuleType) -> str:
    """Empty if the module has no name for it, as for a function that `register_tools` made."""
    return next((name for name, value in vars(module).items() if value is target), "")
