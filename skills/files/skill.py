"""grep, find and ls. Git says what is ignored, so .gitignore means just what it means to git."""

import os
import re
import subprocess
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from pi_agent import AgentError, tool

MAX_RESULTS, MAX_LINE, MAX_FILE_BYTES = 200, 200, 20_000_000


@tool(read_only=True)
def grep(pattern: str, path: str = ".", glob: str = "*", ignore_case: bool = False) -> str:
    """Search text files, except those in .gitignore. Gives path:line:text.

    Args:
        pattern: A Python regular expression.
        path: A file or a folder.
        glob: Search only the files that match this, such as *.py or src/**/*.{ts,tsx}.
    """
    try:
        search = re.compile(pattern, re.IGNORECASE if ignore_case else 0).search
    except re.error as error:
        raise AgentError(f"The pattern is not a regular expression: {error}.") from None

    def matches(file: Path) -> Iterator[str]:
        if not os.access(file, os.R_OK):
            yield f"{file}: not searched, as it cannot be read"
        with suppress(OSError), file.open(encoding="utf-8", errors="replace", newline="\n") as lines:
            if b"\0" in os.pread(lines.fileno(), 8_000, 0):
                return
            if file.stat().st_size > MAX_FILE_BYTES:
                yield f"{file}: not searched, as it is over {MAX_FILE_BYTES // 10**6} MB"
                return
            for number, line in enumerate(lines, 1):
                if found := search(line := line.rstrip("\r\n")):
                    start = max(0, min(found.start() - MAX_LINE // 2, len(line) - MAX_LINE))
                    yield f"{file}:{number}:{line[start : start + MAX_LINE]}"

    return listing(match for file in matching(path, glob) if file.is_file() for match in matches(file))


@tool(read_only=True)
def find(pattern: str, path: str = ".") -> str:
    """Find files under a folder, except those in .gitignore.

    Args:
        pattern: A glob for the name, such as *.py, or for the path within the folder, such as src/**/test_*.py.
    """
    return listing(map(str, matching(path, pattern)))


@tool(read_only=True)
def ls(path: str = ".") -> str:
    """List a folder, without what is in .gitignore. Folders end in /."""
    if not (folder := existing(path)).is_dir():
        return path
    names = {f"./{name}" for name in os.listdir(folder) if name != ".git"}  # ./ keeps git from reading : as magic
    names -= set(git(folder, "check-ignore", "-z", "--stdin", given=names))
    return listing(name[2:] + "/" * (folder / name).is_dir() for name in sorted(names))


def matching(path: str, glob: str) -> Iterator[Path]:
    """A glob with a / is for the path, from the folder or from the working directory."""
    start, glob = existing(path), glob.removeprefix("./")
    pattern = re.sub(r"\{[^{}]*\}|\[[^]]+\]|\*\*/?|.", as_regex, glob)
    for file in files_in(start) if start.is_dir() else [start]:
        names = [file.relative_to(start), file] if "/" in glob else [file.name]
        if any(re.fullmatch(pattern, str(name), re.DOTALL) for name in names):
            yield file


def as_regex(match: re.Match[str]) -> str:
    if (part := match[0]).startswith("{") and len(part) > 1:
        return "(?:" + "|".join(re.escape(choice).replace(r"\*", "[^/]*") for choice in part[1:-1].split(",")) + ")"
    if part.startswith("[") and len(part) > 1:
        return part.replace("[!", "[^")
    return {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}.get(part) or re.escape(part)


def files_in(folder: Path) -> Iterator[Path]:
    for name in sorted(set(git(folder, "ls-files", "-z", "--cached", "--others", "--exclude-standard"))):
        if (file := folder / name).is_dir() and not file.is_symlink():  # a repository within this one
            yield from files_in(file) if (file / ".git").exists() else ()
        elif os.path.lexists(file):
            yield file


def git(folder: Path, *arguments: str, given: Iterable[str] = ()) -> list[str]:
    """Outside a repository, or in an ignored folder that was asked for by name, an empty repository stands in."""

    def run(*words: str, data: bytes = b"") -> subprocess.CompletedProcess[bytes]:
        return subprocess.run(
            ["git", "-c", "core.fsmonitor=false", *words], cwd=folder, input=data, capture_output=True
        )

    with tempfile.TemporaryDirectory() as empty:
        if run("check-ignore", "--quiet", ".").returncode != 1:
            run("init", "--bare", "--template=", empty)
            arguments = (f"--git-dir={empty}", "--work-tree=.", *arguments)
        result = run(*arguments, data=os.fsencode("\0".join(given)))
    if result.returncode > 1:
        raise AgentError(result.stderr.decode(errors="replace"))
    return os.fsdecode(result.stdout).split("\0")[:-1]


def existing(path: str) -> Path:
    if not os.access(found := Path(os.path.expanduser(path)), os.R_OK):
        raise AgentError(f"{path} does not exist, or cannot be read.")
    return found


def listing(lines: Iterable[str]) -> str:
    shown = list(islice(lines, MAX_RESULTS + 1))
    shown[MAX_RESULTS:] = [f"[Stopped at {MAX_RESULTS}. Narrow the search.]"] * (len(shown) > MAX_RESULTS)
    return "\n".join(shown) or "Nothing found."
