"""The one SQLite file in which `serve` keeps a project's state. It lies under the home, where no tool can reach it."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

from pi_agent.config.paths import Paths
from pi_agent.core.errors import AgentError

VERSION = 1
_BUSY_SECONDS = 10  # to wait for another process's transaction
_CACHE_KB = 200  # the default would fill 2 MB with old messages, which the system caches anyway


def database_file(paths: Paths) -> Path:
    return paths.serve / "state.sqlite"


class Database:
    """A connection, for one thread. Each part adds its own tables, and several processes may have the file open.

    A statement outside `transaction` is saved at once. SQLite's failures are raised as AgentError.
    """

    def __init__(self, paths: Paths) -> None:
        self.file = database_file(paths)
        for folder in (paths.serve.parent, paths.serve):
            folder.mkdir(mode=0o700, exist_ok=True)
        with self._explaining():
            self._connection = sqlite3.connect(self.file, timeout=_BUSY_SECONDS, isolation_level=None)
        self._connection.row_factory = sqlite3.Row
        try:
            self._check_version()
            self.run(f"PRAGMA cache_size = -{_CACHE_KB}")
        except AgentError:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._connection.close()

    def add_tables(self, schema: str) -> None:
        """Run a script of `CREATE ... IF NOT EXISTS` statements. Call it outside any transaction."""
        with self._explaining():
            self._connection.executescript(schema)

    def run(self, statement: str, *values: Any) -> list[sqlite3.Row]:
        """Run one statement, and return its rows. `RETURNING` gives those that it changed."""
        with self._explaining():
            return self._connection.execute(statement, values).fetchall()

    def first(self, statement: str, *values: Any) -> sqlite3.Row | None:
        """Run one statement, and return its first row if it has any."""
        rows = self.run(statement, *values)
        return rows[0] if rows else None

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Save all of the block's changes or none, with no other writer in between. Never await inside it.

        Inside another transaction, it is part of that one.
        """
        if self._connection.in_transaction:
            yield
            return
        self.run("BEGIN IMMEDIATE")
        try:
            yield
            self.run("COMMIT")
        except BaseException:
            self._connection.rollback()
            raise

    def _check_version(self) -> None:
        """Refuse a newer format, and set up a new file."""
        version = self.run("PRAGMA user_version")[0][0]
        if version > VERSION:
            raise AgentError(f"{self.file} has format {version}, from a newer pi-agent. Upgrade to open it.")
        if version == 0:
            self.run("PRAGMA journal_mode = WAL")
            self.run(f"PRAGMA user_version = {VERSION}")

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise AgentError(f"{self.file} cannot be used: {error}.") from error
