"""Asks a pack's source whether it has moved on. Nothing is installed, and none of the pack's code runs."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from packaging.version import InvalidVersion, Version

from pi_agent.extensions.packs import git
from pi_agent.extensions.packs.lock import Pack
from pi_agent.extensions.packs.sources import Source
from pi_agent.sandbox.launcher import Launcher


class _Tag(NamedTuple):
    """A tag that names a version. Its series is what comes before the number, such as `kit-`."""

    series: str
    version: Version


async def newer_ref(pack: Pack, base: Path, scratch: Path, launcher: Launcher) -> str:
    """A ref that is newer than the pack's: a later version's tag or, for a commit, HEAD. Empty if there is none."""
    is_commit = bool(re.fullmatch(r"[0-9a-f]{7,}", pack.ref)) and pack.commit.startswith(pack.ref)
    if not (is_commit or _parse_tag(pack.ref)):
        return ""
    source = Source.of(pack, base)
    refs = await git.remote_refs(str(source.folder or source.location), scratch, launcher)
    if is_commit:
        has_moved = refs.get("HEAD", pack.commit) != pack.commit
        return "HEAD" if has_moved else ""
    tags = [ref.removeprefix("refs/tags/") for ref in refs if ref.startswith("refs/tags/")]
    return latest_after(pack.ref, tags)


def latest_after(current: str, tags: Iterable[str]) -> str:
    """The highest later tag of the same series, or nothing. A pre-release counts only if `current` is one too."""
    now = _parse_tag(current)
    if not now:
        return ""
    latest = ""
    highest = now.version
    for name in tags:
        tag = _parse_tag(name)
        if not tag or tag.series != now.series or tag.version <= now.version:
            continue
        if tag.version >= highest and (now.version.is_prerelease or not tag.version.is_prerelease):
            latest = name
            highest = tag.version
    return latest


def _parse_tag(name: str) -> _Tag | None:
    """Read a tag such as `v1.2`, `kit-1.2` or `2026-01-31`. None if it names no version."""
    parts = re.fullmatch(r"([\w./+-]*?[/_-])??v?(\d[\w.+-]*)", name, re.ASCII)
    if not parts:
        return None
    series, number = parts.groups(default="")
    try:
        return _Tag(series, Version(re.sub(r"(?<=\d)-(?=\d)", ".", number)))
    except InvalidVersion:
        return None
