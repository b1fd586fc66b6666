"""Gives a project a working copy of each pack skill that installs things in its own folder, as with `npm install`.

Tools cannot write to the store, which all projects share. They can write to a working copy. So only its SKILL.md is
ever loaded, and its files are compared with the store's at each prompt.
"""

import os
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from pi_agent.config.paths import Paths
from pi_agent.core.events import Emit, Notice
from pi_agent.core.files import locked, scratch_folder
from pi_agent.extensions.packs.contents import NOT_CONTENT
from pi_agent.extensions.packs.lock import Pack

_MANIFESTS = {
    *("package.json", "deno.json", "pyproject.toml", "requirements.txt", "Pipfile"),
    *("Gemfile", "Cargo.toml", "go.mod", "composer.json", "Makefile"),
}
_INSTALLED = ("node_modules", ".venv")
INSTALLERS_LOCKS = {
    *("package-lock.json", "yarn.lock", "pnpm-lock.yaml", "bun.lock", "bun.lockb", "deno.lock"),
    *("uv.lock", "poetry.lock", "Pipfile.lock", "Gemfile.lock", "Cargo.lock", "go.sum", "composer.lock"),
}


class WorkingCopies:
    """One project's working copies."""

    def __init__(self, paths: Paths, emit: Emit) -> None:
        self._paths = paths
        self._emit = emit
        self._files: dict[str, list[str]] = {}  # by a pack's hash, the files to copy

    def of(self, pack: Pack, stored: Path) -> dict[str, Path]:
        """By name, the folders of the copied skills. A copy that is missing or changed is made afresh."""
        if pack.sha256 not in self._files:
            self._files[pack.sha256] = list(_files_to_copy(stored / "skills"))
        files = self._files[pack.sha256]
        if not files:
            return {}
        names = {file.partition("/")[0] for file in files}
        copy = self._paths.pack_copies / _folder_name(pack)
        copy.parent.mkdir(parents=True, exist_ok=True)
        with locked(copy.parent.parent):
            changed = next((file for file in files if not _is_same(copy / file, stored / "skills" / file)), "")
            if changed:
                self._move_to_trash(pack, copy, changed)
                _make_copy(copy, stored, names)
        return {name: copy / name for name in names}

    def _move_to_trash(self, pack: Pack, copy: Path, changed: str) -> None:
        """Move the pack's copies, of any version, to the trash: they may hold someone's work."""
        for old in list(copy.parent.glob(f"{pack.name}@*")):
            trash = self._paths.new_trash_folder(pack.name)
            shutil.move(old, trash)
            if old == copy:
                text = f"{changed} of the pack {pack.name} was changed, and is restored. The old folder is in {trash}."
                self._emit(Notice(f"{text} To change a skill, run `pi-agent skills add NAME`.", "warning"))


def installed_in_unused_copies(paths: Paths, used: Iterable[Pack]) -> Iterator[Path]:
    """Each `node_modules` and `.venv` in the copies of packs that are not `used`. Other files may be someone's work."""
    names = set(map(_folder_name, used))
    for copy in paths.pack_copies.parent.glob("*/*@*"):
        if copy.name in names or copy.is_symlink():  # tools write here, so a link could lead anywhere
            continue
        for parent, folders, _ in os.walk(copy):
            yield from (Path(parent, name) for name in folders if name in _INSTALLED)
            folders[:] = [name for name in folders if name not in _INSTALLED]


def _folder_name(pack: Pack) -> str:
    return f"{pack.name}@{pack.sha256[:12]}"


def _files_to_copy(skills: Path) -> Iterator[str]:
    """The files of each skill that has both a SKILL.md and an installer's manifest, such as package.json."""
    for document in sorted(skills.glob("*/SKILL.md")):
        files = []
        for parent, folders, names in os.walk(document.parent):
            folders[:] = [name for name in folders if not NOT_CONTENT.fullmatch(name)]
            files += [f"{parent}/{name}" for name in names if not NOT_CONTENT.fullmatch(name)]
        if _MANIFESTS.intersection(map(os.path.basename, files)):
            yield from (os.path.relpath(file, skills) for file in files)


def _is_same(copy: Path, stored: Path) -> bool:
    if copy.name in INSTALLERS_LOCKS:  # an install rewrites these
        return True
    if not copy.is_file() or copy.stat().st_size != stored.stat().st_size:
        return False
    return copy.read_bytes() == stored.read_bytes()


def _make_copy(copy: Path, stored: Path, names: set[str]) -> None:
    """Copy the named skills, and link to the others, so that a path such as `../NAME` still leads to them."""
    with scratch_folder(stored.parent) as scratch:  # in the store, where no tool can write
        draft = scratch / "copy"
        draft.mkdir()
        for path in (stored / "skills").iterdir():
            if path.name in names:
                shutil.copytree(path, draft / path.name, symlinks=True)
            else:
                (draft / path.name).symlink_to(path)
        draft.rename(copy)
