"""Lists, searches and deletes sessions. Listing is on the start-up path, so it loads no session and imports little."""

import mmap
import os
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import msgspec

from pi_agent.config.paths import Paths
from pi_agent.core.errors import AgentError, explain
from pi_agent.core.files import write_atomically
from pi_agent.core.messages import User, text_of
from pi_agent.core.text import one_line
from pi_agent.session.entries import Name
from pi_agent.session.locate import SUBAGENTS, project_folder, session_files
from pi_agent.session.log import LogWriter, SessionBusy, parse_header, read_log
from pi_agent.session.session import Session
from pi_agent.session.tree import entry_text, is_conversation

_INDEX = "index-v1"
Warn = Callable[[str], object]


class Summary(msgspec.Struct, gc=False):
    id: str
    name: str
    path: str
    project: str
    created: float
    modified: float
    size: int
    prompt: str  # the start of the first one, on one line
    origin: str | None = None
    match: str = ""  # in a search, the text around the first word


def list_sessions(paths: Paths, *, everywhere: bool = False, warn: Warn | None = None) -> list[Summary]:
    """Newest first. A file that cannot be read is left out, and `warn` is told why."""
    folders = (paths.home / "sessions").glob("*/") if everywhere else [project_folder(paths)]
    found = {summary.path: summary for folder in folders for summary in _summaries(folder, warn)}
    return sorted(found.values(), key=lambda summary: -summary.modified)


def search_sessions(paths: Paths, words: list[str], warn: Warn | None = None) -> list[Summary]:
    """The sessions of any project that hold every word, in any case and on any branch."""
    words = [word.lower() for word in words]
    # These look the same in JSON, so a file without them need not be parsed.
    plain = [word.encode() for word in words if re.fullmatch(r"[ !#-\[\]-~]+", word)]
    found = []
    for summary in list_sessions(paths, everywhere=True, warn=warn):
        try:
            if all(map(Path(summary.path).read_bytes().lower().__contains__, plain)):
                session = Session.read(Path(summary.path), salvage=True)
                texts = map(entry_text, filter(is_conversation, session.entries.values()))
                text = "\n".join([*texts, session.name, *session.labels.values()])
                if words and min(places := list(map(text.lower().find, words))) >= 0:
                    summary.match = one_line(text[max(0, places[0] - 30) : places[0] + 200], 100)
                    found.append(summary)
        except (AgentError, OSError) as error:
            if warn:
                warn(explain(error))
    return found


def delete_session(paths: Paths, path: Path) -> None:
    """Delete a session with those of its sub-agents, and free the checkpoints that no fork uses."""
    from pi_agent.session.store import release

    doomed = {read_log(path)[0].id: path}
    helpers = [_summarise(str(file)) for file in (path.parent / SUBAGENTS).rglob("*.jsonl") if _is_readable(file)]
    for helper in sorted(helpers, key=lambda summary: summary.created):
        if helper.origin in doomed:
            doomed[helper.id] = Path(helper.path)
    with ExitStack() as locks:
        for file in doomed.values():
            try:
                locks.enter_context(closing(LogWriter(file)))
            except SessionBusy:
                raise AgentError(f"{file} is open in another process, so nothing was deleted.") from None
        forks = [item for item in list_sessions(paths, everywhere=True) if item.origin and item.id not in doomed]
        heirs = {tree: fork.id for fork in forks for tree in _trees(Path(fork.path))}
        for session_id, file in reversed(doomed.items()):
            file.unlink()
            release(paths, session_id, heirs)
    list_sessions(paths, everywhere=True)  # takes its first prompt out of the index


def _summaries(folder: Path, warn: Warn | None) -> Iterator[Summary]:
    """The index is only a cache: a file whose size or time differs from it is read again."""
    known: dict[str, Summary] = {}
    with suppress(OSError, msgspec.DecodeError):
        known = msgspec.json.decode((folder / _INDEX).read_bytes(), type=dict[str, Summary])
    index = {}
    for file in session_files(folder):
        try:
            status, summary = os.stat(file), known.get(file)
            if not summary or (summary.size, summary.modified) != (status.st_size, status.st_mtime):
                summary = _summarise(file)
            index[file] = summary
        except (AgentError, OSError) as error:
            if warn:
                warn(explain(error))
    if index != known:
        with suppress(OSError, UnicodeEncodeError):
            write_atomically(folder / _INDEX, msgspec.json.encode(index))
    return iter(index.values())


def _summarise(path: str) -> Summary:
    with open(path, "rb") as file:
        status, header = os.fstat(file.fileno()), parse_header(file.readline(100_000), path)
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            name = prompt = ""
            with suppress(msgspec.DecodeError, UnicodeDecodeError):
                name = msgspec.json.decode(_line_at(data, data.rfind(b'\n{"type":"name"')), type=Name).name
            with suppress(msgspec.DecodeError, UnicodeDecodeError):
                prompt = text_of(msgspec.json.decode(_line_at(data, data.find(b'\n{"type":"user"')), type=User).content)
    times = header.time, status.st_mtime
    return Summary(header.id, name, path, header.project, *times, status.st_size, one_line(prompt, 200), header.origin)


def _line_at(data: mmap.mmap, newline: int) -> bytes:
    return b"" if newline < 0 else data[newline + 1 : data.find(b"\n", newline + 1)]


def _is_readable(file: Path) -> bool:
    with suppress(AgentError, OSError):
        return bool(read_log(file))
    return False


def _trees(file: Path) -> list[str]:
    return [tree.decode() for tree in re.findall(rb'"tree": ?"(\w+)"', file.read_bytes())]
