"""The one screen on which the user judges a project's skill, a settings file or a pack."""

import re
from collections.abc import Sequence

from msgspec import Struct

from pi_agent.core.events import Effect, Question
from pi_agent.core.text import spelled_out, unified_diff
from pi_agent.extensions.bundle import Bundle
from pi_agent.extensions.tree import Tree

APPROVE = "Trust"
ALWAYS_TRUST = "Always trust this folder"
SKIP = "Skip"
_HEADING = re.compile(r"=== .*?, (.+): ")
_HUNK_MARKS = ("@@ ", "+", "-", " ", "\\")
_EFFECTS: dict[str, Effect] = {APPROVE: "allow_once", ALWAYS_TRUST: "allow_always", SKIP: "reject_always"}


class Proposal(Struct, frozen=True):
    """Files that await the user's consent.

    Attributes:
        before: What the user last agreed to. It is empty for something new.
        summary: Lines that follow the diff, such as what the code asks for.
        bundles: What a yes approves.
    """

    before: Tree
    after: Tree
    summary: Sequence[str] = ()
    bundles: Sequence[Bundle] = ()


class ReviewPart(Struct):
    """A line of a review that is no part of a diff. If it is a file's heading, that file's hunks follow it."""

    line: str
    file_name: str
    hunks: list[str] = []


def question_about(proposals: Sequence[Proposal], verb: str = "Trust") -> Question:
    """The question that shows new content whole, and changes as a diff. Summaries come last, to stay in view."""
    lines = []
    for proposal in proposals:
        lines += diff_lines(proposal.before, proposal.after)
        lines += proposal.summary
    title = f"{verb} {', '.join(proposal.after.name for proposal in proposals)}?"
    return Question(title, list(_EFFECTS), spelled_out("\n".join(lines)), "diff", kind="trust", effects=_EFFECTS)


def diff_lines(before: Tree, after: Tree) -> list[str]:
    """A heading for each file that differs, and its diff unless it is binary."""
    lines = []
    for name in after.differences(before):
        if name in before.files:
            lines.append(f"=== {after.name}, {name}: {_describe(before, name)} -> {_describe(after, name)}")
        else:
            lines.append(f"=== {after.name}, {name}: new, {_describe(after, name)}")
        if not (_is_binary(before, name) or _is_binary(after, name)):
            lines += unified_diff(before.text(name), after.text(name), name).split("\n")[2:]
    return lines


def parts_of_review(detail: str) -> list[ReviewPart]:
    """Take the detail of a `question_about` apart again, for an interface that draws diffs. No line is left out."""
    parts: list[ReviewPart] = []
    for line in detail.split("\n"):
        if parts and parts[-1].file_name and line.startswith(_HUNK_MARKS):
            parts[-1].hunks.append(line)
        else:
            heading = _HEADING.match(line)
            parts.append(ReviewPart(line, heading[1] if heading else ""))
    return parts


def _is_binary(tree: Tree, name: str) -> bool:
    return b"\0" in tree.files.get(name, b"") and not name.endswith(".py")  # or a NUL would hide code


def _describe(tree: Tree, name: str) -> str:
    """A file's size and kind, for its heading."""
    if name not in tree.files:
        return "removed"
    facts = [f"{len(tree.files[name]):,} bytes"]
    if _is_binary(tree, name):
        facts.insert(0, "binary")
    if name in tree.executable:
        facts.append("executable")
    return ", ".join(facts)
