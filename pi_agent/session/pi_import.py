"""Converts a session file of Pi, in format 1, 2 or 3, with its branches, labels and compactions."""

import json
import os
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import Any

import msgspec

from pi_agent.core.errors import AgentError
from pi_agent.core.messages import (
    Assistant,
    Entry,
    Image,
    Json,
    Stop,
    Text,
    Thinking,
    ToolCall,
    ToolResult,
    Usage,
    User,
    text_of,
)
from pi_agent.core.text import well_formed_json
from pi_agent.session.entries import Compaction, Label, Line, Move, Name, Note, Spend, TreeEntry
from pi_agent.session.session import Session

PROVIDER = "pi"  # no provider of ours, so that thinking signed under Pi's prompt is never replayed
_STOPS: dict[str, Stop] = {"length": "max_tokens", "toolUse": "tool_use"}


def import_pi(path: Path, folder: Path, project: Path, warn: Callable[[str], object]) -> Session:
    """A new session in `folder`. Nothing is stored unless the whole file converts."""
    converter = _Converter()
    with path.open("rb") as file:
        version = _version_of(_parse(file.readline(100_000)), path)
        position = 0
        for number, raw in enumerate(file, 2):
            record = _parse(raw)
            if record is None:
                if raw.strip():
                    warn(f"{path}, line {number} is not JSON, and was left out.")
                continue
            position += 1
            try:
                converter.add(_with_ids(record, position) if version == 1 else record)
            except (AttributeError, LookupError, TypeError, ValueError, msgspec.ValidationError) as error:
                raise AgentError(f"{path}, line {number} is not an entry that Pi writes: {error!r}.") from None
            if record["type"] == "context_edit":
                warn(f"{path}, line {number}: an edit of the context was not applied, so the original is in force.")
    if not any(isinstance(line, User) for line in converter.lines):
        raise AgentError(f"{path} holds no prompt, so there is nothing to import.")
    times = [line.time for line in converter.lines if isinstance(line, Entry)]
    session = Session.create(folder, project, created=min(times))
    session.extend([*converter.lines, Move(converter.head)])
    if session.path:
        os.utime(session.path, (max(times), max(times)))  # which is the date that lists show
    return session


def _with_ids(record: Json, position: int) -> Json:
    """Give ids to a record of format 1, which is a plain list. The header has position 0."""
    kept = record.get("firstKeptEntryIndex")
    return record | {
        "id": f"{position:08x}",
        "parentId": f"{position - 1:08x}" if position > 1 else None,
        "firstKeptEntryId": f"{kept:08x}" if kept else None,
    }


class _Converter:
    """Turns Pi's records into our lines.

    In Pi, labels, names and settings are nodes too. Their children go to the nearest ancestor that we keep.
    """

    def __init__(self) -> None:
        self.lines: list[Line] = []
        self.head: str | None = None
        self._nearest: dict[str | None, str | None] = {None: None}
        self._parents: dict[str, str | None] = {}
        self._messages: set[str] = set()

    def add(self, record: Json) -> None:
        """Convert the next record. One that Pi cannot have written raises an error."""
        key = record["id"]
        parent = record.get("parentId")
        if key in self._nearest:
            raise ValueError(f"the id {key} is used twice")
        if parent not in self._nearest:  # it was on a damaged line
            parent = self.head
        self._parents[key] = parent
        self.head = self._nearest[parent]
        entry = self._entry(record)
        if entry:
            entry.id = key
            entry.parent = self.head
            self.head = key
            entry.time = datetime.fromisoformat(record["timestamp"]).timestamp()
            self._keep(entry)
            if not isinstance(entry, Compaction):
                self._messages.add(key)
        elif record["type"] == "session_info":
            self._keep(Name(record.get("name") or ""))
        elif record["type"] == "label":
            target = self._nearest.get(record["targetId"])
            if target:
                self._keep(Label(target, record.get("label") or ""))
        if record.get("usage"):
            self._keep(Spend(_usage(record["usage"])))
        self._nearest[key] = self.head

    def _keep(self, line: Line) -> None:
        """Add a line, after checking its types. A wrong one would be stored as a damaged line."""
        self.lines.append(msgspec.convert(msgspec.to_builtins(line), type(line)))

    def _entry(self, record: Json) -> TreeEntry | None:
        if record["type"] == "compaction":
            return Compaction(record["summary"], self._kept(record["id"], record.get("firstKeptEntryId")))
        if record["type"] == "branch_summary":
            return Note(record["summary"], kind="other")
        if record["type"] == "custom_message":
            return Note(text_of(_blocks(record["content"])), kind="other")
        if record["type"] == "message":
            return _message(record["message"])
        return None

    def _kept(self, compaction: str, first: str | None) -> list[str]:
        """The messages that a compaction keeps: those on its path, from `first` on."""
        path = [compaction]
        while path[-1] != first:
            parent = self._parents[path[-1]]
            if parent is None:
                return []
            path.append(parent)
        return [key for key in reversed(path) if key in self._messages]


def _message(message: Json) -> TreeEntry | None:
    """One of Pi's messages as an entry. None for its own prompt and tools, which have the role "system"."""
    role = message["role"]
    if role == "user":
        return User(_blocks(message["content"]))
    if role == "assistant":
        content = _blocks(message["content"])
        stop = message.get("stopReason", "")
        if stop in ("error", "aborted"):  # so its calls never ran
            content = [block for block in content if not isinstance(block, ToolCall)]
        model = message.get("model", "")
        usage = _usage(message.get("usage") or {})
        return Assistant(content, _STOPS.get(stop, "end_turn"), PROVIDER, model, usage, message.get("errorMessage", ""))
    if role == "toolResult":
        details = message.get("details")
        diff = ""
        if details and message["toolName"] == "edit":
            diff = details.get("patch") or details.get("diff", "")
        content = _blocks(message["content"])
        return ToolResult(message["toolCallId"], message["toolName"], content, message.get("isError", False), diff)
    if role == "bashExecution" and not message.get("excludeFromContext"):
        return Note(f"The user ran `{message['command']}` (exit code {message.get('exitCode')}):\n{message['output']}")
    if role in ("custom", "hookMessage"):
        return Note(text_of(_blocks(message["content"])), kind="other")
    return None


def _blocks(content: str | list[Json]) -> list[Any]:
    if isinstance(content, str):
        return [Text(content)]
    makers: dict[str, Callable[[Json], object]] = {
        "text": lambda block: Text(block["text"]),
        "image": lambda block: Image(block["mimeType"], block["data"]),
        "thinking": lambda block: Thinking(block["thinking"]),
        "toolCall": lambda block: ToolCall(block["id"], block["name"], block.get("arguments") or {}),
    }
    return [makers[block["type"]](block) for block in content]


def _usage(usage: Json) -> Usage:
    tokens = [usage.get(kind, 0) for kind in ("input", "output", "cacheRead", "cacheWrite")]
    return msgspec.structs.replace(Usage(*tokens), cost=usage.get("cost", {}).get("total"))


def _parse(line: bytes) -> Any:
    """One line as JSON, or None. It needs the standard parser, as msgspec refuses JavaScript's lone surrogates."""
    try:
        return well_formed_json(json.loads(line))
    except (ValueError, RecursionError):
        return None


def _version_of(header: Any, path: Path) -> int:
    if not isinstance(header, dict) or header.get("type") != "session":
        raise AgentError(f"{path} is not a session file of Pi or pi-agent: its first line is no session header.")
    version: int = header.get("version", 1)
    if version not in (1, 2, 3):
        raise AgentError(f"{path} has Pi's session format {version!r}, and 1 to 3 can be imported. Upgrade pi-agent.")
    return version
