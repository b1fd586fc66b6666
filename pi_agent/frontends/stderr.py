"""What a command says on stderr while its result goes to stdout."""

import sys

from pi_agent.core import events
from pi_agent.core.events import Done, Event
from pi_agent.core.text import one_line, printable

_ADVICE_TO_THE_MODEL = " If the task needs this, call bash"


def warn(text: str) -> None:
    """Write a message under the command's name. Its later lines are indented, so that none can pass for another."""
    print("pi-agent:", printable(text).replace("\n", "\n  "), file=sys.stderr, flush=True)


def report(event: Event) -> None:
    """Put on stderr what someone should know, though they asked only for the answer."""
    if isinstance(event, events.Notice):
        warn(event.text)
    elif isinstance(event, events.Retry):
        warn(f"{event.reason} Retry {event.attempt} in {event.delay:g} s.")
    elif isinstance(event, events.Refusal):
        call = one_line(f"{event.tool} {event.subject}", 200)
        reason = event.reason.removeprefix("Refused: ").partition(_ADVICE_TO_THE_MODEL)[0]
        reason = reason.replace("The user can allow", "You can allow")
        warn(f"Refused: {call}\n{reason}")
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


class RunReporter:
    """Like `report`, but a skill's errors wait for the end of the run, and are dropped if the model mends the skill."""

    def __init__(self) -> None:
        self._unmended: dict[str, list[Event]] = {}  # by skill

    def hear(self, event: Event) -> None:
        if isinstance(event, events.SkillChanged) and event.status != "untrusted":
            self._unmended[event.name] = [event]  # what was said of its earlier versions no longer holds
        elif isinstance(event, events.Notice) and event.skill:
            self._unmended.setdefault(event.skill, []).append(event)
        else:
            if isinstance(event, Done):
                self.flush()
            report(event)

    def flush(self) -> None:
        """Report the errors that remain."""
        for held in self._unmended.values():
            for event in held:
                report(event)
        self._unmended.clear()
