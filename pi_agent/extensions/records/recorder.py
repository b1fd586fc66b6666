"""Notes versions and calls in memory, and writes them to the record a moment later, away from the run."""

import asyncio
import json
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, TypeVar

from msgspec import Struct

from pi_agent.config import secret_values
from pi_agent.config.paths import Paths
from pi_agent.config.secrets import BLANK, Secrets
from pi_agent.core.errors import AgentError, explain
from pi_agent.core.events import Emit, Notice
from pi_agent.core.messages import Json
from pi_agent.core.text import clip_middle, well_formed
from pi_agent.extensions.bundle import Bundle
from pi_agent.extensions.discovery import Found
from pi_agent.extensions.records.entries import Failure, Origin, Use
from pi_agent.extensions.records.switches import Switches
from pi_agent.extensions.records.versions import Content, record_key

if TYPE_CHECKING:
    from pi_agent.extensions.records.store import RecordStore

T = TypeVar("T")

_DELAY_SECONDS = 0.5
_MAX_TEXT = 2_000  # characters of a prompt, of a failure's arguments, and of its error
_MAX_SECRET = 50_000  # characters of an argument that are searched for one


class _Notes(Struct):
    """What is not yet written. Use is kept by the skill's key and the digest of its code."""

    versions: list[tuple[str, Content, Origin, float]] = []
    use: dict[tuple[str, str], Use] = {}
    failures: dict[tuple[str, str], list[Failure]] = {}

    def write_to(self, store: "RecordStore") -> None:
        for version in self.versions:
            store.add_version(*version)
        for (skill, code), use in self.use.items():
            store.add_use(skill, code, use, self.failures.get((skill, code), []))


class Recorder:
    """Takes the notes for one folder's skills. If the record cannot be written, it warns once, and no call fails."""

    def __init__(self, paths: Paths, secrets: Secrets, emit: Emit) -> None:
        self.paths = paths
        self.switches = Switches(paths.records / "disabled.toml")
        self._secrets = secrets
        self._emit = emit
        self._notes = _Notes()
        self._writing = asyncio.Lock()
        self._timer: asyncio.Task[None] | None = None
        self._has_warned = False

    def key(self, found: Found) -> str:
        return record_key(self.paths, found.root, found.name)

    def note_version(self, found: Found, bundle: Bundle | None, origin: Origin) -> None:
        """Note that this content is live. It becomes a version unless it is the newest one already."""
        try:
            content = Content.of(found, bundle)
        except (AgentError, OSError):
            return  # its SKILL.md has just changed again, which the next refresh will see
        if origin.prompt:
            origin = Origin(origin.session, self._clean(origin.prompt))
        self._notes.versions.append((self.key(found), content, origin, time.time()))
        self._write_soon()

    def note_call(self, skill: str, code: str, seconds: float, failure: Failure | None = None) -> None:
        """Count a call of the skill with this key, whose code has the digest `code`."""
        use = self._notes.use.setdefault((skill, code), Use())
        use.calls += 1
        use.seconds += seconds
        use.last_used = time.time()
        if failure:
            use.errors += 1
            self._notes.failures.setdefault((skill, code), []).append(failure)
        self._write_soon()

    def failure(self, session: str, name: str, arguments: Json, error: str) -> Failure:
        """Describe a failed call, blanking the known secrets and the arguments that are named like one."""
        own_secrets = sorted(set(_secrets_among(arguments)), key=len, reverse=True)  # one may hold another
        self._secrets.refresh()

        def blanked(value: Any) -> Any:
            if isinstance(value, dict):
                return {blanked(key): blanked(item) for key, item in value.items()}
            if isinstance(value, list):
                return [blanked(item) for item in value]
            if not isinstance(value, str):
                return value
            for secret in own_secrets:
                value = value.replace(secret, BLANK)
            return self._secrets.blank_known(value)

        given = json.dumps(blanked(arguments), ensure_ascii=False, default=str)
        return Failure(time.time(), session, name, self._clean(given), self._clean(blanked(error)))

    async def with_store(self, work: Callable[["RecordStore"], T]) -> T:
        """Write the notes, then run `work` on the record, in a thread. Raises AgentError or OSError."""
        async with self._writing:
            notes = self._notes
            self._notes = _Notes()
            return await asyncio.to_thread(self._in_store, notes, work)

    async def flush(self) -> None:
        """Write the notes now."""
        if not (self._notes.versions or self._notes.use):
            return
        try:
            await self.with_store(lambda _: None)
        except (AgentError, OSError) as error:
            if not self._has_warned:
                self._emit(Notice(f"Skills' versions and calls are not being recorded. {explain(error)}", "warning"))
            self._has_warned = True

    async def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        await self.flush()
        async with self._writing:  # a write may still be under way
            pass

    def _in_store(self, notes: _Notes, work: Callable[["RecordStore"], T]) -> T:
        from pi_agent.extensions.records.store import open_store

        file = self.paths.records / "skills.sqlite"
        if notes.versions or notes.use:
            with open_store(file) as store:  # its own transaction, so that a failure of `work` loses no notes
                notes.write_to(store)
        with open_store(file) as store:
            return work(store)

    def _write_soon(self) -> None:
        async def write_later() -> None:
            await asyncio.sleep(_DELAY_SECONDS)
            self._timer = None
            await self.flush()

        if not self._timer:
            self._timer = asyncio.create_task(write_later())

    def _clean(self, text: str) -> str:
        """Blank a text's secrets, then shorten it. The other order could leave half of a secret."""
        return clip_middle(well_formed(self._secrets.blank(text)), _MAX_TEXT)


def _secrets_among(value: object, name: str = "") -> Iterator[str]:
    """The values that their names mark as secret, such as that of `api_key`, at any depth."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _secrets_among(item, str(key))
    elif isinstance(value, list):
        for item in value:
            yield from _secrets_among(item, name.removesuffix("s"))
    elif isinstance(value, str):
        for secret in secret_values.in_variable(name, value[:_MAX_SECRET]):
            yield secret.value
            yield repr(secret.value)[1:-1]  # as a traceback shows it
