"""Reads and writes `pi-agent.lock`. A lock arrives with a clone, so every value in it is checked before it is used."""

import re
from pathlib import Path
from typing import Literal

import msgspec

from pi_agent.config.documents import parse_toml, save_toml, without_version
from pi_agent.core.errors import AgentError
from pi_agent.core.files import locked, read_text
from pi_agent.core.text import one_line

VERSION = 2  # A lock that uses neither `layout` nor `hashes` is written as version 1, which every release reads.
LAYOUT = 2  # Layout 1 leaves out a source's commands/ and agents/.
LOCK_FILE = "pi-agent.lock"
MAX_LOCK_BYTES = 5_000_000

# Git cannot take any part of these for an option or a remote helper, and they have no room for a password.
_URL_WITH_SCHEME = r"(https?://|(ssh|git)://(\w[\w.-]*@)?)[\w\[][\w.:\[\]-]*/[^?#]+"
_HOST_AND_PATH = r"(\w[\w.-]*@)?\w[\w.-]*:(?![:-]|//).+"  # git@example.com:kit
_URL = rf"{_URL_WITH_SCHEME}|{_HOST_AND_PATH}|file:///.+"
# An environment marker goes into a requirements file, where it must not start an option or another line.
_MARKER = r"( ; (?!(.*\s)?-)[^\\]+)?"
# For each kind of value: its pattern, and that pattern in words.
_FORMS = {
    "name": (r"\w[\w.-]{0,99}", "letters, digits, ., _ and -"),
    "source": (rf"\.\.?(/.*)?|/.*|{_URL}", "a folder, or a git URL over https, http, ssh, git or file"),
    "ref": (r"(\w[\w./+-]*)?", "a branch, a tag or a commit"),
    "commit": (r"([0-9a-f]{40}|[0-9a-f]{64})?", "a whole commit id"),
    "sha256": (r"[0-9a-f]{64}", "64 hexadecimal digits"),
    "requirement": (
        rf"[a-zA-Z0-9][\w.-]*(==[\w.!+]+| @ [\w+]+://[^\s\\]+){_MARKER}",
        "NAME==VERSION or NAME @ URL",
    ),
    "hash": (r"sha(256|384|512):[0-9a-f]{64,128}", "sha256: and hexadecimal digits"),
}


def check(kind: str, value: str) -> str:
    """Return the value if it has the right form for its kind, such as "ref". Otherwise raise AgentError."""
    pattern, expected = _FORMS[kind]
    if not (value.isprintable() and re.fullmatch(pattern, value)):
        raise AgentError(f"{one_line(without_credentials(value), 200)!r} is not a valid {kind}: expected {expected}.")
    return value


def without_credentials(text: str) -> str:
    """Remove passwords and user names from the URLs in a text. Only ssh keeps the name: elsewhere it may be a token."""
    text = re.sub(r"(?<=://)(?<!ssh://)[^/\s]*@", "", text)
    return re.sub(r"(ssh://[^/:@\s]+):[^/\s]*(?=@)", r"\1", text)


class Pack(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """One entry of a lock.

    Attributes:
        layout: The rules by which the source's files became the content that `sha256` stands for.
        only: The skills and prompts that were picked.
        dependencies: By skill, its requirements, with exact versions.
        hashes: By requirement, the hashes of the files that it may be installed from.
    """

    name: str
    source: str
    ref: str = ""
    commit: str = ""
    sha256: str
    layout: Literal[1, 2] = 1
    only: list[str] = []
    dependencies: dict[str, list[str]] = {}
    hashes: dict[str, list[str]] = {}

    def __post_init__(self) -> None:
        for kind in ("name", "source", "ref", "commit", "sha256"):
            check(kind, getattr(self, kind))
        for requirements in self.dependencies.values():
            for requirement in requirements:
                check("requirement", requirement)
        for hashes in self.hashes.values():
            for value in hashes:
                check("hash", value)

    @property
    def pins(self) -> dict[str, list[str]]:
        """By skill, the lines of a requirements file, with their hashes."""
        return {
            skill: [" --hash=".join([pin, *self.hashes.get(pin, ())]) for pin in pins]
            for skill, pins in self.dependencies.items()
        }

    @property
    def origin(self) -> str:
        """Where it came from, in words for the user."""
        text = self.source
        if self.ref:
            text += f"@{self.ref}"
        if self.commit:
            text += f" (commit {self.commit[:12]})"
        return text


class _Lock(msgspec.Struct, forbid_unknown_fields=True):
    """The lock file, apart from its version."""

    packs: list[Pack] = []


def read_lock(file: Path) -> dict[str, Pack]:
    """A lock's packs by name, or none if there is no such file. Raises AgentError if it is damaged."""
    if not file.is_file():
        return {}
    if file.stat().st_size > MAX_LOCK_BYTES:
        raise AgentError(f"{file} is over {MAX_LOCK_BYTES // 10**6} MB, which no lock should be.")
    data = parse_toml(read_text(file), file)
    version = 1 if data.get("version") == 1 else VERSION
    data = without_version(data, version, file)
    try:
        packs = msgspec.convert(data, _Lock).packs
    except (msgspec.ValidationError, AgentError) as error:
        raise AgentError(f"{file} is damaged: {error}") from None
    named = {pack.name: pack for pack in packs}
    if len(named) < len(packs):
        raise AgentError(f"{file} is damaged: two packs have the same name.")
    return named


def update_lock(file: Path, name: str, pack: Pack | None) -> None:
    """Set one entry, or with None remove it. Whatever another command has written meanwhile is kept."""
    with locked(file.parent):
        named = read_lock(file)
        if pack:
            named[name] = pack
        else:
            named.pop(name, None)
        if not named:
            file.unlink(missing_ok=True)
            return
        packs = [named[name] for name in sorted(named)]
        version = VERSION if any(item.hashes or item.layout > 1 for item in packs) else 1
        save_toml(file, version, {"packs": msgspec.to_builtins(packs)}, 0o666)
