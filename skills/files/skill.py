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

MAX_RESULTS = 200
MAX_LINE = 200  # characters
MAX_FILE_BYTES = 20_000_000
WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


@tool(read_only=True)
def grep(pattern: str, path: str = ".", glob: str = "*", ignore_case: bool = False) -> str:
    """Search text files, except those in .gitignore. Gives path:line:text.

    Args:
        pattern: A Python regular expression.
        path: A file or a folder.
        glob: Search only the files that match this, such as *.py or src/**/*.{ts,tsx}.
    """
    try:
        regex = re.compile(pattern, re.IGNORECASE if ignore_case else 0)
    except re.error as error:
        raise AgentError(f"The pattern is not a regular expression: {error}.") from None
    files = (file for file in matching_files(path, glob) if file.is_file())
    return listing(line for file in files for line in matching_lines(file, regex))


@tool(read_only=True)
def find(pattern: str, path: str = ".") -> str:
    """Find files under a folder, except those in .gitignore.

    Args:
        pattern: A glob for the name, such as *.py, or for the path within the folder, such as src/**/test_*.py.
    """
    return listing(map(str, matching_files(path, pattern)))


@tool(read_only=True)
def ls(path: str = ".") -> str:
    """List a folder, without what is in .gitignore. Folders end in /."""
    folder = existing(path)
    if not folder.is_dir():
        return path
    names = {f"./{name}" for name in os.listdir(folder) if name != ".git"}  # ./ keeps git from reading : as magic
    names -= set(git(folder, "check-ignore", "-z", "--stdin", given=names))
    return listing(entry_name(folder / name) for name in sorted(names))


def entry_name(path: Path) -> str:
    return f"{path.name}/" if path.is_dir() else path.name


def matching_lines(file: Path, regex: re.Pattern[str]) -> Iterator[str]:
    """Each match in a text file, as path:line:text. A long line is cut to the part around its match."""
    if not os.access(file, os.R_OK):
        yield f"{file}: not searched, as it cannot be read"
    with suppress(OSError), file.open(encoding="utf-8", errors="replace", newline="\n") as lines:
        if b"\0" in os.pread(lines.fileno(), 8_000, 0):
            return
        if file.stat().st_size > MAX_FILE_BYTES:
            yield f"{file}: not searched, as it is over {MAX_FILE_BYTES // 10**6} MB"
            return
        for number, line in enumerate(lines, 1):
            text = line.rstrip("\r\n")
            found = regex.search(text)
            if found:
                start = max(0, min(found.start() - MAX_LINE // 2, len(text) - MAX_LINE))
                yield f"{file}:{number}:{text[start : start + MAX_LINE]}"


def matching_files(path: str, glob: str) -> Iterator[Path]:
    """The files at a path that match. A glob with a / is for the path, from the folder or the working directory."""
    start = existing(path)
    glob = glob.removeprefix("./")
    pattern = re.sub(r"\{[^{}]*\}|\[[^]]+\]|\*\*/?|.", as_regex, glob)
    files = files_in(start) if start.is_dir() else [start]
    for file in files:
        names = [file.relative_to(start), file] if "/" in glob else [file.name]
        if any(re.fullmatch(pattern, str(name), re.DOTALL) for name in names):
            yield file


def as_regex(match: re.Match[str]) -> str:
    """Translate one part of a glob: {a,b}, [abc], a wildcard or a plain character."""
    part = match[0]
    if part.startswith("{") and len(part) > 1:
        choices = [re.escape(choice).replace(r"\*", WILDCARDS["*"]) for choice in part[1:-1].split(",")]
        return f"(?:{'|'.join(choices)})"
    if part.startswith("[") and len(part) > 1:
        return part.replace("[!", "[^")
    return WILDCARDS.get(part) or re.escape(part)


def files_in(folder: Path) -> Iterator[Path]:
    """Every file under a folder that git does not ignore."""
    names = git(folder, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    for name in sorted(set(names)):
        file = folder / name
        if file.is_dir() and not file.is_symlink():
            if (file / ".git").exists():  # a repository within this one
                yield from files_in(file)
        elif os.path.lexists(file):
            yield file


def git(folder: Path, *arguments: str, given: Iterable[str] = ()) -> list[str]:
    """Run git with the `given` names as its input, and return the names that it prints.

    Outside a repository, or in an ignored folder that was asked for by name, an empty repository stands in.
    """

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
    found = Path(os.path.expanduser(path))
    if not os.access(found, os.R_OK):
        raise AgentError(f"{path} does not exist, or cannot be read.")
    return found


def listing(lines: Iterable[str]) -> str:
    shown = list(islice(lines, MAX_RESULTS + 1))
    if len(shown) > MAX_RESULTS:
        shown[-1] = f"[Stopped at {MAX_RESULTS}. Narrow the search.]"
    return "\n".join(shown) or "Nothing found."
