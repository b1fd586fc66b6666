"""Takes the secrets out of diffs and stored sessions, for whatever leaves the user's own screen."""

import os
import re
from collections.abc import Callable, Iterable
from copy import copy
from itertools import pairwise
from typing import Any

import msgspec

from pi_agent.config.secret_files import MAX_FILE_BYTES, holds_secrets
from pi_agent.config.secrets import BLANK, Secrets
from pi_agent.core.messages import Assistant, ToolResult, text_of
from pi_agent.core.text import fenced
from pi_agent.session.checkpoints.listing import Stored, is_folder
from pi_agent.session.checkpoints.recorder import Checkpoints
from pi_agent.session.checkpoints.store import Store
from pi_agent.session.diffs import Diff, FileDiff, describe
from pi_agent.session.session import Session

_KEY_LINE = re.compile(r"^([-+ ]\s*)[A-Za-z\d+/=]{16,}\r?$")
_NAME = re.compile(r"[\w.-]+")
_LISTS_VARIABLES = re.compile(r"(^|[;&|]\s*)(env|printenv|export -p)\s*($|[;&|])")


def learn_from_diff(secrets: Secrets, store: Store, diff: Diff) -> None:
    """Have `secrets` know those of both sides, though a file such as `.env` has since changed or gone."""
    secrets.search()
    old = [(file.old_path, file.old) for file in diff.files]
    new = [(file.path, file.new) for file in diff.files]
    _learn_from_files(secrets, store, old + new)


def learn_from_session(secrets: Secrets, session: Session, checkpoints: Checkpoints) -> None:
    """Have `secrets` know those that the session's checkpoints hold, and those that its tools read or wrote."""
    secrets.search()
    store = checkpoints.store
    trees = dict.fromkeys([*session.first_checkpoints.values(), *session.checkpoints.values()])
    kept = [tree for tree in trees if checkpoints.has(session, tree)]
    if kept:
        files: list[tuple[bytes, Stored | None]] = list(store.listing(kept[0]).items())
        for sides in store.sides(list(pairwise(kept))):
            files += [(path, new) for path, (_, new) in sides.items()]
        _learn_from_files(secrets, store, files)
    _learn_from_calls(secrets, session)


def blanked_hunks(file: FileDiff, secrets: Secrets) -> list[str]:
    """The lines of a file's patch, with known secrets and the lines of a private key blanked."""
    if not file.hunks:
        return []
    lines = secrets.blank_known("\n".join(file.hunks)).split("\n")
    if b"PRIVATE KEY-----" in file.patch:
        return [_KEY_LINE.sub(rf"\1{BLANK}", line) for line in lines]
    return lines


def blanked_text(diff: Diff, secrets: Secrets) -> str:
    """A diff as Markdown. What is not a file's exact patch is indented, so that `git apply` passes over it."""
    exact = []
    quoted = []
    for file in diff.files:
        patch = file.patch.decode(errors="replace")
        hunks = blanked_hunks(file, secrets)
        is_exact = patch.encode() == file.patch and hunks == file.hunks and secrets.blank_known(patch) == patch
        if is_exact and file.fits_a_patch and not file.binary:
            exact.append(patch)
        else:
            quoted += [f"  {line}" for line in (f"{file.name}  {describe(file)}", *hunks)]
    parts = []
    if exact:
        parts.append(fenced("".join(exact).removesuffix("\n"), "diff"))
    if quoted:
        parts.append("These are left out of the patch, as it cannot hold their secrets or their bytes:")
        parts.append(fenced("\n".join(quoted)))
    return "\n\n".join(parts)


def blanked_session(session: Session, secrets: Secrets) -> Session:
    """A copy of the session with its secrets blanked.

    Blank before anything else, since a secret that was cut short or escaped is no longer found.
    """
    blank = secrets.blank_known
    result = copy(session)
    result.name = blank(session.name)
    result.labels = {key: blank(label) for key, label in session.labels.items()}
    result.entries = {}
    for key, entry in session.entries.items():
        plain = msgspec.to_builtins(entry)
        blanked = _blank_json(plain, blank)
        result.entries[key] = entry if blanked == plain else msgspec.convert(blanked, type(entry))
    return result


def _blank_json(value: Any, blank: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: _blank_json(item, blank) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_blank_json(item, blank) for item in value]
    return blank(value) if isinstance(value, str) else value


def _learn_from_files(secrets: Secrets, store: Store, files: Iterable[tuple[bytes, Stored | None]]) -> None:
    names = {}
    for path, item in files:
        name = os.fsdecode(os.path.basename(path))
        if item and item.mode and not is_folder(item) and holds_secrets(name):
            names[item.blob] = name
    if not names:
        return
    for name, data in zip(names.values(), store.read(list(names)), strict=True):
        secrets.learn(name, data[:MAX_FILE_BYTES].decode(errors="replace"))


def _learn_from_calls(secrets: Secrets, session: Session) -> None:
    """Learn the secrets that tools read or wrote. An older session may hold what `cat .env` printed."""
    named: dict[str, str] = {}  # by call
    for entry in session.entries.values():
        for call in entry.calls if isinstance(entry, Assistant) else ():
            subject = str(call.arguments.get("path") or call.arguments.get("command") or "")[:4_000]
            names = [name for name in _NAME.findall(subject) if holds_secrets(name) and name != "process.env"]
            if names or _LISTS_VARIABLES.search(subject):
                named[call.id] = names[0] if names else ""
                secrets.learn(named[call.id], f"{subject}\n{call.arguments.get('content', '')}")
        if isinstance(entry, ToolResult) and entry.call_id in named:
            unsigned = re.sub(r"(?m)^[-+]", "", entry.diff)
            secrets.learn(named[entry.call_id], f"{text_of(entry.content)}\n{unsigned}"[:MAX_FILE_BYTES])
