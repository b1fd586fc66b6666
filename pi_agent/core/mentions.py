"""Finds the files that a text mentions with `@`, however people quote or punctuate them."""

import os
import re
from itertools import islice
from pathlib import Path

_MOST_ENDS = 8  # tried for one mention, so that pasted code costs little
_START = re.compile(r"(?<![A-Za-z0-9/@])@")  # not inside an e-mail address or a path
_QUOTED = re.compile(r"""["“]([^"”\n]{1,1024})["”]|['‘]([^'’\n]{1,1024})['’]|`([^`\n]{1,1024})`""")
_BARE = re.compile(r"(?:\\.|\S){1,1024}")
# A dot, a dash or an underscore ends a path only if no more of a name follows.
_POSSIBLE_END = re.compile(r"[^A-Za-z0-9._/\\-]|[._-]+(?![A-Za-z0-9._/-])")
# Each letter of another script is a possible end, so a long name in one uses them up. These ends are tried as well.
_LIKELY_END = re.compile(r"[^\w./\\-]|[._-]+(?![\w./-])|(?<=[A-Za-z0-9])[^\x00-\x7f]")


def mentioned_files(text: str, folder: Path) -> list[str]:
    """The mentioned files, each once and as written. A mention of no file, such as a decorator, is only text."""
    files: dict[str, None] = {}
    for start in _START.finditer(text):
        for path in [*_enclosed(text, start.start()), *_readings(text, start.end())]:
            if "\0" not in path and os.path.isfile(os.path.join(folder, os.path.expanduser(path))):
                files[path] = None
                break
    return list(files)


def _enclosed(text: str, position: int) -> list[str]:
    """The path of a mention that has its `@` inside the quotes, as in "@my notes.txt"."""
    quoted = position and _QUOTED.match(text, position - 1)
    if not quoted:
        return []
    return [path.removeprefix("@") for path in quoted.groups() if path]


def _readings(text: str, position: int) -> list[str]:
    """The paths that could begin here, the longest first."""
    quoted = _QUOTED.match(text, position)
    if quoted:
        return [path for path in quoted.groups() if path]
    bare = _BARE.match(text, position)
    if not bare:
        return []
    word = re.sub(r"\\(.)", r"\1", bare[0])
    ends = {end.start() for kind in (_POSSIBLE_END, _LIKELY_END) for end in islice(kind.finditer(word), _MOST_ENDS)}
    return [bare[0], word, *(word[:end] for end in sorted(ends, reverse=True))]
