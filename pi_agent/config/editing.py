"""Reads and changes single settings in the user's file, and keeps its comments and layout.

A key is written as in TOML, with dots: `model`, `serve.heartbeat`, `keys."/diff"`.
"""

import os
import re
import stat
from collections.abc import Iterator, MutableMapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, is_dataclass
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

import tomlkit
from pydantic import TypeAdapter, ValidationError
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import InlineTable

from pi_agent.config.documents import parse_toml, without_version
from pi_agent.config.key_bindings import ACTIONS
from pi_agent.config.paths import Paths
from pi_agent.config.settings import PROJECT_FILE, VARIABLES, VERSION, Settings, user_file, user_settings
from pi_agent.core.errors import AgentError, suggest
from pi_agent.core.files import decode_text, locked, read_bytes, read_text, write_atomically

Table = MutableMapping[str, Any]
_COMMENTED_HEADER = re.compile(r"((?:^[ \t]*#.*\n)+)([ \t]*\[.*)?", re.MULTILINE)


class SettingsFile:
    """The user's `config.toml`. A change that would make it invalid raises AgentError, and nothing is written."""

    def __init__(self, paths: Paths) -> None:
        self._paths = paths
        self.path = user_file(paths)

    def settings(self) -> Settings:
        """What the file says, with no flag, variable or project applied."""
        return self._checked(self._read())

    def values(self) -> dict[str, Any]:
        """Every setting, as the file gives it or else by default. None stands for one that has no value."""
        values = asdict(self.settings())
        del values["given"]
        values["keys"] = {name: _one_or_all(action.default_keys) for name, action in ACTIONS.items()} | values["keys"]
        return values

    def get(self, key: str) -> Any:
        _type_of(key)
        value: Any = self.values()
        for name in _names_in(key):
            value = value and value.get(name)
        return value

    def set(self, key: str, value: object) -> None:
        _type_of(key)
        names = _names_in(key)
        with self._editing() as document:
            # A header among dotted keys would capture the lines below it.
            is_dotted = any(name and name.is_dotted() and name.key == names[0] for name, _ in document.body)
            _put(document, names, value, inline=is_dotted)

    def unset(self, key: str) -> bool:
        """Take a setting out, even a misspelled one. Returns whether the file had it."""
        *tables, name = _names_in(key)
        with self._editing(may_stay_invalid=True) as document:
            table: Any = document
            for table_name in tables:
                table = table.get(table_name) if isinstance(table, dict) else None
            if isinstance(table, dict) and name in table:
                del table[name]
                return True
            _type_of(key)
            return False

    def overridden_by(self, key: str) -> str:
        """A sentence about the variable or the project's file that wins over this setting, if one does."""
        for variable, setting in VARIABLES.items():
            if setting == key and os.environ.get(variable):
                return f"{variable} is set, and wins over your file."
        project_file = self._paths.project / PROJECT_FILE
        try:
            is_set = project_file.is_file() and key in parse_toml(read_text(project_file), project_file)
        except (AgentError, OSError):  # the agent says what is wrong with it
            return ""
        return f"This project's {PROJECT_FILE} also sets {key}, and wins here once it is trusted." if is_set else ""

    def _read(self) -> str:
        return read_text(self.path) if self.path.exists() else ""

    def _checked(self, text: str) -> Settings:
        return user_settings(without_version(parse_toml(text, self.path), VERSION, self.path), self.path)

    def _is_valid(self, text: str) -> bool:
        try:
            self._checked(text)
        except AgentError:
            return False
        return True

    @contextmanager
    def _editing(self, *, may_stay_invalid: bool = False) -> Iterator[tomlkit.TOMLDocument]:
        """Gives the document to change. `may_stay_invalid` lets a file with several faults be mended one at a time."""
        target = Path(os.path.realpath(self.path))  # a link into a repository of dotfiles stays a link
        with locked(self._paths.home / "config.lock"):
            data = read_bytes(target) if target.exists() else b""
            before = decode_text(data, self.path)
            without_version(parse_toml(before, self.path), VERSION, self.path)
            try:
                document = tomlkit.parse(before)
                yield document
                after = _with_comments_in_place(before, tomlkit.dumps(document))
                if after == before:
                    return
                if not may_stay_invalid or self._is_valid(before):
                    self._checked(after)
            except (AgentError, TOMLKitError) as error:
                raise AgentError(f"Nothing was changed. {error}".replace(f"{self.path}: ", "")) from None
            _save(target, after.replace("\n", "\r\n") if b"\r\n" in data else after)


def value_from(key: str, words: Sequence[str]) -> Any:
    """What the user typed, as the type that the setting has. A list is several words, or is written as in TOML."""
    kinds = _alternatives(_type_of(key))
    text = " ".join(words)
    takes_a_list = any(get_origin(kind) is tuple for kind in kinds)
    if _is_table(kinds[0]) or (takes_a_list and text.startswith("[")):
        return _toml_value(key, text)
    if takes_a_list and (len(words) > 1 or str not in kinds):
        return list(words)
    if kinds[0] is str:
        if not text.strip():
            raise AgentError(f"{key} cannot be empty. Unset it to go back to the default.")
        return text
    return _plain_value(key, text)


def choices_for(key: str) -> list[str]:
    """The values that a setting can have, if they are few."""
    kind = _alternatives(_type_of(key))[0]
    if kind is bool:
        return ["true", "false"]
    return list(get_args(kind)) if get_origin(kind) is Literal else []


def as_text(value: object) -> str:
    """A value as `config set` takes it: text as it is, and the rest as in TOML."""
    if value is None:
        return ""
    if isinstance(value, str):
        return value
    if isinstance(value, dict):
        value = _inline(value)
    return tomlkit.item(value).as_string()


def flattened(values: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """The settings of nested tables, by their dotted keys."""
    flat: dict[str, Any] = {}
    for name, value in values.items():
        key = prefix + tomlkit.key(name).as_string()
        if isinstance(value, dict):
            flat |= flattened(value, f"{key}.")
        else:
            flat[key] = value
    return flat


def _one_or_all(keys: tuple[str, ...]) -> object:
    return keys[0] if len(keys) == 1 else keys


def _names_in(key: str) -> list[str]:
    """The tables that lead to a setting, and then its own name."""
    return [quoted or bare for quoted, bare in re.findall(r'"([^"]+)"|([^."]+)', key)] or [key]


def _type_of(key: str) -> Any:
    """The setting's annotation. Raises AgentError if there is no such setting."""
    kind: Any = Settings
    for name in _names_in(key):
        if get_origin(kind) is dict:
            kind = get_args(kind)[1]
            continue
        fields = get_type_hints(kind) if is_dataclass(kind) else {}
        fields.pop("given", None)
        if name not in fields:
            raise AgentError(f"There is no setting {key!r}. {suggest(name, list(fields)) if fields else ''}".strip())
        kind = fields[name]
    return kind


def _alternatives(kind: Any) -> list[Any]:
    if get_origin(kind) in (Union, UnionType):
        return [item for item in get_args(kind) if item is not NoneType]
    return [kind]


def _is_table(kind: Any) -> bool:
    return is_dataclass(kind) or get_origin(kind) is dict


def _toml_value(key: str, text: str) -> Any:
    try:
        return tomlkit.value(text).unwrap()
    except TOMLKitError:
        example = '["a", "b"]' if text.startswith("[") else '{name = "value"}'
        raise AgentError(f"{key} takes TOML such as {example}, and {text!r} is not that.") from None


def _plain_value(key: str, text: str) -> Any:
    """A number, true or false, or one of a few words."""
    try:
        return TypeAdapter(_type_of(key)).validate_python(text.lower())
    except ValidationError:
        if choices := choices_for(key):
            raise AgentError(f"{key} cannot be {text!r}. {suggest(text, choices)}") from None
        number = "a whole number" if int in _alternatives(_type_of(key)) else "a number"
        raise AgentError(f"{key} takes {number}, not {text!r}.") from None


def _put(table: Table, names: list[str], value: object, *, inline: bool) -> None:
    """Set a value, and make the tables that lead to it. With `inline`, a new table gets no header of its own."""
    name, *rest = names
    if rest and name in table:
        inner = table[name]
        if not isinstance(inner, dict):
            raise AgentError(f"{name} must be a table, but the file gives it a value. Unset it first.")
        _put(inner, rest, value, inline=inline or isinstance(inner, InlineTable))
        return
    for inner_name in reversed(rest):
        value = {inner_name: value}
    table[name] = _inline(value) if inline and isinstance(value, dict) else value


def _inline(values: dict[str, Any]) -> InlineTable:
    table = tomlkit.inline_table()
    for name, value in values.items():
        if value is not None:
            table[name] = _inline(value) if isinstance(value, dict) else value
    return table


def _with_comments_in_place(before: str, after: str) -> str:
    """Keep each comment next to the table that it stood over. tomlkit puts what is new between the two."""
    for comment, header in _COMMENTED_HEADER.findall(before):
        above, found, below = after.partition(f"\n{header}")
        if header and found and comment + header not in after and comment in f"{above}\n":
            earlier, _, added = f"{above}\n".rpartition(comment)
            if earlier.endswith("\n\n"):
                earlier = earlier[:-1]
            after = f"{earlier}{added.rstrip()}\n\n{comment}{header}{below}"
    return after


def _save(path: Path, text: str) -> None:
    """Replace the file in one step, with the permissions that it had."""
    mode = 0o600
    if path.exists():
        mode = stat.S_IMODE(path.stat().st_mode)
    if not mode & stat.S_IWUSR:
        raise AgentError(f"Nothing was changed. {path} is read-only.")
    write_atomically(path, text.encode(), mode)
