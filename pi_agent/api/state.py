"""A skill's copy of its state. The session holds the original."""

import threading
from collections.abc import Callable
from contextlib import suppress

import msgspec

from pi_agent.core.errors import AgentError
from pi_agent.core.messages import Json
from pi_agent.core.text import TOO_DEEP, is_too_deep, well_formed_json

_SAVE_DELAY = 0.05  # seconds, which is long enough for the statement that fetched the state to change it


class StateCopy:
    """Sends the session only the keys that changed, so calls that overlap do not undo each other.

    `exchange` stores the changed keys, deletes the removed ones, and returns the session's whole state.
    """

    def __init__(self, exchange: Callable[[Json, list[str]], Json]) -> None:
        self._exchange = exchange
        self._values: Json = {}
        self._as_stored: dict[str, bytes] | None = None  # None until the first use
        self._call_has_ended = False
        self._later_save: threading.Timer | None = None
        self._lock = threading.RLock()

    def get(self) -> Json:
        """The dict that the skill reads and changes."""
        with self._lock:
            if self._as_stored is None or self._call_has_ended:
                self._fetch()
            if self._call_has_ended and not self._later_save:
                # A timer or a thread of the skill has no end at which its changes could be saved.
                self._later_save = threading.Timer(_SAVE_DELAY, self._save_later)
                self._later_save.name = "pi-agent state"
                self._later_save.start()
            return self._values

    def end_call(self) -> None:
        """Save what a call that succeeded has changed."""
        with self._lock:
            self._call_has_ended = True
            self._save()

    def _save_later(self) -> None:
        with self._lock, suppress(AgentError):  # the session may have closed
            self._later_save = None
            self._save()

    def _save(self) -> None:
        """Send the keys that differ from what the session was last known to hold."""
        if self._as_stored is None:
            return
        encoded = _encode_each(self._values)
        if encoded != self._as_stored:
            changed = {key: data for key, data in encoded.items() if data != self._as_stored.get(key)}
            removed = [key for key in self._as_stored if key not in encoded]
            self._exchange({key: msgspec.json.decode(data) for key, data in changed.items()}, removed)
            self._as_stored = encoded

    def _fetch(self) -> None:
        """Take in what other calls have stored. A value that is unchanged stays the same object."""
        self._save()
        known = self._as_stored or {}
        latest = _encode_each(self._exchange({}, []))
        for key in known.keys() - latest.keys():
            self._values.pop(key, None)
        for key, data in latest.items():
            if data != known.get(key):
                self._values[key] = msgspec.json.decode(data)
        self._as_stored = latest


def _encode_each(values: Json) -> dict[str, bytes]:
    """Each value as JSON. Raises AgentError for one that cannot be stored."""
    if is_too_deep(values):
        raise AgentError(f"The skill's state is {TOO_DEEP}.")
    try:
        plain = well_formed_json(msgspec.to_builtins(values, str_keys=True))
        return {key: msgspec.json.encode(value) for key, value in plain.items()}
    except TypeError as error:
        raise AgentError(f"context.state can hold only JSON data. {error}") from None
