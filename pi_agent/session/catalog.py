"""Finds, copies and deletes sessions. Listing is on the start-up path, so it loads no session and imports little."""

import mmap
import os
import re
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress
from glob import escape
from itertools import count
from pathlib import Path

import msgspec

from pi_agent.config.identity import known_folders
from pi_agent.config.paths import Paths
from pi_agent.core.errors import AgentError, explain
from pi_agent.core.files import remove, write_atomically
from pi_agent.core.messages import User
from pi_agent.core.text import one_line
from pi_agent.session.entries import Name
from pi_agent.session.locate import SUBAGENTS, project_folders, session_files
from pi_agent.session.log import LogWriter, SessionBusy, parse_header, read_log
from pi_agent.session.session import Session
from pi_agent.session.tree import typed_text

_INDEX = "index-v1"
_MATCHES_LISTED = 10
Warn = Callable[[str], object]


class Summary(msgspec.Struct, gc=False):
    """What a list shows of a session."""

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
    subagent: bool = False  # in a search, whether it is the transcript of a sub-agent of `origin`


def list_sessions(paths: Paths, *, everywhere: bool = False, warn: Warn | None = None) -> list[Summary]:
    """Newest first. A file that cannot be read is left out, and `warn` is told why."""
    folders = project_folders(paths)
    if everywhere:
        folders = list((paths.home / "sessions").glob("*/"))
    found = {summary.path: summary for folder in folders for summary in _summaries(folder, warn)}
    return sorted(found.values(), key=lambda summary: -summary.modified)


def find_session(paths: Paths, reference: str) -> Path:
    """The file for a path, a name, or a unique prefix of the id of a session of any project."""
    is_path = "/" in reference or reference.endswith(".jsonl")
    file = paths.cwd / os.path.expanduser(reference)
    if is_path and os.path.exists(file):
        return file.resolve()
    files: list[Path] = []
    if reference and not is_path:
        for folders in ("*", "*/*", f"*/linked-*/{SUBAGENTS}"):
            files += (paths.home / "sessions").glob(f"{folders}/{escape(reference)}*.jsonl")
    if reference and not any(file.stem == reference for file in files):
        files += [Path(item.path) for item in _named(paths, reference)]
    matches = {file.resolve() for file in files}
    if len(matches) > 1:
        raise AgentError(f"{reference!r} matches {len(matches)} sessions. Give one's id:\n{_describe(matches)}")
    if not matches:
        problem = f"{reference}: No such file." if is_path else f"No session has the id or name {reference!r}."
        raise AgentError(f"{problem} `pi-agent sessions list --all` lists the sessions.")
    return matches.pop()


def workplace(here: Paths, session: Session) -> Paths | None:
    """The folder that the session has checkpoints of: this one, or else another, wherever that has moved to.

    In place of a worktree that has been removed, it is this one, if that is of the same project.
    """
    from pi_agent.session.checkpoints.store import stores_of

    keys = {store.folder.name for store in stores_of(here, session.id)}
    if here.folder_key in keys:
        return here
    folders = [folder for folder in known_folders(here.home) if folder.key in keys]
    first = Path(session.header.project)
    for path in (first, *(folder.path for folder in folders)):
        there = Paths(here.home, path, path)
        if path.is_dir() and there.folder_key in keys:
            return there
    return here if any(folder.project == here.project_key for folder in folders) else None


def fork_session(paths: Paths, session: Session, folder: Path | None, *, imported: bool = False) -> Session:
    """A copy in this project, with its own name and claim to the checkpoints. An imported one keeps a free name."""
    from pi_agent.session.checkpoints.store import stores_of

    name = _name_for_copy(paths, session, imported) if folder else ""
    copy = session.fork(folder, paths.project, name)
    if not copy.stored:
        return copy
    for store in stores_of(paths, session.id):
        store.share(session.id, copy.id)
    if paths.seen_by(session.id).is_dir():
        shutil.copytree(paths.seen_by(session.id), paths.seen_by(copy.id))
    return copy


def delete_session(paths: Paths, path: Path) -> None:
    """Delete a session with its checkpoints and its sub-agents' sessions. Of a copied file, delete only the file."""
    from pi_agent.session.checkpoints.cleaning import release
    from pi_agent.session.checkpoints.store import stores_of

    session_id = read_log(path)[0].id
    doomed = {session_id: path}
    is_copy = any(
        item.id == session_id and not path.samefile(item.path) for item in list_sessions(paths, everywhere=True)
    )
    subagents = [summarise(str(file)) for file in (path.parent / SUBAGENTS).rglob("*.jsonl") if _is_readable(file)]
    for subagent in sorted(subagents, key=lambda summary: summary.created):
        if subagent.origin in doomed and not is_copy:
            doomed[subagent.id] = Path(subagent.path)
    with ExitStack() as locks:
        for file in doomed.values():
            try:
                locks.enter_context(closing(LogWriter(file)))
            except SessionBusy:
                raise AgentError(f"{file} is open in another process, so nothing was deleted.") from None
        for file in reversed(doomed.values()):
            file.unlink()
        if not is_copy:
            for doomed_id in doomed:
                remove(paths.seen_by(doomed_id))
            for store in stores_of(paths, session_id):
                release(store, session_id)
    list_sessions(paths, everywhere=True)  # takes its first prompt out of the index


def _named(paths: Paths, name: str) -> list[Summary]:
    """The sessions with this name: of this folder, or else of this project, or else of any."""
    in_project = [item for item in list_sessions(paths) if item.name == name]
    here = [item for item in in_project if paths.is_or_was(item.project)]
    return here or in_project or [item for item in list_sessions(paths, everywhere=True) if item.name == name]


def _name_for_copy(paths: Paths, session: Session, imported: bool) -> str:
    """Such as "Parser (fork 2)". A session with no name goes by its first prompt."""
    taken = {item.name for item in list_sessions(paths)}
    if imported and (not session.name or session.name not in taken):
        return session.name
    prompt = next(filter(None, map(typed_text, session.entries.values())), "")
    stem = re.sub(r" \(fork( \d+)?\)$", "", session.name or one_line(prompt, 40))
    names = (f"{stem} (fork {number})" if number > 1 else f"{stem} (fork)" for number in count(1))
    return next(name.strip() for name in names if name.strip() not in taken)


def _describe(files: set[Path]) -> str:
    """A line for each of these sessions, newest first."""
    found = [summarise(str(file)) for file in files if _is_readable(file)]
    lines = []
    for item in sorted(found, key=lambda item: -item.modified)[:_MATCHES_LISTED]:
        when = time.strftime("%Y-%m-%d %H:%M", time.localtime(item.modified))
        project = one_line(os.path.basename(item.project), 20)
        lines.append(f"  {item.id}  {when}  {project}  {one_line(item.prompt, 30)}")
    if len(files) > len(lines):
        lines.append(f"  and {len(files) - len(lines):,} more")
    return "\n".join(lines)


def _summaries(folder: Path, warn: Warn | None) -> Iterator[Summary]:
    """The sessions in a folder. Its index is only a cache: a file whose size or time has changed is read again."""
    known: dict[str, Summary] = {}
    with suppress(OSError, msgspec.DecodeError):
        known = msgspec.json.decode((folder / _INDEX).read_bytes(), type=dict[str, Summary])
    index = {}
    for file in session_files(folder):
        try:
            status = os.stat(file)
            summary = known.get(file)
            if not summary or (summary.size, summary.modified) != (status.st_size, status.st_mtime):
                summary = summarise(file)
            index[file] = summary
        except (AgentError, OSError) as error:
            if warn:
                warn(explain(error))
    if index != known:
        with suppress(OSError, UnicodeEncodeError):
            write_atomically(folder / _INDEX, msgspec.json.encode(index))
    return iter(index.values())


def summarise(path: str) -> Summary:
    """Read a session's header, name and first prompt, and parse nothing else of its file."""
    with open(path, "rb") as file:
        status = os.fstat(file.fileno())
        header = parse_header(file.readline(100_000), path)
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            name = ""
            prompt = ""
            with suppress(msgspec.DecodeError, UnicodeDecodeError):
                name = msgspec.json.decode(_line_at(data, data.rfind(b'\n{"type":"name"')), type=Name).name
            with suppress(msgspec.DecodeError, UnicodeDecodeError):
                prompt = typed_text(msgspec.json.decode(_line_at(data, data.find(b'\n{"type":"user"')), type=User))
    return Summary(
        id=header.id,
        name=name,
        path=path,
        project=header.project,
        created=header.time,
        modified=status.st_mtime,
        size=status.st_size,
        prompt=one_line(prompt, 200),
        origin=header.origin,
    )


def _line_at(data: mmap.mmap, newline: int) -> bytes:
    """The line after the newline at this position, or nothing for the -1 of a search that failed."""
    return b"" if newline < 0 else data[newline + 1 : data.find(b"\n", newline + 1)]


def _is_readable(file: Path) -> bool:
    with suppress(AgentError, OSError):
        return bool(read_log(file))
    return False
