"""How the record names a skill, and what it keeps of one version."""

import re
from dataclasses import dataclass, field
from hashlib import sha256

from pi_agent.config.paths import Paths
from pi_agent.core.files import read_bytes
from pi_agent.extensions.bundle import Bundle
from pi_agent.extensions.discovery import Found, Root
from pi_agent.extensions.rank import Rank
from pi_agent.extensions.skills.documents import MAX_DOCUMENT

MAX_DATA_BYTES = 1_000_000  # a larger data file is not kept with a version
_WRITTEN_BY_SKILLS = re.compile(r"\.((nd)?jsonl?|[ct]sv|txt|log|(db|sqlite3?)(-\w+)?)\Z")


def is_users(root: Root) -> bool:
    """Whether every project loads this root."""
    return root.trusted or root.rank is Rank.USER


def record_key(paths: Paths, root: Root, name: str) -> str:
    """A skill's name in the record. The user's skills have one record for all projects."""
    owner = "~" if is_users(root) else paths.project_key
    return f"{owner}/{root.label}:{name}".encode(errors="backslashreplace").decode()


@dataclass
class Content:
    """The files of one version, by their names within `skills/`.

    Attributes:
        source: What a person or the model writes: code, instructions, templates. A change to these is a new version.
        data: What the skill may write itself. A rollback brings it back only where it is missing.
        code: The digest of the bundle, by which a running skill's calls find their version.
    """

    source: dict[str, bytes] = field(default_factory=dict)
    data: dict[str, bytes] = field(default_factory=dict)
    executable: set[str] = field(default_factory=set)
    code: str = ""

    @classmethod
    def of(cls, found: Found, bundle: Bundle | None) -> "Content":
        """What to keep of a skill: its bundle, if it has code, and its SKILL.md."""
        content = cls()
        if bundle:
            prefix = "" if found.is_single_file else f"{found.name}/"
            content._add_bundle(bundle, prefix)
        document = f"{found.name}/SKILL.md"
        if found.document and document not in content.source:
            content.source[document] = read_bytes(found.document, MAX_DOCUMENT)
        return content

    @property
    def digest(self) -> str:
        """Tells one version from another. Data does not count."""
        hashes = sorted((name, sha256(data).hexdigest()) for name, data in self.source.items())
        return sha256(ascii(hashes).encode()).hexdigest()[:32]

    def _add_bundle(self, bundle: Bundle, prefix: str) -> None:
        self.code = bundle.digest
        self.executable = {prefix + name for name in bundle.executable}
        for name, data in bundle.files.items():
            if name in bundle.code or not _WRITTEN_BY_SKILLS.search(name):
                self.source[prefix + name] = data
            elif len(data) <= MAX_DATA_BYTES:
                self.data[prefix + name] = data
