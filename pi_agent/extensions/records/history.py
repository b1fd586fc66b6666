"""One skill's past: its log, the difference between its versions, and the way back to one."""

import os
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from pi_agent.config.paths import Paths
from pi_agent.core.errors import AgentError
from pi_agent.core.files import read_bytes, write_atomically
from pi_agent.core.messages import Json
from pi_agent.core.text import one_line, table, unified_diff
from pi_agent.extensions.bundle import MAX_BYTES, Bundle
from pi_agent.extensions.discovery import Found, Root
from pi_agent.extensions.rank import Rank
from pi_agent.extensions.records.entries import Origin, Version, local_time
from pi_agent.extensions.records.versions import Content, is_users, record_key

if TYPE_CHECKING:
    from pi_agent.extensions.records.store import RecordStore

_FAILURES_IN_LOG = 3


class SkillHistory:
    """Shows and restores one skill's versions. `found` is None if the skill has been deleted."""

    def __init__(self, paths: Paths, root: Root, name: str, found: Found | None) -> None:
        self._paths = paths
        self._root = root
        self._name = name
        self._found = found
        self._key = record_key(paths, root, name)
        self._folder = root.base / "skills"

    def log_as_json(self, store: "RecordStore") -> list[Json]:
        rows = []
        for version in store.versions(self._key):
            failures = [failure.as_json() for failure in store.failures(self._key, version.number)]
            rows.append(version.as_json() | {"failures": failures})
        return rows

    def log(self, store: "RecordStore") -> str:
        """A table of the versions, and the latest failures."""
        versions = self._versions(store)
        rows = [["VERSION", "TIME", "CALLS", "ERRORS", "SECONDS", "SESSION", "MADE BY"]]
        failures = []
        for version in versions:
            use = version.use
            origin = version.origin
            counts = [f"{use.calls:,}", f"{use.errors:,}", f"{use.seconds:,.2f}"]
            made_by = one_line(origin.prompt) or origin.note or "a change outside a session"
            rows.append([str(version.number), local_time(version.time), *counts, origin.session or "", made_by])
            failures += [f"Version {version.number}, {item}" for item in store.failures(self._key, version.number)]
        parts = [table(rows)]
        if not self._found:
            parts.append("The skill has been deleted. A rollback brings it back.")
        elif self._differs_from(versions[0]):
            parts.append(f"Its files differ from version {versions[0].number}, and have not gone live.")
        if failures:
            parts += ["The latest failures:", *failures[:_FAILURES_IN_LOG]]
        return "\n\n".join(parts)

    def diff(self, store: "RecordStore", number: int | None) -> str:
        """The diff from a version to the files as they are now."""
        now = self._on_disk()
        version = self._choose(store, number, now)
        before = store.content(self._key, version.number).source
        parts = [_difference(name, before.get(name), now.source.get(name)) for name in sorted(before | now.source)]
        return "\n".join(filter(None, parts)) or f"The files are the same as in version {version.number}."

    def save_before_rollback(self, store: "RecordStore", number: int | None) -> tuple[int, Content]:
        """Record the files as they are, and return the version to go back to. Commit this before `restore`."""
        if self._root.rank is Rank.PACK:
            raise AgentError(
                f"{self._name} belongs to the {self._root.label}, whose files are locked. "
                f"Make it your own with `pi-agent skills add {self._name}`, or install another version of the pack."
            )
        now = self._on_disk()
        version = self._choose(store, number, now)
        wanted = store.content(self._key, version.number)
        if wanted.digest == now.digest:
            raise AgentError(f"The files of {self._name} are the same as in version {version.number}.")
        for name in wanted.source | wanted.data | now.source:
            self._check_place(self._folder / name)
        for name in wanted.source.keys() - now.source.keys():  # such as a helper that outlived its skill.py
            if (self._folder / name).exists():
                now.source[name] = read_bytes(self._folder / name, MAX_BYTES)
        if now.source:
            store.add_version(self._key, now, Origin(note="the files as they were before a rollback"), time.time())
        return version.number, wanted

    def restore(self, store: "RecordStore", number: int, wanted: Content) -> str:
        """Put a version's files back, and record them as a new version. Returns what to tell the user."""
        now = self._on_disk()
        replaced = store.versions(self._key)[0]
        is_saved = now.source.items() <= store.content(self._key, replaced.number).source.items()
        if not is_saved:
            raise AgentError(f"{self._name} changed in the meantime, so nothing was restored. Try again.")
        removed = sorted(now.source.keys() - wanted.source.keys())
        for name in removed:
            self._remove(self._folder / name)
        self._write(wanted, now)
        new = store.add_version(self._key, wanted, Origin(note=f"a rollback to version {number}"), time.time())
        lines = [f"Restored version {number} of {self._name}, as version {new}."]
        if removed:
            lines.append(f"Removed {one_line(', '.join(removed), 200)}.")
        if now.source:
            lines.append(f"What it replaced is kept as version {replaced.number}.")
        kept = [name for name, data in now.data.items() if wanted.data.get(name) != data and name not in wanted.source]
        if kept:
            lines.append(f"Its data was left as it is: {one_line(', '.join(kept), 200)}")
        return " ".join(lines)

    def _write(self, wanted: Content, now: Content) -> None:
        """Write the source files that differ, and the data files that are missing."""
        missing_data = {name: data for name, data in wanted.data.items() if not (self._folder / name).exists()}
        for name, data in (wanted.source | missing_data).items():
            if now.source.get(name) != data:
                mode = 0o777 if name in wanted.executable else 0o666
                write_atomically((self._folder / name).resolve(), data, mode)

    def _versions(self, store: "RecordStore") -> list[Version]:
        versions = store.versions(self._key)
        if not versions:
            raise AgentError(f"{self._name} has no versions yet. One is recorded each time a change goes live.")
        return versions

    def _choose(self, store: "RecordStore", number: int | None, now: Content) -> Version:
        """The version of this number or, with none, the newest that differs from the files."""
        versions = self._versions(store)
        digest = now.digest
        for version in versions:
            if version.number == number or (number is None and version.digest != digest):
                return version
        if number is None:
            raise AgentError(f"{self._name} has no version before this one.")
        raise AgentError(f"{self._name} has no version {number}. It has {versions[-1].number} to {versions[0].number}.")

    def _on_disk(self) -> Content:
        found = self._found
        if not found:
            return Content()
        return Content.of(found, Bundle.of_skill(found) if found.files else None)

    def _differs_from(self, version: Version) -> bool:
        try:
            return self._on_disk().digest != version.digest
        except (AgentError, OSError):  # they could be read when the version was recorded
            return True

    def _check_place(self, path: Path) -> None:
        """Refuse a path that a link leads out of the project, since a rollback runs outside the sandbox."""
        for place in (path.parent, path):
            if not (is_users(self._root) or place.resolve().is_relative_to(self._paths.project)):
                raise AgentError(f"Nothing was restored, as a link leads {place} out of the project.")

    def _remove(self, path: Path) -> None:
        path.unlink()
        with suppress(OSError):  # stops at the first folder that is not empty
            for folder in path.relative_to(self._folder).parents[:-1]:
                os.rmdir(self._folder / folder)


def _difference(name: str, before: bytes | None, after: bytes | None) -> str:
    if before == after:
        return ""
    old = before or b""
    new = after or b""
    if b"\0" in old + new:
        return f"The binary file {name} differs."
    return unified_diff(old.decode(errors="replace"), new.decode(errors="replace"), name) or f"{name} differs."
