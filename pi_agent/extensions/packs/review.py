"""What the user is shown before agreeing to a pack."""

from collections import Counter
from contextlib import suppress

from pi_agent.config.paths import Paths
from pi_agent.core.errors import AgentError
from pi_agent.core.text import one_line, unified_diff
from pi_agent.extensions.bundle import Bundle
from pi_agent.extensions.discovery import Root, Scan
from pi_agent.extensions.packs.contents import File, Files
from pi_agent.extensions.packs.lock import Pack
from pi_agent.extensions.packs.store import LockedPacks, lock_entry
from pi_agent.extensions.skills.documents import split_frontmatter
from pi_agent.extensions.trust import Trust, requests_of


def code_in(root: Root) -> dict[str, Bundle]:
    """By name, the skills whose code the agent would run."""
    bundles = {found.name: Bundle.of_skill(found) for found in Scan([root]).skills}
    return {name: bundle for name, bundle in bundles.items() if bundle.imports_pi_agent()}


def pack_bundles(paths: Paths) -> list[Bundle]:
    """All that needs approval in those of the project's packs that are on this machine."""
    packs, bundles = LockedPacks(paths, Trust(paths), user=False), []
    with suppress(AgentError):  # a damaged lock loads nothing, and every run says so
        for pack in filter(packs.is_intact, packs.locked().values()):
            bundles += [lock_entry(pack), *code_in(packs.root(pack)).values()]
    return bundles


def overview(files: Files, code: dict[str, Bundle]) -> list[str]:
    """A line for each skill and prompt, with whatever in it can run."""
    lines = []
    for place, count in sorted(Counter("/".join(name.split("/")[:2]) for name in files).items()):
        document = files.get(place if place.endswith(".md") else f"{place}/SKILL.md")
        about = split_frontmatter(_text(document).replace("\r\n", "\n"))[0].get("description", "")
        lines.append(f"  {place}{f' ({count} files)' * (count > 1)}  {one_line(about, 70)}".rstrip())
    if scripts := sorted(name.removeprefix("skills/") for name, file in files.items() if file.executable):
        lines.append(f"Executable: {', '.join(scripts)}")
    return lines + [f"{name} runs code{requests_of(bundle)}" for name, bundle in code.items()]


def changes(before: Files, after: Files, code: dict[str, Bundle]) -> list[str]:
    """The diff. With nothing to compare with, only the code is shown: a collection's prose runs to megabytes."""
    if not before:
        folders = tuple(f"skills/{name}/" for name in code)
        singles = {f"skills/{name}" for bundle in code.values() for name in bundle.files}
        after = {name: file for name, file in after.items() if name.startswith(folders) or name in singles}
    lines = []
    for name in sorted(name for name in before | after if before.get(name) != after.get(name)):
        old, new = before.get(name), after.get(name)
        lines.append(f"=== {name}: {_kind(old)} -> {_kind(new)}" if old else f"=== {name}: new, {_kind(new)}")
        if not any(file and b"\0" in file.data and not name.endswith(".py") for file in (old, new)):
            lines += unified_diff(_text(old), _text(new), name).split("\n")[2:]
    return lines


def version_changes(before: Pack | None, after: Pack) -> list[str]:
    old, new = (
        {f"{skill} needs {pin}" for skill, pins in pack.dependencies.items() for pin in pins} if pack else set()
        for pack in (before, after)
    )
    return [f"-{line}" for line in sorted(old - new)] + [f"+{line}" for line in sorted(new - old)]


def _kind(file: File | None) -> str:
    return f"{len(file.data):,} bytes{', executable' * file.executable}" if file else "removed"


def _text(file: File | None) -> str:
    return file.data.decode("utf-8-sig", "replace") if file else ""
