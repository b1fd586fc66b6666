"""Finds what in the cache cannot simply be made again: approved and last good versions, and their packages."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from pi_agent.config.documents import parse_toml
from pi_agent.config.identity import known_folders
from pi_agent.config.paths import Paths
from pi_agent.core.errors import AgentError
from pi_agent.core.files import read_text
from pi_agent.extensions.bundle import Bundle
from pi_agent.extensions.packs.lock import LOCK_FILE, Pack, read_lock
from pi_agent.extensions.workers.environments import packages_folder


def needed_names(paths: Paths) -> set[str]:
    """The names of the needed items in `cache/packages/` and, up to their first dot, in `cache/skills/`.

    Raises AgentError if a record is damaged, since nothing is then known to be unneeded.
    """
    records = list(_trust_records(paths))
    digests = {digest for record in records for digest in record.get("latest", {}).values()}
    last_good = dict(_last_good_versions(paths))
    digests.update(last_good.values())
    names = digests | set(last_good)
    if any((paths.cache / "packages").glob("*")):
        lists = [_dependencies(paths.snapshots / digest) for digest in digests]
        lists += [pins for pack in locked_packs(paths) for pins in pack.pins.values()]
        names.update(packages_folder(paths, requirements).name for requirements in lists)
    return names


def locked_packs(paths: Paths) -> Iterator[Pack]:
    """The packs in the user's lock, and in that of each project that is known."""
    for folder in (paths.home, *(Path(record["project"]) for record in _trust_records(paths))):
        yield from read_lock(folder / LOCK_FILE).values()


def _trust_records(paths: Paths) -> Iterator[dict[str, Any]]:
    """The trust records of the projects that still exist. In each, "project" is where its folder is now."""
    folders = {folder.key: folder for folder in known_folders(paths.home)}
    alive = {folder.project for folder in folders.values() if folder.is_at_its_path()}
    for file in (paths.home / "trust").glob("*.toml"):
        record = parse_toml(read_text(file), file)
        folder = folders.get(file.stem)
        if folder and folder.project in alive:
            yield record | {"project": str(folder.path)}
        elif os.path.isdir(record.get("project", "")):
            yield record


def _last_good_versions(paths: Paths) -> Iterator[tuple[str, str]]:
    """The name of each `.last-good` file, with the digest in it, unless its skill is gone."""
    for file in paths.snapshots.glob("*.last-good"):
        digest, _, skill = file.read_bytes().partition(b"\n")
        if not skill or os.path.exists(skill):
            yield file.stem, digest.decode(errors="replace")


def _dependencies(snapshot: Path) -> list[str]:
    """What the skill in a snapshot depends on."""
    scripts = {file.name: file.read_bytes() for file in snapshot.glob("*.py") if file.is_file()}
    with suppress(AgentError):  # a skill with a bad header has no packages
        return list(Bundle("", scripts).needs().dependencies)
    return []
