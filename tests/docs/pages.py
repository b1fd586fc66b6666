"""Reads the manual's pages, and hands their examples to the tests.

An example is one command of a `sh` block, one line of a block of slash commands, or the whole of any other fenced
block. A test asks for examples by a pattern, and so follows them when they move to another place or page.
"""

import itertools
import re
from dataclasses import dataclass
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = [
    *("README.md", "CHANGELOG.md", "pi_agent/guide.md", "pi_agent/reference.md"),
    *sorted(f"docs/{page.name}" for page in ROOT.glob("docs/*.md")),
]
TOKENS = {page: MarkdownIt().enable("table").parse((ROOT / page).read_text()) for page in PAGES}


@dataclass(frozen=True)
class Example:
    page: str
    line: int
    language: str
    text: str
    comment: str = ""  # what follows a command's `#`

    def __str__(self):
        return f"{self.page}:{self.line}"


def _commands_in(page, block, language):
    text = ""
    for line_number, line in enumerate(block.content.splitlines(), block.map[0] + 2):
        code, _, comment = f" {line}".partition(" # ")
        text += code.strip()
        if text.endswith(("\\", "|", "&&")):
            text = text.removesuffix("\\")
        elif text:
            yield Example(page, line_number, language, text, comment.strip())
            text = ""


def _examples_in(page):
    for block in TOKENS[page]:
        if block.type != "fence":
            continue
        if block.info == "sh":
            yield from _commands_in(page, block, "sh")
        elif block.content.startswith("/"):
            yield from _commands_in(page, block, "slash")
        else:
            yield Example(page, block.map[0] + 1, block.info or "text", block.content)


EXAMPLES = [example for page in PAGES for example in _examples_in(page)]
ASKED_FOR = set()  # the patterns of `runs`, in the tests that have been imported


def matching(pattern):
    """The examples that fit a regular expression, which is matched at the start of `LANGUAGE: TEXT`."""
    return [example for example in EXAMPLES if re.match(pattern, f"{example.language}: {example.text}", re.DOTALL)]


def runs(**patterns):
    """Give a test, under each of these names, an example that fits the pattern. It runs for every combination."""
    ASKED_FOR.update(patterns.values())
    choices = [{example.text: example for example in matching(pattern)}.values() for pattern in patterns.values()]
    cases = [pytest.param(*examples, id=",".join(map(str, examples))) for examples in itertools.product(*choices)]
    return pytest.mark.parametrize(list(patterns), cases)
