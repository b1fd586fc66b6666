"""Reads and writes TOML files, with errors that say where to look."""

import re
import tomllib
from pathlib import Path
from typing import Any, TypeVar

from pi_agent.core.errors import AgentError, suggest
from pi_agent.core.files import read_text, write_atomically

T = TypeVar("T")


def parse_toml(text: str, source: object) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:  # also endless digits or brackets
        raise AgentError(f"{source} is not valid TOML: {error}{_character_at(text, str(error))}") from None


def _character_at(text: str, error: str) -> str:
    """Name the character at the error, such as a curly quote. Never the whole line, which may hold a key."""
    place = re.search(r"line (\d+), column (\d+)", error)
    if not place:
        return ""
    line = text.split("\n")[int(place[1]) - 1]
    rest = line[int(place[2]) - 1 :]
    return f", where it has {rest[0]!r}." if rest else ""


def load_toml(path: Path, version: int) -> dict[str, Any]:
    """The file's content, or nothing if it is absent. A file from a newer release is refused."""
    if not path.exists():
        return {}
    return without_version(parse_toml(read_text(path), path), version, path)


def without_version(data: dict[str, Any], known: int, source: object) -> dict[str, Any]:
    """Take the format's version out of the data. Raises AgentError if it is not the known one."""
    found = data.pop("version", known)
    if found != known:
        raise AgentError(f"{source} has format version {found!r}, and this release reads {known}. Upgrade pi-agent.")
    return data


def save_toml(path: Path, version: int, data: dict[str, Any], mode: int = 0o600) -> None:
    import tomli_w

    write_atomically(path, tomli_w.dumps({"version": version, **data}).encode(), mode)


def validate(shape: type[T], data: object, source: object) -> T:
    """Check data with pydantic. A misspelled key is reported with the nearest valid one."""
    import pydantic

    adapter = pydantic.TypeAdapter(shape)
    try:
        return adapter.validate_python(data)
    except pydantic.ValidationError as error:
        problem = error.errors()[0]
        # pydantic ends the place with the member of a union that it tried, such as `literal['a','b']`.
        key = re.sub(r"\.(literal\[.*|str)$", "", ".".join(map(str, problem["loc"])))
        if problem["type"] not in ("extra_forbidden", "unexpected_keyword_argument"):
            raise AgentError(f"{source}: {key or 'the content'}: {problem['msg']}.") from None
        schema = adapter.json_schema()
        tables = schema.get("$defs", {}).values() if len(problem["loc"]) > 1 else [schema]
        valid = [name for table in tables for name in table.get("properties", ())]
        raise AgentError(f"{source}: unknown key {key!r}. {suggest(str(problem['loc'][-1]), valid)}") from None
