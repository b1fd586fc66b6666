"""Makes a pack of skills and prompts that the project or the user has, or brings such a pack up to date."""

import shutil
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from pi_agent.config.documents import save_toml
from pi_agent.config.paths import Paths
from pi_agent.core.errors import AgentError
from pi_agent.core.events import Question
from pi_agent.core.files import scratch_folder, write_atomically
from pi_agent.extensions.discovery import Discovered, own_roots
from pi_agent.extensions.packs.contents import PackFolder
from pi_agent.extensions.packs.layout import NotAPack, Parts, kind_and_name, lay_out, pick
from pi_agent.extensions.packs.lock import check
from pi_agent.extensions.packs.sources import MANIFEST, MANIFEST_VERSION, name_for
from pi_agent.extensions.review import Proposal, question_about
from pi_agent.extensions.tree import Tree


@dataclass
class _Gathered:
    """The files of some parts, with a note for each file that was left out."""

    tree: Tree
    notes: list[str] = field(default_factory=list)


def create_pack(folder: Path, names: Sequence[str], paths: Paths, confirm: Callable[[Question], None]) -> list[str]:
    """Copy the named skills and prompts, or all of the project's, into a pack. Returns the lines of a report.

    `confirm` is asked before an existing pack is changed, and raises unless the user agrees.
    """
    parts = _own_parts(names, paths)
    if folder.exists() and any(folder.iterdir()):
        if any(path.is_relative_to(folder) for path in parts.values()) and not (folder / MANIFEST).exists():
            raise AgentError(f"{folder} holds the very skills to pack. Give another folder, such as ../team-kit.")
        return _update(folder, parts, paths, confirm)
    manifest = {"name": check("name", name_for(str(folder))), "description": ""}
    gathered = _gather(folder.name, parts)
    with scratch_folder(folder.parent) as scratch:
        gathered.tree.write_to(scratch / "pack")
        save_toml(scratch / "pack" / MANIFEST, MANIFEST_VERSION, manifest, 0o666)
        (scratch / "pack").rename(folder)
    return [f"Created the pack {folder}:", *(f"  {line}" for line in [*sorted(parts), *gathered.notes])]


def _own_parts(names: Sequence[str], paths: Paths) -> Parts:
    """The named skills and prompts, be they the project's or the user's. With no names, all of the project's."""
    scan = Discovered([root for root in own_roots(paths) if names or root.base == paths.project])
    parts = {f"prompts/{path.name}": path for path in reversed(scan.prompts)}
    for found in reversed(scan.skills):
        if found.path.is_dir():
            parts[f"skills/{found.path.name}"] = found.path
        else:  # a single file, and perhaps its test
            parts |= {f"skills/{name}": Path(path) for name, path in found.files.items()}
    if not parts:
        raise AgentError("There are no skills or prompts to pack. `pi-agent skills new NAME` creates a skill.")
    return pick(parts, names)


def _gather(name: str, parts: Parts) -> _Gathered:
    """Read the parts into one tree."""
    files: dict[str, bytes] = {}
    executable: set[str] = set()
    notes = []
    for place, path in sorted(parts.items()):
        source = PackFolder(path)
        tree = source.read(name, {place: source.root})
        files |= tree.files
        executable |= tree.executable
        notes += [f"{place}: {note}" for note in sorted(source.left_out)]
    return _Gathered(Tree(name, files, frozenset(executable)), notes)


def _update(folder: Path, parts: Parts, paths: Paths, confirm: Callable[[Question], None]) -> list[str]:
    """Replace the pack's parts of these names, wherever it keeps them. All else in the folder stays."""
    pack = PackFolder(folder)
    held = _held_parts(pack)
    places = {place: str(path.relative_to(folder)) for place, path in held.items()}
    places |= _new_places(folder, held, parts)
    given = set(map(kind_and_name, parts))
    replaced = {place for place in held if kind_and_name(place) in given}
    before = pack.read(folder.name, {places[place]: path for place, path in held.items() if place in replaced})
    gathered = _gather(folder.name, {places.get(place, place): path for place, path in parts.items()})
    after = gathered.tree
    changed = after.differences(before)
    if not changed:
        return [f"The pack {folder} is up to date.", *gathered.notes]
    for name in changed:
        if (folder / name).resolve() != folder / name:
            raise AgentError(f"{folder / name} is reached through a link, so the pack was left as it is.")
    kept = [f"It keeps {places[place]}." for place in sorted(held) if place not in replaced]
    confirm(question_about([Proposal(before, after, [*kept, *gathered.notes])], "Update"))
    trash = _replace_files(folder, changed, after, paths)
    report = [f"Updated the pack {folder}:", *(f"  {name}" for name in changed)]
    if trash:
        report.append(f"What was replaced is in {trash}.")
    return report


def _held_parts(pack: PackFolder) -> Parts:
    """The parts that an existing pack has. Raises AgentError if the folder is something else."""
    if pack.is_skill(pack.root):
        raise AgentError(f"{pack.root} is a single skill, and was left as it is. Copy your files into it.")
    try:
        return lay_out(pack, "")
    except NotAPack as error:
        if (pack.root / MANIFEST).is_file():
            return {}
        raise AgentError(f"{pack.root} is not empty, and was left as it is. {error}") from None


def _new_places(folder: Path, held: Parts, parts: Parts) -> dict[str, str]:
    """Where new skills go, if the pack keeps its skills outside skills/. A skill in skills/ would hide all of them."""
    homes = [path.parent.relative_to(folder) for place, path in held.items() if place.startswith("skills/")]
    if not homes or any(home.is_relative_to("skills") for home in homes):
        return {}
    places = {}
    for place, path in parts.items():
        if place in held or not place.startswith("skills/"):
            continue
        if not path.is_dir():
            raise AgentError(
                f"{folder} keeps its skills outside skills/, where each must be a folder, and was left as it is. "
                f"Make {place} a folder with a skill.py."
            )
        places[place] = str(homes[0] / path.name)
        if (folder / places[place]).exists():
            raise AgentError(f"{folder / places[place]} is in the way, so the pack was left as it is.")
    return places


def _replace_files(folder: Path, changed: list[str], after: Tree, paths: Paths) -> Path | None:
    """Write the changed files. The old ones may be uncommitted work, so they go to the trash, which is returned."""
    old = [name for name in changed if (folder / name).exists()]
    trash = _move_to_trash(folder, old, paths) if old else None
    for name in changed:
        if name in after.files:
            mode = 0o777 if name in after.executable else 0o666
            write_atomically(folder / name, after.files[name], mode)
    return trash


def _move_to_trash(folder: Path, names: list[str], paths: Paths) -> Path:
    """Move these files of a pack to a new trash folder, and return that."""
    trash = paths.new_trash_folder(folder.name)
    for name in sorted(names, reverse=True):  # so that a folder's files go before the folder
        if not (folder / name).exists():
            continue
        (trash / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.move(folder / name, trash / name)
        with suppress(OSError):  # stops at the first folder that is not empty
            for parent in Path(name).parents[:-2]:
                (folder / parent).rmdir()
    return trash
