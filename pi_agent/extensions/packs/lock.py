"""`pi-agent.lock`. It arrives with a clone, so nothing in it is used before its form is checked."""

import re
from pathlib import Path

import msgspec

from pi_agent.config.documents import load_toml, save_toml
from pi_agent.core.errors import AgentError
from pi_agent.core.files import locked
from pi_agent.core.text import one_line

VERSION = 1  # covers the layout of a pack and its hash too
LOCK_FILE = "pi-agent.lock"
MAX_LOCK_BYTES = 1_000_000

# No part can pass for an option or a remote helper, and no password fits.
_URL = r"(https?://|(ssh|git)://(\w[\w.-]*@)?)[\w\[][\w.:\[\]-]*/[^?#]+|(\w[\w.-]*@)?\w[\w.-]*:(?![:-]|//).+|file:///.+"
_FORMS = {
    "name": (r"\w[\w.-]{0,99}", "letters, digits, ., _ and -"),
    "source": (rf"\.\.?(/.*)?|/.*|{_URL}", "a folder, or a git URL over https, http, ssh, git or file"),
    "ref": (r"(\w[\w./+-]*)?", "a branch, a tag or a commit"),
    "commit": (r"([0-9a-f]{40}|[0-9a-f]{64})?", "a whole commit id"),
    "sha256": (r"[0-9a-f]{64}", "64 hexadecimal digits"),
    "requirement": (r"[a-zA-Z0-9][\w.-]*(==[\w.!+]+| @ [\w+]+://\S+)( ; .+)?", "NAME==VERSION or NAME @ URL"),
}


def check(kind: str, value: str) -> str:
    pattern, expected = _FORMS[kind]
    if not (value.isprintable() and re.fullmatch(pattern, value)):
        raise AgentError(f"{one_line(without_credentials(value), 200)!r} is not a valid {kind}: expected {expected}.")
    return value


def without_credentials(text: str) -> str:
    """A token often stands in the place of a user's name, so only ssh keeps that."""
    return re.sub(r"(ssh://[^/:@\s]+):[^/\s]*(?=@)", r"\1", re.sub(r"(?<=://)(?<!ssh://)[^/\s]*@", "", text))


class Pack(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """`only` names the skills and prompts that were picked, and `dependencies` holds each skill's exact versions."""

    name: str
    source: str
    ref: str = ""
    commit: str = ""
    sha256: str
    only: list[str] = []
    dependencies: dict[str, list[str]] = {}

    def __post_init__(self) -> None:
        for kind in ("name", "source", "ref", "commit", "sha256"):
            check(kind, getattr(self, kind))
        for requirements in self.dependencies.values():
            for requirement in requirements:
                check("requirement", requirement)

    @property
    def origin(self) -> str:
        return self.source + (self.ref and f"@{self.ref}") + (self.commit and f" (commit {self.commit[:12]})")


class _Lock(msgspec.Struct, forbid_unknown_fields=True):
    packs: list[Pack] = []


def read_lock(file: Path) -> dict[str, Pack]:
    if not file.is_file():
        return {}
    if file.stat().st_size > MAX_LOCK_BYTES:
        raise AgentError(f"{file} is over {MAX_LOCK_BYTES // 10**6} MB, which no lock should be.")
    data = load_toml(file, VERSION)
    try:
        packs = msgspec.convert(data, _Lock).packs
    except (msgspec.ValidationError, AgentError) as error:
        raise AgentError(f"{file} is damaged: {error}") from None
    if len(named := {pack.name: pack for pack in packs}) < len(packs):
        raise AgentError(f"{file} is damaged: two packs have the same name.")
    return named


def update_lock(file: Path, name: str, pack: Pack | None) -> None:
    """Set or remove one entry, keeping whatever another command has written meanwhile."""
    with locked(file.parent):
        packs = [item for _, item in sorted({**read_lock(file), name: pack}.items()) if item]
        if packs:
            save_toml(file, VERSION, {"packs": msgspec.to_builtins(packs)}, 0o666)
        else:
            file.unlink(missing_ok=True)
