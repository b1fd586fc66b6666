"""Asks a pack's source whether it has moved on. Nothing is installed, and none of the pack's code runs."""

import re
from collections.abc import Iterable
from pathlib import Path

from packaging.version import InvalidVersion, Version

from pi_agent.extensions.packs import git
from pi_agent.extensions.packs.lock import Pack
from pi_agent.extensions.packs.sources import Source
from pi_agent.sandbox.launcher import Launcher


async def newer_ref(pack: Pack, base: Path, scratch: Path, launcher: Launcher) -> str:
    """What has succeeded a pack's ref, if anything: a later version's tag or, for a commit, the source's HEAD."""
    is_commit = bool(re.fullmatch(r"[0-9a-f]{7,}", pack.ref)) and pack.commit.startswith(pack.ref)
    if not (is_commit or _as_version(pack.ref)):
        return ""
    source = Source.of(pack, base)
    refs = await git.remote_refs(str(source.folder or source.location), scratch, launcher)
    if is_commit:
        return "" if refs.get("HEAD", pack.commit) == pack.commit else "HEAD"
    return latest_after(pack.ref, (ref.removeprefix("refs/tags/") for ref in refs if ref.startswith("refs/tags/")))


def latest_after(current: str, tags: Iterable[str]) -> str:
    """The highest later tag of the same series, or nothing. A release is never succeeded by a pre-release."""
    now = _as_version(current)
    if not now:
        return ""
    series, version = now
    later = {}
    for tag in tags:
        other = _as_version(tag)
        if not other or other[0] != series:
            continue
        if other[1] > version and (version.is_prerelease or not other[1].is_prerelease):
            later[other[1]] = tag
    return later[max(later)] if later else ""


def _as_version(tag: str) -> tuple[str, Version] | None:
    """The series and the version of a tag such as `v1.2`, `kit-1.2` or `2026-01-31`."""
    parts = re.fullmatch(r"([\w./+-]*?[/_-])??v?(\d[\w.+-]*)", tag, re.ASCII)
    if not parts:
        return None
    try:
        return parts[1] or "", Version(re.sub(r"(?<=\d)-(?=\d)", ".", parts[2]))
    except InvalidVersion:
        return None
