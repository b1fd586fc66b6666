"""Recognises a function that only reads and compares, so that nobody can tell when, or whether, it was called.

It goes by a list of what is known to be harmless. Anything else, such as a call of a helper, is not pure.
"""

import dis
import inspect
import re
from types import CodeType
from typing import Any

_DATA = (str, int, float, bool, tuple, list, set, frozenset, dict, re.Pattern)
_BUILT_INS = "all any bool dict float int isinstance len list max min repr set sorted str sum tuple"
_ATTRIBUTES = (
    "get items keys values "
    "casefold count endswith find join lower lstrip partition removeprefix removesuffix replace rpartition rsplit "
    "rstrip split splitlines startswith strip upper "
    "escape findall fullmatch group match search I IGNORECASE M MULTILINE S DOTALL"
)
_LOCAL_WRITES = ("STORE_FAST", "STORE_DEREF", "DELETE_FAST")


def is_pure(function: object) -> bool:
    """Its arguments must be JSON data, and not a context."""
    if not inspect.isfunction(function) or function.__closure__ or function.__defaults__ or function.__kwdefaults__:
        return False
    return _only_reads(function.__code__, function.__globals__)


def _only_reads(code: CodeType, module: dict[str, Any]) -> bool:
    inner = [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    if not all(_only_reads(part, module) for part in inner):
        return False
    return all(_is_harmless(instruction, module) for instruction in dis.get_instructions(code))


def _is_harmless(instruction: dis.Instruction, module: dict[str, Any]) -> bool:
    operation = instruction.opname
    name = instruction.argval
    if operation == "LOAD_GLOBAL":
        if name in module:
            return module[name] is re or _is_data(module[name])
        return name in _BUILT_INS.split()
    if operation in ("LOAD_ATTR", "LOAD_METHOD"):
        return name in _ATTRIBUTES.split()
    if operation == "BINARY_OP":
        return not instruction.argrepr.endswith("=")  # `+=` changes a list in place
    if operation.startswith(("STORE_", "DELETE_")):
        return operation.startswith(_LOCAL_WRITES)
    return instruction.opcode not in dis.hasname


def _is_data(value: Any, depth: int = 0) -> bool:
    """An empty container is not: it is there to be filled, perhaps with functions."""
    if type(value) not in _DATA or depth > 4:
        return False
    if not isinstance(value, tuple | list | set | frozenset | dict):
        return True
    items = [*value, *value.values()] if isinstance(value, dict) else value
    return bool(items) and all(_is_data(item, depth + 1) for item in items)
