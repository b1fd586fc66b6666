"""Turns the panels that are checklists, such as plan mode's and the `todo` skill's, into the editor's plan."""

import re

from acp import schema

from pi_agent.core.text import printable, well_formed

_ITEM = re.compile(r"^[-*] \[([ >xX])\] ", re.MULTILINE)
_STATUSES: dict[str, schema.PlanEntryStatus] = {" ": "pending", ">": "in_progress", "x": "completed"}


def is_checklist(markdown: str) -> bool:
    return bool(_ITEM.match(markdown))


class Plan:
    """The items of all checklists together, since an editor has only one plan, which each update replaces."""

    def __init__(self) -> None:
        self.checklists: dict[str, str] = {}  # by the panel's id

    def update(self) -> schema.AgentPlanUpdate:
        entries = [entry for checklist in self.checklists.values() for entry in _entries(checklist)]
        return schema.AgentPlanUpdate(entries=entries)


def _entries(checklist: str) -> list[schema.PlanEntry]:
    """The items of a checklist. Each runs until the next, so it may have several lines."""
    parts = _ITEM.split(well_formed(printable(checklist)))
    marks = parts[1::2]
    texts = parts[2::2]
    return [
        schema.PlanEntry(content=text.strip(), priority="medium", status=_STATUSES[mark.lower()])
        for mark, text in zip(marks, texts, strict=True)
    ]
