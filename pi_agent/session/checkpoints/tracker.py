"""Surrounds each tool call that may change files, so that the change can be undone and is known to be the session's."""

import asyncio
import os
import re
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path

from pi_agent.core.errors import AgentError, explain
from pi_agent.core.messages import ToolCall
from pi_agent.sandbox.consent import Approval, Consent
from pi_agent.sandbox.policy import Policy
from pi_agent.session.checkpoints.authorship import Judge
from pi_agent.session.checkpoints.journal import OPEN, Journal, Noticed, Pinned, Span
from pi_agent.session.checkpoints.recorder import Checkpoints
from pi_agent.session.checkpoints.scan import HoldsHome, TooLarge

_WORD = re.compile(r"""[^\s;|&<>()="']+""")
_MAX_WORDS = 100


class Tracker:
    """Writes to the journal when a session's tools ran.

    `left_running` says whether any process that a command started is still there.
    """

    def __init__(
        self, checkpoints: Checkpoints, policy: Policy, consent: Consent, left_running: Callable[[], bool]
    ) -> None:
        self._checkpoints = checkpoints
        self._policy = policy
        self._consent = consent
        self._left_running = left_running
        self._spans: dict[str, tuple[Journal, Span]] = {}  # by call
        self._noticed: dict[str, list[Noticed]] = {}  # by call: others' changes to the files that its command names
        self._waits: Counter[str] = Counter()
        self._background: Span | None = None
        self._watcher: asyncio.Task[None] | None = None

    async def before_change(self, call: ToolCall) -> None:
        """Wait for the checkpoint. If there is none the user must agree, and AgentError is raised if they do not."""
        await self._checkpoints.before_change()
        await self._consent.require(self._approval(call))
        command = call.arguments.get("command")
        if isinstance(command, str):
            noticed = self._changed_by_others(command)
            if noticed:
                self._noticed[call.id] = noticed

    @contextmanager
    def working(self, call_id: str) -> Iterator[None]:
        """Surround a call that may change any file."""
        self._begin(call_id)
        try:
            yield
        finally:
            self._waits.pop(call_id, None)
            self._watch_background()
            self._end(call_id)
            self._record_noticed(call_id)

    @contextmanager
    def paused(self, call_id: str) -> Iterator[None]:
        """Surround a call's wait for the user, a sub-agent or another tool. What changes then is not its doing."""
        if call_id in self._spans or call_id in self._waits:
            self._waits[call_id] += 1
            self._end(call_id)
        try:
            yield
        finally:
            if self._waits[call_id] > 1:
                self._waits[call_id] -= 1
            elif self._waits.pop(call_id, None):
                self._begin(call_id)

    @asynccontextmanager
    async def replacing(self, file: Path) -> AsyncIterator[None]:
        """Surround a file tool's write. If no checkpoint covers the file, it is stored first."""
        checkpoints = self._checkpoints
        journal = checkpoints.journal
        if not journal or not journal.last or checkpoints.failure:
            yield
            return
        path = os.fsencode(os.path.relpath(file, checkpoints.project))
        if path not in journal.pinned and not checkpoints.store.covers(journal.last.tree, path):
            try:
                tree = await asyncio.to_thread(checkpoints.store.save_file, checkpoints.session_id, path)
            except (AgentError, OSError) as error:
                raise AgentError(f"Nothing was written, as it could not be undone: {explain(error)}") from None
            journal.add(Pinned(path, tree, bytes(file)))
        judge = Judge(checkpoints.project, journal, journal.last.time)
        verdict = judge.has_changed(path) and judge.verdict(path)
        if verdict:
            journal.add(Noticed(path, verdict))
        span = journal.begin("write", path)
        try:
            yield
        finally:
            journal.end(span)

    def _changed_by_others(self, command: str) -> list[Noticed]:
        """Judge the files that a command names before it runs, since its own change would hide an earlier one."""
        project = self._checkpoints.project
        journal = self._checkpoints.journal
        last = journal and journal.last
        if not journal or not last:
            return []
        changed = []
        for word in set(_WORD.findall(command[:10_000])[:_MAX_WORDS]):
            file = os.path.join(self._policy.paths.cwd, word)
            with suppress(OSError):
                if os.path.isfile(file) and os.stat(file).st_ctime_ns > last.time:
                    changed.append(os.fsencode(os.path.relpath(os.path.realpath(file), project)))
        if not changed:
            return []
        judge = Judge(project, journal, last.time)
        verdicts = {path: judge.verdict(path) for path in changed if not path.startswith(b"../")}
        return [Noticed(path, verdict) for path, verdict in verdicts.items() if verdict]

    def _record_noticed(self, call_id: str) -> None:
        """Store what others had changed before a command. A file that it deleted is left out, so that it comes back."""
        journal = self._checkpoints.journal
        for noticed in self._noticed.pop(call_id, ()):
            if journal and os.path.lexists(self._checkpoints.project / os.fsdecode(noticed.path)):
                journal.add(noticed)

    def _approval(self, call: ToolCall) -> Approval | None:
        """What the user must agree to if the checkpoint failed.

        Only `workspace` needs it. In other modes they are asked anyway, nothing can change, or nobody is asked.
        """
        failure = self._checkpoints.failure
        if not failure or isinstance(failure, TooLarge) or self._policy.mode != "workspace":
            return None
        at_home = isinstance(failure, HoldsHome)
        if at_home and self._policy.mode_was_chosen:
            return None
        action = f"{self._checkpoints.explain_failure()} Call {call.name}, with no way to undo it"
        detail = "\n".join(f"{name}: {value}" for name, value in call.arguments.items())
        return Approval(action, detail, "text", key="no checkpoint", allowed_by="workspace" if at_home else "full")

    def _begin(self, call_id: str) -> None:
        journal = self._checkpoints.journal
        if journal:
            self._spans[call_id] = (journal, journal.begin("command"))

    def _end(self, call_id: str) -> None:
        if call_id in self._spans:
            journal, span = self._spans.pop(call_id)
            journal.end(span)

    def _watch_background(self) -> None:
        """Open a span that lasts while any process that a command left behind is running."""
        journal = self._checkpoints.journal
        is_watching = self._background and self._background.end == OPEN
        if journal and not is_watching and self._left_running():
            self._background = journal.begin("background")
            self._watcher = asyncio.create_task(self._end_when_quiet(journal, self._background))

    async def _end_when_quiet(self, journal: Journal, span: Span) -> None:
        while span.end == OPEN and self._left_running():
            await asyncio.sleep(0.25)
        journal.end(span)
