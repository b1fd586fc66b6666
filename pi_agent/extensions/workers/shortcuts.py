"""Lets a worker call a function without first inspecting it, when the manifest already says enough.

A worker shares its parent's memory until it touches it, and pydantic, pluggy and `inspect` touch megabytes. Most calls
need none of them: their arguments are strings, numbers and booleans that already have the right types.
"""

from types import ModuleType, NoneType

from msgspec import Struct

from pi_agent.api.functions import Function
from pi_agent.api.plain import fits, required_names
from pi_agent.core.messages import Json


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
        return fits(arguments, self.types, self.required)


def find_shortcut(function: Function, module: ModuleType) -> Shortcut | None:
    """A tool's shortcut. It has none if a parameter is not plain, has a constraint, or has a `Field` as its default."""
    attribute = attribute_of(function.target, module)
    if not attribute or function.plain_types is None:
        return None
    required = set(required_names(function.parameters))
    plain_result = function.hints.get("return") in (str, int, bool, NoneType)
    return Shortcut(attribute, list(function.injected), function.plain_types, required, plain_result)


def attribute_of(target: object, module: ModuleType) -> str:
    """A function's name in a module. It is empty if there is none, as for one that `register_tools` made."""
    return next((name for name, value in vars(module).items() if value is target), "")
