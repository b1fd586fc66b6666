"""A skill or a settings file as a tree of files: which of them are code, what it declares, and its snapshot."""

from __future__ import annotations

import ast
import os
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import Any

from pi_agent.config.documents import parse_toml, validate
from pi_agent.core.errors import AgentError
from pi_agent.core.files import drafted, read_bytes, write_new
from pi_agent.extensions.cache.claims import Claims
from pi_agent.extensions.discovery import MAX_FILES, Found
from pi_agent.extensions.tree import Tree

MAX_BYTES = 20_000_000
MAX_MODULE_BYTES = 4_000_000
MAX_SETTINGS_BYTES = 1_000_000
SHARED_FILES = "files"  # in the cache
_MOST_PARSED = 200_000  # characters; a syntax tree takes hundreds of times the memory of its source
# Anything that is not listed counts as code: an archive or a pickle may hold some, and pytest obeys .toml and .ini.
_DATA_SUFFIXES = r"""
    jsonl? | ndjson | geojson | ya?ml | xml | [ct]sv | parquet | arrow | feather | (db|sqlite3?)(-\w+)?
    | txt | log | md | rst | html? | eml | ics | vcf | srt | vtt
    | pdf | rtf | epub | docx | xlsx? | pptx | od[tsp]
    | png | jpe?g | gif | webp | avif | heic | bmp | tiff? | ico | svg | [ot]tf | woff2?
    | mp[34] | m4a | wav | flac | ogg | opus | mov | mkv | webm
"""
_DATA = re.compile(rf"\.({_DATA_SUFFIXES})(\.(gz|bz2|xz|zst))?\Z", re.VERBOSE | re.IGNORECASE)
_PROGRAM = re.compile(r"\.(py|sh|bash|zsh|[cm]?js|ts|rb|pl|php|lua|awk|sql)\Z")
_SCRIPT_HEADER = re.compile(r"(?m)^# /// script[ \t]*\n((?:#.*\n)*?)# ///[ \t]*$")


@dataclass(frozen=True)
class Needs:
    """What a skill declares in its PEP 723 header."""

    dependencies: tuple[str, ...] = ()
    python: str = ""
    env: tuple[str, ...] = ()


@dataclass(frozen=True)
class Bundle(Tree):
    """What is approved, tested and run as one piece."""

    @classmethod
    def of_skill(cls, found: Found) -> Bundle:
        """Read a skill's files. Raises AgentError if it is too large, or if a link leads out of it."""
        if len(found.files) > MAX_FILES or sum(stamp[1] for stamp in found.stamps if stamp) > MAX_BYTES:
            raise AgentError(f"A skill may have up to {MAX_FILES:,} files and {MAX_BYTES // 10**6} MB.")
        for path in found.files.values():
            # Snapshots are readable in the sandbox, so a link must not carry a private file into one.
            is_link = path != str(found.path) and os.path.islink(path)
            if is_link and not Path(path).resolve().is_relative_to(replace(found, path=found.path.resolve()).folder):
                raise AgentError(f"{path} is a link that leads out of the skill.")
        return cls.read(found.key, found.files, _size_limit)

    @classmethod
    def of_file(cls, path: Path) -> Bundle:
        return cls(path.name, {path.name: read_bytes(path, MAX_SETTINGS_BYTES)})

    @classmethod
    def of_snapshot(cls, name: str, folder: Path) -> Bundle:
        files = (file for file in sorted(folder.rglob("*")) if file.is_file() and "__pycache__" not in file.parts)
        return cls.read(name, {str(file.relative_to(folder)): file for file in files})

    @cached_property
    def entry(self) -> str:
        """The module to import: `skill.py`, or the one file that is not a test."""
        if "skill.py" in self.files:
            return "skill.py"
        return min(self.files, key=len, default="")  # a test's name is longer by `test_`

    @property
    def tests(self) -> list[str]:
        return [name for name in self.files if re.fullmatch(r"(.*/)?test_[^/]*\.py", name)]

    @cached_property
    def code(self) -> dict[str, str]:
        """By name, a fingerprint of each file that needs approval. That is all but plain data, which a skill may write.

        A single-file skill counts as `skill.py`, so it keeps its approval when it is renamed.
        """
        fingerprints = {}
        for name, data in self.files.items():
            if not self._is_data(name):
                role = "skill.py" if name == self.entry and name.endswith(".py") else name
                fingerprints[name] = sha256(os.fsencode(role) + b"\0" + data).hexdigest()
        return fingerprints

    def _is_data(self, name: str) -> bool:
        return self.entry == "skill.py" and name != "SKILL.md" and bool(_DATA.search(name))

    @cached_property
    def digest(self) -> str:
        """Identifies this version of the code. Data does not count."""
        return sha256(repr(sorted(self.code.items())).encode()).hexdigest()[:32]

    @cached_property
    def data_digest(self) -> str:
        """Identifies the files that are not code. It is empty if there are none."""
        hashes = [(name, sha256(self.files[name]).hexdigest()) for name in sorted(self.files.keys() - self.code.keys())]
        return sha256(ascii(hashes).encode()).hexdigest()[:32] if hashes else ""

    def runs_by_path(self, name: str) -> bool:
        """Whether its code names this program, as for `subprocess`. That runs the file on disk, not the snapshot's."""
        is_program = _PROGRAM.search(name) or self.files.get(name, b"").startswith(b"#!")
        if name == self.entry or name not in self.files or not is_program:
            return False
        mention = rf"\b{re.escape(os.path.basename(name))}\b"
        if name.endswith(".py"):
            mention += "[\"']"  # a comment may well name a module that is only imported
        modules = [file for file in self.code if file.endswith(".py") and file not in (name, *self.tests)]
        return any(re.search(mention, self.text(file)) for file in modules)

    def imports_pi_agent(self) -> bool:
        return any(_imports_pi_agent(self.text(name)) for name in self.files if name.endswith(".py"))

    @cached_property
    def header(self) -> dict[str, Any]:
        """Its PEP 723 header, parsed but not checked."""
        found = _SCRIPT_HEADER.search(self.text(self.entry))
        return parse_toml(re.sub(r"(?m)^# ?", "", found[1]), self._header_name) if found else {}

    @property
    def declared_variables(self) -> list[str]:
        """As `needs().env`, for a header that was checked before. It spares each start the import of pydantic."""
        return list(self.header.get("tool", {}).get("pi-agent", {}).get("env", ()))

    @property
    def _header_name(self) -> str:
        return f"The `# /// script` header of {self.entry}"

    def needs(self) -> Needs:
        """What its header declares. Raises AgentError if the header is wrong."""
        data = self.header
        if not data:
            return Needs()
        source = self._header_name
        ours = validate(dict[str, dict[str, object]], data.get("tool", {}), source).get("pi-agent", {})
        declared = {"dependencies": data.get("dependencies", ()), "python": data.get("requires-python", "")}
        return validate(Needs, declared | {"env": ours.get("env", ())}, source)

    def snapshot(self, store: Path) -> Path:
        """A folder in `store` that holds exactly this code. Each version has its own, so no bytecode is ever stale."""
        Claims.of(store.parent).keep(self.digest, self)
        folder = store / self.digest
        if not folder.exists():
            shared = store.parent / SHARED_FILES
            shared.mkdir(parents=True, exist_ok=True)
            with drafted(folder) as draft:
                for name in self.code:
                    mode = 0o555 if name in self.executable else 0o444
                    _store_once(draft / name, self.files[name], mode, shared)
        return folder


def _size_limit(name: str) -> int:
    return MAX_MODULE_BYTES if name.endswith(".py") else MAX_BYTES


def _store_once(path: Path, data: bytes, mode: int, shared: Path) -> None:
    """Make `path` a hard link to the one copy of this content, or a plain file where there are no hard links."""
    path.parent.mkdir(parents=True, exist_ok=True)
    copy = shared / f"{sha256(data).hexdigest()}-{mode:o}"
    with suppress(OSError):
        if copy.read_bytes() == data:  # else someone has changed it through a snapshot
            path.hardlink_to(copy)
            return
    write_new(path, data, mode)
    with suppress(OSError):
        copy.hardlink_to(path)


def _imports_pi_agent(source: str) -> bool:
    """Whether a module imports pi_agent. One that is broken or very long is searched as text."""
    if "pi_agent" not in source:
        return False
    if len(source) <= _MOST_PARSED:
        # A broken skill is still a skill, and its error is wanted.
        with suppress(SyntaxError, ValueError, RecursionError, MemoryError):
            nodes = list(ast.walk(ast.parse(source)))
            modules = [node.module or "" for node in nodes if isinstance(node, ast.ImportFrom)]
            modules += [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
            return any(module.partition(".")[0] == "pi_agent" for module in modules)
    return bool(re.search(r"\b(from|import)\s+pi_agent\b", source))
