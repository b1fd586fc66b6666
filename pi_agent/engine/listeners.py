"""Delivers events to whoever listens, at once."""

import traceback

from pi_agent.core.events import Emit, Event, Notice


class Listeners(list[Emit]):
    """The functions that hear events.

    A listener's exception never reaches the code that emitted the event. The first of each is reported.
    """

    def __init__(self) -> None:
        super().__init__()
        self._failed: list[Emit] = []

    def emit(self, event: Event) -> None:
        for listener in tuple(self):
            try:
                listener(event)
            except Exception as error:
                self._report(listener, error, event)

    def _report(self, listener: Emit, error: Exception, event: Event) -> None:
        if listener in self._failed:
            return
        self._failed.append(listener)
        details = "".join(traceback.format_exception(error)).strip()
        self.emit(
            Notice(f"A listener for events failed. The run goes on.\n{details}", "warning", session=event.session)
        )
