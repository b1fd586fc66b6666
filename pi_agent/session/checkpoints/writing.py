"""Turns a scan into a tree in the store."""

import os
import stat
from pathlib import Path
from string import ascii_letters, digits
from typing import IO, NamedTuple
from urllib.parse import quote_from_bytes
from zlib import crc32

from pi_agent.session.checkpoints.findings import Scan
from pi_agent.session.checkpoints.git import Git
from pi_agent.session.checkpoints.layout import Found
from pi_agent.session.checkpoints.listing import SPECIAL

_PLAIN = f"{ascii_letters}{digits}_.-~/".encode()


class Base(NamedTuple):
    """A checkpoint to build on, with those of its paths that may have changed."""

    tree: str
    found: dict[bytes, Found]


def write_tree(
    git: Git, project: Path, result: Scan, changed: list[bytes], base: Base, blobs: dict[bytes, bytes]
) -> str:
    """Store the `changed` paths on top of `base`, and return the tree. Those in `blobs` are not read."""
    with git.start("-c", "core.compression=1", "fast-import", "--quiet", "--done", "--depth=0") as process:
        assert process.stdin and process.stdout
        stream = process.stdin
        stream.write(b"commit refs/heads/draft\ncommitter pi-agent <> 0 +0000\ndata 0\n")
        if base.tree:
            stream.write(b'M 040000 %s ""\n' % base.tree.encode())
        for path in (base.found.keys() - result.found.keys()) | (base.found.keys() & changed):
            stream.write(b"D %s\n" % _name(path, base.found[path][0]))
        root = bytes(project)
        for path in changed:
            if path in blobs:
                stream.write(b"M 100644 %s %s\n" % (blobs[path], _name(path, result.found[path][0])))
            else:
                git.check()
                _send(stream, root, path, result)
        # fast-import builds trees only inside a commit, which the reset then drops.
        stream.write(b'ls ""\n\nreset refs/heads/draft\n\ndone\n')
        stream.close()
        answer = process.stdout.read()
    return answer.split()[2].decode()


def _name(path: bytes, mode: int) -> bytes:
    """The name under which a checkpoint holds a path."""
    is_plain = not path.translate(None, _PLAIN)  # and so several times quicker to quote
    quoted = path.replace(b"/", b"%2F") if is_plain else quote_from_bytes(path, safe="").encode()
    return b"%02x/%o:%s" % (crc32(path) % 256, mode, quoted)


def _send(stream: IO[bytes], root: bytes, path: bytes, result: Scan) -> None:
    """Read one path, and give it to fast-import."""
    mode = result.found[path][0]
    data = b""
    try:
        if not mode:
            data = result.notes[path]
        elif stat.S_ISLNK(mode):
            data = os.readlink(os.path.join(root, path))
        elif stat.S_ISREG(mode):
            descriptor = os.open(os.path.join(root, path), os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
            with open(descriptor, "rb", buffering=0) as file:
                data = file.readall()
    except OSError:  # unreadable, or gone since the scan
        result.skip(path, SPECIAL)
        mode = 0
        data = SPECIAL
    stream.write(b"M 100644 inline %s\ndata %d\n%s\n" % (_name(path, mode), len(data), data))
