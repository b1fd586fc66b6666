"""What a command says on stderr while its result goes to stdout."""

import sys

from pi_agent.core import events
from pi_agent.core.events import Done, Event
from pi_agent.core.text import printable


def warn(text: str) -> None:
    print("pi-agent:", printable(text).replace("\n", "\n  "), file=sys.stderr, flush=True)


def report(event: Event) -> None:
    """Put on stderr what someone should know, though they asked only for the answer."""
    if isinstance(event, events.Notice):
        warn(event.text)
    elif isinstance(event, events.Retry):
        warn(f"{event.reason} Retry {event.attempt} in {event.delay:g} s.")
    elif isinstance(event, events.SkillChanged) and event.status == "failed":
        warn(f"The skill {event.name} failed to load: {event.detail}")
    elif isinstance(event, events.SkillChanged) and event.status == "live" and event.detail:
        warn(f"The skill {event.name}: {event.detail}")
    elif isinstance(event, events.Status) and event.text and ": " not in event.text:
        warn(f"{event.text}…")
    elif isinstance(event, events.Shown) and event.key is None:
        warn(f"{event.skill}: {event.text}")
    elif isinstance(event, Done) and not event.parent_call:
        for line in filter(None, [event.describe_changes(), event.reason]):
            warn(line)
