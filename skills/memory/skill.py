"""Memory in plain files in the project: SOUL.md, MEMORY.md and a note for each day under memory/."""

import re
from collections import Counter
from datetime import date, timedelta
from pathlib import Path

from pi_agent import AgentError, Context, hookimpl, tool

MAX_LOADED = 12_000  # characters of each file
MAX_RESULTS = 20  # lines
GUIDANCE = """# Memory
You keep a memory between sessions. SOUL.md says who you are, MEMORY.md holds lasting facts and memory/ has a note for \
each day. What follows was loaded when this session began. Save what will matter later with `remember`, but no \
secrets. Look further back with `memory_search`, and use `edit` to correct or shorten the files."""


@hookimpl
def system_prompt(project: str, current: str) -> str:
    """Load the memory, once in a session. The agent knows what it has saved since, so a new copy would be waste."""
    if current:
        return current
    today = date.today()
    yesterday = today - timedelta(days=1)
    sections = [GUIDANCE]
    for name in ("SOUL.md", "MEMORY.md", f"memory/{yesterday}.md", f"memory/{today}.md"):
        text = read(Path(project, name)).strip()
        if len(text) > MAX_LOADED:
            gap = "\n[Too long to load whole. Read the file for the middle, and shorten it.]\n"
            text = text[: MAX_LOADED // 2] + gap + text[-MAX_LOADED // 2 :]
        if text:
            sections.append(f"## {name}\n{text}")
    return "\n\n".join(sections)


@tool
def remember(text: str, context: Context, lasting: bool = False) -> str:
    """Save something for later sessions.

    Args:
        text: One fact, which makes sense alone.
        lasting: Put it in MEMORY.md, which every session loads, and not in today's note.
    """
    if not text.strip():
        raise AgentError("There is nothing to save.")
    file = context.project / ("MEMORY.md" if lasting else f"memory/{date.today()}.md")
    entry = f"- {' '.join(text.split())}\n"
    saved = read(file)
    if saved and not saved.endswith("\n"):
        entry = f"\n{entry}"
    try:
        file.parent.mkdir(exist_ok=True)
        with file.open("a", encoding="utf-8") as notes:
            notes.write(entry)
    except OSError as error:
        raise AgentError(f"Nothing was saved in {file}: {error.strerror}.") from None
    return f"Saved in {file.relative_to(context.project)}."


@tool(read_only=True)
def memory_search(query: str, context: Context) -> str:
    """Search all of your memory by keywords. Lines that have more of them come first, then newer ones."""
    words = set(re.findall(r"\w+", query.casefold()))
    project = context.project
    daily_notes = sorted(project.glob("memory/**/*.md"), reverse=True)
    scores = Counter()
    for file in [project / "SOUL.md", project / "MEMORY.md", *daily_notes]:
        for number, line in enumerate(read(file).split("\n"), 1):
            score = sum(word in line.casefold() for word in words)
            if score:
                scores[f"{file.relative_to(project)}:{number}: {line[:500]}"] = score
    return "\n".join(hit for hit, _ in scores.most_common(MAX_RESULTS)) or "Nothing found."


def read(file: Path) -> str:
    return file.read_text("utf-8-sig", "replace") if file.is_file() else ""
