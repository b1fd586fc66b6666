"""Reads a call of a basic tool that is written for another agent, as models that were trained on one often do.

Only what can mean one thing is changed. The rest is left for the tool to refuse.
"""

import json
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from pi_agent.core.messages import Json, ToolCall
from pi_agent.core.text import is_too_deep

_OUR_NAMES = {
    "file_path": "path",
    "filePath": "path",
    "file_text": "content",
    "oldText": "old_text",
    "oldString": "old_text",
    "old_string": "old_text",
    "old_str": "old_text",
    "newText": "new_text",
    "newString": "new_text",
    "new_string": "new_text",
    "new_str": "new_text",
    "cmd": "command",
    "run_in_background": "background",
}
# Without replace_all, one match gives the same result, and several give an error that says so.
_NEEDLESS = ("description", "replace_all", "replaceAll")
_BASIC_TOOLS = ("read", "write", "edit", "bash", "job")
_JSON_FILES = (".json", ".jsonc", ".ipynb")


def in_our_shape(call: ToolCall) -> ToolCall:
    """The call as the built-in tool's schema has it. Sessions store calls as they came, so views need this too."""
    if call.name not in _BASIC_TOOLS or is_too_deep(call.arguments):
        return call
    arguments = _renamed(call.arguments)
    if call.name == "edit":
        arguments = _with_list_of_edits(arguments)
    if call.name == "write":
        arguments = _with_text_content(arguments)
    if arguments == call.arguments:
        return call
    return replace(call, arguments=arguments)


def parsed_if_json(value: Any) -> Any:
    """Some models send a list or an object as JSON in a string. Any other value comes back as it is."""
    if isinstance(value, str):
        with suppress(ValueError, RecursionError):
            return json.loads(value, strict=False)
    return value


def as_list(value: Any) -> Any:
    """The list that was meant, if it came as JSON in a string, or as its one object alone."""
    value = parsed_if_json(value)
    return [value] if isinstance(value, dict) else value


def _renamed(arguments: Json) -> Json:
    kept = {name: value for name, value in arguments.items() if name not in _NEEDLESS}
    renamed = {_OUR_NAMES.get(name, name): value for name, value in kept.items()}
    is_given_twice = len(renamed) < len(kept)
    return arguments if is_given_twice else renamed


def _with_list_of_edits(arguments: Json) -> Json:
    """Accept one edit beside the path, and a list in any form that `as_list` reads."""
    if "edits" not in arguments:
        edit = {name: value for name, value in arguments.items() if name in ("old_text", "new_text")}
        if not edit:
            return arguments
        others = {name: value for name, value in arguments.items() if name not in edit}
        return others | {"edits": [edit]}
    edits = as_list(arguments["edits"])
    if not isinstance(edits, list):
        return arguments
    return arguments | {"edits": [_renamed(edit) if isinstance(edit, dict) else edit for edit in edits]}


def _with_text_content(arguments: Json) -> Json:
    """Some servers parse a string that holds JSON. In a file of any other kind, the text that was meant is unknown."""
    content = arguments.get("content")
    if isinstance(content, dict | list) and str(arguments.get("path")).lower().endswith(_JSON_FILES):
        return arguments | {"content": json.dumps(content, indent=2, ensure_ascii=False) + "\n"}
    return arguments
