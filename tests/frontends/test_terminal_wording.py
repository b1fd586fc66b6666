"""The terminal finds the engine's phrases by their words, so rewording one must fail here."""

import ast
import re
from pathlib import Path

import pytest

from pi_agent.frontends.terminal.call_rows import _split_status
from pi_agent.frontends.terminal.wording import FOR_THE_MODEL, FOR_THE_SHELL, for_the_user, pattern_for

ROOT = Path(__file__).parents[2]
WHILE = "{} interrupted while this call ran, so it may have done part of its work."
BEFORE = "{} interrupted before this call ran."
# The phrases that the source puts together, and their pieces.
PIECES = {
    "\nUse edit, or read the whole file again and then write.": [
        "Use edit, or read the whole file again and then write."
    ],
    WHILE.format("The user"): ["The user", WHILE],
    "The time limit interrupted while this call ran, so {}": ["The time limit", WHILE],
    BEFORE.format("The user"): ["The user", BEFORE],
    BEFORE.format("The time limit"): ["The time limit", BEFORE],
    "There is no command /{}. Choose from: {}": ["There is no command /{}. {}", "Choose from: {}."],
}
# What the agent puts after a command's own output.
AFTER_OUTPUT = [
    "[exited with code {}]",
    "[was ended by signal {}]",
    "[Timed out after {} s]",
    "[No output.]",
    "[The sandbox is the likely cause: {}]",
    "This same call has failed {} times.",
]


def texts_in(node):
    """A file's strings, with `{}` for what an f-string fills in. Docstrings are no messages."""
    if isinstance(node, ast.JoinedStr):
        yield "".join(part.value if isinstance(part, ast.Constant) else "{}" for part in node.values)
    elif isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node.value
    elif not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):
        for child in ast.iter_child_nodes(node):
            yield from texts_in(child)


def test_every_phrase_is_still_in_the_source():
    files = [*ROOT.glob("pi_agent/**/*.py"), *ROOT.glob("skills/**/*.py")]
    files = [file for file in files if not {"frontends", "cli"} & set(file.relative_to(ROOT).parts)]
    texts = {text for file in files for text in texts_in(ast.parse(file.read_text()))}
    source = "\n".join(texts)

    def is_there(phrase):
        if phrase in PIECES:
            return texts.issuperset(PIECES[phrase])
        return re.search(pattern_for(phrase), source)

    assert [phrase for phrase in FOR_THE_MODEL | FOR_THE_SHELL if not is_there(phrase)] == []
    assert [line for line in AFTER_OUTPUT if not is_there(line.strip("[]"))] == []


@pytest.mark.parametrize("line", AFTER_OUTPUT)
def test_the_agents_lines_are_told_from_a_commands_output(line):
    output, _, _ = _split_status(["printed", line.replace("{}", "3")])
    assert output == ["printed"]


def test_no_rule_spoils_the_phrase_of_another():
    for phrase, replacement in (FOR_THE_MODEL | FOR_THE_SHELL).items():
        assert for_the_user(phrase.replace("{}", r"a\1")) == replacement.replace("{}", r"a\1")


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        ("The user refused (Write a.txt). Do not look for another way to do the same.", "You refused."),
        ("The user refused (Run this command), and said: no (never).", "You refused, and said: no (never)."),
        ("There is no command /a.b. Choose from: c.d, e.\nNext", "There is no command /a.b. /help lists them.\nNext"),
    ],
)
def test_a_whole_message_is_reworded(message, shown):
    assert for_the_user(message) == shown
