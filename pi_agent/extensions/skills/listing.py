"""The rows of `pi-agent skills list`, and their table."""

from pi_agent.core.messages import Json
from pi_agent.core.text import one_line, table
from pi_agent.extensions.discovery import Found
from pi_agent.extensions.records.entries import Use
from pi_agent.extensions.skills.shipped import shipped

_NEXT_STEP = {
    "off": "switch on with `pi-agent skills add {}`",
    "untrusted": "review with `pi-agent trust`",
    "disabled": "switch on with `pi-agent skills enable {}`",
}


def row(found: Found, status: str) -> Json:
    """A row of `skills list --json`, with only what is known without loading the skill."""
    return {
        "name": found.name,
        "source": found.root.label,
        "path": str(found.path),
        "status": status,
        "description": "",
        "tools": [],
        "commands": [],
        "hooks": [],
        "problem": "",
        **Use().as_json(),
    }


def with_bundled(rows: list[Json]) -> list[Json]:
    """The rows, and one for each bundled skill that has not been added."""
    names = {item["name"] for item in rows}
    return rows + [row(found, "off") for name, found in shipped().items() if name not in names]


def listing(rows: list[Json]) -> str:
    """The rows as a table for the user."""
    lines = [["NAME", "SOURCE", "STATUS", "CALLS", "ERRORS", "LAST USED", "TOOLS"]]
    for item in rows:
        use = ["", ""]
        if item["calls"]:
            use = [f"{item['calls']:,}", f"{item['errors']:,}"]
        last_used = (item["last_used"] or "").partition("T")[0]
        offered = ", ".join([*item["tools"], *(f"/{name}" for name in item["commands"])])
        problem = one_line(item["problem"].strip().rpartition("\n\n")[2], 200)
        note = problem or _NEXT_STEP.get(item["status"], "").format(item["name"])
        if note:
            offered = f"{offered} ({note})".strip()
        lines.append([item["name"], item["source"], item["status"], *use, last_used, offered])
    return table(lines)
