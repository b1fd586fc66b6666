"""The database that holds every skill's record. SQLite makes it safe for several agents at once, and for a crash."""

import os
import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from hashlib import sha256
from pathlib import Path

from msgspec.structs import astuple

from pi_agent.core.errors import AgentError
from pi_agent.extensions.records.entries import Failure, Origin, Use, Version
from pi_agent.extensions.records.versions import Content

FORMAT = 1
MAX_VERSIONS = 50  # of each skill
MAX_FAILURES = 10
MAX_BYTES = 200_000_000
_WAIT_SECONDS = 20  # for another agent's write

_SCHEMA = """
CREATE TABLE skills (
    skill TEXT PRIMARY KEY, calls INTEGER DEFAULT 0, errors INTEGER DEFAULT 0, seconds REAL DEFAULT 0, last_used REAL
);
CREATE TABLE versions (
    id INTEGER PRIMARY KEY, skill TEXT REFERENCES skills ON DELETE CASCADE, number INTEGER, time REAL,
    digest TEXT, code TEXT, session TEXT, prompt TEXT, note TEXT,
    calls INTEGER DEFAULT 0, errors INTEGER DEFAULT 0, seconds REAL DEFAULT 0, last_used REAL, UNIQUE (skill, number)
);
CREATE TABLE files (
    version INTEGER REFERENCES versions ON DELETE CASCADE, name BLOB, hash TEXT, is_data INTEGER, executable INTEGER,
    PRIMARY KEY (version, name)
);
CREATE TABLE contents (hash TEXT PRIMARY KEY, compressed BLOB);
CREATE TABLE failures (
    id INTEGER PRIMARY KEY, skill TEXT REFERENCES skills ON DELETE CASCADE, version INTEGER,
    time REAL, session TEXT, name TEXT, arguments TEXT, error TEXT
);
CREATE INDEX failures_by_skill ON failures (skill)
"""
_ADD_USE = "calls = calls + ?, errors = errors + ?, seconds = seconds + ?, last_used = max(ifnull(last_used, 0), ?)"


@contextmanager
def open_store(file: Path) -> Iterator["RecordStore"]:
    """Open the record for one transaction. Raises AgentError if the file cannot be used."""
    file.parent.mkdir(mode=0o700, exist_ok=True)
    try:
        with closing(sqlite3.connect(file, timeout=_WAIT_SECONDS, isolation_level=None)) as database:
            database.execute("PRAGMA foreign_keys = ON")
            database.execute("BEGIN IMMEDIATE")
            _check_format(database, file)
            store = RecordStore(database)
            yield store
            store.trim()
            database.execute("COMMIT")
    except (sqlite3.Error, zlib.error) as error:
        message = f"The skills' record, {file}, cannot be used: {error}."
        if not isinstance(error, sqlite3.OperationalError):  # it is damaged, and not merely busy or read-only
            message += " Move it away to start a new one."
        raise AgentError(message) from None


def _check_format(database: sqlite3.Connection, file: Path) -> None:
    """Refuse the database of a newer release, and set up an empty one."""
    (found,) = database.execute("PRAGMA user_version").fetchone()
    if found > FORMAT:
        raise AgentError(f"{file} has format {found}, and this pi-agent reads format {FORMAT}. Upgrade pi-agent.")
    if not found:
        for statement in _SCHEMA.split(";"):
            database.execute(statement)
        database.execute(f"PRAGMA user_version = {FORMAT}")


class RecordStore:
    """Reads and writes the records. A parameter named `skill` is always a `record_key`."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._run = database.execute
        self._has_grown = False

    # Reading

    def totals(self) -> dict[str, Use]:
        """By skill, its use over its whole life."""
        rows = self._run("SELECT skill, calls, errors, seconds, last_used FROM skills")
        return {skill: Use(*use) for skill, *use in rows}

    def versions(self, skill: str) -> list[Version]:
        """A skill's versions, newest first."""
        rows = self._run(
            "SELECT number, time, digest, session, prompt, note, calls, errors, seconds, last_used "
            "FROM versions WHERE skill = ? ORDER BY number DESC",
            [skill],
        )
        return [
            Version(number, time, digest, Origin(session, prompt, note), Use(*use))
            for number, time, digest, session, prompt, note, *use in rows
        ]

    def failures(self, skill: str, version: int) -> list[Failure]:
        """A version's failures, newest first."""
        rows = self._run(
            "SELECT time, session, name, arguments, error FROM failures WHERE skill = ? AND version = ? "
            "ORDER BY id DESC",
            [skill, version],
        )
        return [Failure(*row) for row in rows]

    def content(self, skill: str, number: int) -> Content:
        """A version's files."""
        version, code = self._run(
            "SELECT id, code FROM versions WHERE skill = ? AND number = ?", [skill, number]
        ).fetchone()
        content = Content(code=code)
        for name, compressed, is_data, executable in self._run(
            "SELECT name, compressed, is_data, executable FROM files JOIN contents USING (hash) WHERE version = ?",
            [version],
        ):
            files = content.data if is_data else content.source
            files[os.fsdecode(name)] = zlib.decompress(compressed)
            if executable:
                content.executable.add(os.fsdecode(name))
        return content

    def health(self, skill: str, code: str) -> tuple[Use, list[Failure]]:
        """The use and the failures of this code, in every version that has had it."""
        rows = self._run("SELECT number FROM versions WHERE skill = ? AND code = ?", [skill, code])
        numbers = {number for (number,) in rows}
        use = Use()
        failures = []
        for version in self.versions(skill):
            if version.number in numbers:
                use.calls += version.use.calls
                use.errors += version.use.errors
                failures += self.failures(skill, version.number)
        return use, failures

    def _number_of(self, skill: str, code: str) -> int | None:
        """The newest version that has this code."""
        query = "SELECT max(number) FROM versions WHERE skill = ? AND code = ?"
        number: int | None = self._run(query, [skill, code]).fetchone()[0]
        return number

    # Writing

    def add_version(self, skill: str, content: Content, origin: Origin, time: float) -> int:
        """Record the content that the skill had at `time`, unless that is known already. Returns its number."""
        digest = content.digest
        versions = self.versions(skill)
        # Another agent may have recorded this version already, and even later ones.
        since_then = [version for version in versions if version.time > time]
        for known in versions[: len(since_then) + 1]:
            if known.digest == digest:
                if origin.session and known.origin == Origin():
                    update = "UPDATE versions SET session = ?, prompt = ? WHERE skill = ? AND number = ?"
                    self._run(update, [origin.session, origin.prompt, skill, known.number])
                return known.number
        number = versions[0].number + 1 if versions else 1
        self._run("INSERT OR IGNORE INTO skills (skill) VALUES (?)", [skill])
        added = self._run(
            "INSERT INTO versions (skill, number, time, digest, code, session, prompt, note) VALUES (?,?,?,?,?,?,?,?)",
            [skill, number, time, digest, content.code, *astuple(origin)],
        )
        for name, data in (content.source | content.data).items():
            row = [os.fsencode(name), self._keep(data), name in content.data, name in content.executable]
            self._run("INSERT INTO files VALUES (?,?,?,?,?)", [added.lastrowid, *row])
        self._run("DELETE FROM versions WHERE skill = ? AND number <= ?", [skill, number - MAX_VERSIONS])
        self._has_grown = True
        return number

    def add_use(self, skill: str, code: str, use: Use, failures: list[Failure]) -> None:
        """Count calls and failures for the skill, and for its newest version that has this code."""
        number = self._number_of(skill, code)
        self._run("INSERT OR IGNORE INTO skills (skill) VALUES (?)", [skill])
        self._run(f"UPDATE skills SET {_ADD_USE} WHERE skill = ?", [*astuple(use), skill])
        self._run(f"UPDATE versions SET {_ADD_USE} WHERE skill = ? AND number = ?", [*astuple(use), skill, number])
        for failure in failures:
            self._run("INSERT INTO failures VALUES (NULL,?,?,?,?,?,?,?)", [skill, number, *astuple(failure)])
        self._run(
            "DELETE FROM failures WHERE id IN "
            "(SELECT id FROM failures WHERE skill = ? ORDER BY id DESC LIMIT -1 OFFSET ?)",
            [skill, MAX_FAILURES],
        )

    def move(self, skill: str, to: str) -> None:
        """Let a skill's record follow it to another place, unless that place has a record of its own."""
        if to not in self.totals():
            self._run("PRAGMA defer_foreign_keys = ON")
            for table in ("skills", "versions", "failures"):
                self._run(f"UPDATE {table} SET skill = ? WHERE skill = ?", [to, skill])

    def trim(self) -> None:
        """Past the cap on size, drop the oldest versions. A skill's newest goes last."""
        if not self._has_grown:
            return
        self._drop_unused_contents()
        while self._size() > MAX_BYTES:
            oldest = self._run(
                "SELECT skill, id FROM versions AS this "
                "ORDER BY number = (SELECT max(number) FROM versions WHERE skill = this.skill), time LIMIT 1"
            ).fetchone()
            if not oldest:
                return
            skill, version = oldest
            self._run("DELETE FROM versions WHERE id = ?", [version])
            if not self.versions(skill):
                self._run("DELETE FROM skills WHERE skill = ?", [skill])
            self._drop_unused_contents()

    def _keep(self, data: bytes) -> str:
        """Store a file's content, unless some version has it already. Returns its hash."""
        name = sha256(data).hexdigest()
        if not self._run("SELECT 1 FROM contents WHERE hash = ?", [name]).fetchone():
            self._run("INSERT INTO contents VALUES (?, ?)", [name, zlib.compress(data)])
        return name

    def _drop_unused_contents(self) -> None:
        self._run("DELETE FROM contents WHERE hash NOT IN (SELECT hash FROM files)")

    def _size(self) -> int:
        """The bytes in use. SQLite fills the pages that were freed before it grows the file."""
        query = (
            "SELECT (page_count - freelist_count) * page_size "
            "FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
        )
        return int(self._run(query).fetchone()[0])
