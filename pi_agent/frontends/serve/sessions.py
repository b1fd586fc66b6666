"""The sessions that `serve` has open. They share one checkout, and one that has been idle for a while is closed."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import Unpack

from pi_agent.engine.interface_agent import InterfaceAgent
from pi_agent.engine.options import Meter, Options
from pi_agent.session.locate import session_folder

IDLE_SECONDS = 120.0
_LOOK_SECONDS = 1.0  # between looks at a busy session that a terminal waits for

log = logging.getLogger(__name__)


class _Slot:
    """One session, from the moment that it is wanted until it has closed."""

    def __init__(self, first_id: str) -> None:
        self.first_id = first_id
        self.agent: InterfaceAgent | None = None
        self.users = 0
        self.is_wanted_elsewhere = False
        self.changing = asyncio.Lock()  # held while it opens or closes
        self.exits = AsyncExitStack()
        self.idle_timer: asyncio.Task[None] | None = None

    @property
    def id(self) -> str:
        """The id of the session that it holds now, which `/new` changes."""
        return self.agent.session.id if self.agent else self.first_id

    def cancel_idle_timer(self) -> None:
        if self.idle_timer:
            self.idle_timer.cancel()


class Sessions:
    """Opens agents beside `host`, each of them unattended and under the daily cap.

    Attributes:
        plugin_makers: Each makes a plugin for a session that is being opened.
    """

    def __init__(self, host: InterfaceAgent, meter: Meter, idle_seconds: float = IDLE_SECONDS) -> None:
        self.plugin_makers: list[Callable[[], object]] = []
        self._host = host
        self._meter = meter
        self._idle_seconds = idle_seconds
        self._folder = session_folder(host.paths, host.settings.session_dir)
        self._slots: list[_Slot] = []

    @asynccontextmanager
    async def use(self, session_id: str, **options: Unpack[Options]) -> AsyncIterator[InterfaceAgent]:
        """The agent of this session, which is resumed if it is stored, and otherwise begins under this id.

        It stays open during the block, and afterwards until it is idle. `options`, such as `ask` and `on_event`, count
        only if it was not open yet. Raises AgentError if it cannot be opened, as when a terminal has it.
        """
        slot = self._slot_for(session_id)
        slot.users += 1
        slot.is_wanted_elsewhere = False
        try:
            async with slot.changing:
                if not slot.agent:
                    slot.agent = await slot.exits.enter_async_context(self.open(session_id, **options))
                slot.cancel_idle_timer()
            yield slot.agent
        finally:
            slot.users -= 1
            if not slot.users:
                slot.cancel_idle_timer()
                slot.idle_timer = asyncio.create_task(self._close_when_idle(slot))

    @asynccontextmanager
    async def open(self, session_id: str, **options: Unpack[Options]) -> AsyncIterator[InterfaceAgent]:
        """An agent that only the caller uses, and that closes with the block."""
        if self.is_stored(session_id):
            options["session"] = self._file(session_id)
        else:
            options["new_session_id"] = session_id
        options["plugins"] = [*options.get("plugins", ()), *(make() for make in self.plugin_makers)]
        options["unattended"] = True
        options["meter"] = self._meter
        async with self._host.open_sibling(**options) as agent:
            yield agent

    def let_go(self, session_id: str) -> None:
        """Close this session as soon as its work is done, so that a terminal can open it. Call it inside `use`."""
        self._slot_for(session_id).is_wanted_elsewhere = True

    def is_stored(self, session_id: str) -> bool:
        return self._file(session_id).exists()

    async def close(self) -> None:
        """Close them all. Whoever used them must have stopped."""
        slots = list(self._slots)
        await asyncio.gather(*map(self._close, slots))
        for slot in slots:
            slot.cancel_idle_timer()

    def _file(self, session_id: str) -> Path:
        return self._folder / f"{session_id}.jsonl"

    def _slot_for(self, session_id: str) -> _Slot:
        for slot in self._slots:
            if slot.id == session_id:
                return slot
        slot = _Slot(session_id)
        self._slots.append(slot)
        return slot

    async def _close_when_idle(self, slot: _Slot) -> None:
        if not slot.is_wanted_elsewhere:
            await asyncio.sleep(self._idle_seconds)
        while slot.agent and slot.agent.busy:
            await asyncio.sleep(_LOOK_SECONDS if slot.is_wanted_elsewhere else self._idle_seconds)
        await asyncio.shield(self._close(slot))

    async def _close(self, slot: _Slot) -> None:
        """Close a session, unless it is in use. Whoever asks for it meanwhile waits, and then opens it again."""
        async with slot.changing:
            if slot.users:
                return
            slot.first_id = slot.id
            try:
                await slot.exits.aclose()
                log.info("Closed session %s.", slot.id)
            except Exception:
                log.exception("Session %s did not close cleanly.", slot.id)
            slot.agent = None
            if not slot.users and slot in self._slots:
                self._slots.remove(slot)
