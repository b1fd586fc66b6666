"""The commands that show work which goes on beside the conversation: `/agents` and `/jobs`."""

import asyncio
import io
from collections.abc import Iterator, Sequence
from functools import partial

from rich.cells import chop_cells
from rich.console import Console
from rich.text import Text

from pi_agent.api.decorators import command
from pi_agent.builtin.jobs import Job
from pi_agent.core.errors import AgentError
from pi_agent.core.messages import Assistant, Thinking, ToolCall, ToolResult, User, text_of
from pi_agent.core.text import one_line, printable
from pi_agent.frontends.terminal.call_rows import CallRows
from pi_agent.frontends.terminal.commands.group import CommandGroup
from pi_agent.frontends.terminal.markdown import hang
from pi_agent.frontends.terminal.menu import Choice
from pi_agent.frontends.terminal.pager import TextPage, view_page
from pi_agent.frontends.terminal.picker import LivePicker
from pi_agent.frontends.terminal.subagent_rows import MARKS, SubagentRow
from pi_agent.frontends.terminal.transcript import markdown_rows, new_console
from pi_agent.frontends.terminal.wording import for_the_user
from pi_agent.session.entries import Subagent
from pi_agent.session.session import Session
from pi_agent.session.subagents import facts_of, family_of, own_entries, read_subagent

_RESULT_LINES = 100  # of each result in a sub-agent's transcript
_PREVIEW_LINES = 6
_FACTS_WIDTH = 32


class WorkCommands(CommandGroup):
    """Each lists its kind of work in a picker, and opens one piece of it in the pager."""

    @command
    async def agents(self, reference: str) -> str | None:
        """Read what a sub-agent did, or is doing."""
        agent = self._agent
        family = await asyncio.to_thread(list, family_of(agent.paths.home, agent.session))
        rows = {record.session: SubagentRow(record, level) for record, _, level in family}
        if not rows:
            return "No sub-agent has run in this session." + self._how_to_get_subagents()
        if reference:
            matches = [key for key in rows if key.startswith(reference)]
            if len(matches) != 1:
                raise AgentError(f"{reference!r} does not name one sub-agent. /agents lists them.")
            await self._view_subagent(rows[matches[0]].record)
            return None
        chosen = await self._pick_subagent(rows, list(rows)[-1])
        while chosen:
            await self._view_subagent(rows[chosen].record)
            chosen = await self._pick_subagent(rows, chosen)
        return None

    @command
    async def jobs(self, text: str) -> str | None:
        """See the background jobs and their output, or stop one: [ID | stop ID]"""
        jobs = self._agent.jobs
        if text.startswith("stop ") or not (text or jobs.all):
            return await jobs.run_command(text)
        if text:
            await self._view_job(jobs.for_the_user(text))
            return None
        chosen = await self._pick_job()
        if not chosen:
            return None
        job = jobs.for_the_user(chosen)
        action = await self._choose_action(job)
        if action == "show":
            await self._view_job(job)
        elif action == "stop":
            return await jobs.run_command(f"stop {job.id}")
        return None

    async def _pick_subagent(self, rows: dict[str, SubagentRow], start: str) -> str | None:
        """Let the user choose one, by its session. Meanwhile `rows` is kept up to date."""

        def list_choices() -> list[Choice]:
            for record in self._agent.session.subagents.values():
                if record.outcome and record.task:
                    rows[record.session] = SubagentRow(record)
            for row in self._view.transcript.running.subagents.all_rows():
                rows[row.record.session] = row
            return [self._choice_for(row) for row in rows.values()]

        picker = LivePicker(self._view.screen, "Sub-agents", list_choices, start, lambda key: _about(rows[key]))
        return await self._view.dialogs.show(picker)

    async def _pick_job(self) -> str | None:
        jobs = self._agent.jobs

        def list_choices() -> list[Choice]:
            return [Choice(str(job.id), f"{job.id}  {self._fitted(job.command)}", job.summary) for job in jobs.all]

        def preview(key: str) -> str:
            return _last_lines(jobs.for_the_user(key))

        picker = LivePicker(self._view.screen, "Jobs", list_choices, list_choices()[-1].value, preview)
        return await self._view.dialogs.show(picker)

    async def _choose_action(self, job: Job) -> str | None:
        if not job.is_running:
            return "show"
        return await self._view.dialogs.pick(
            job.headline, [Choice("show", "Show its output"), Choice("stop", "Stop it")]
        )

    async def _view_job(self, job: Job) -> None:
        output = job.recent_output().rstrip("\n") or "(no output)"
        await view_page(self._view.screen, partial(_plain_page, output), job.headline, from_end=True)

    async def _view_subagent(self, record: Subagent) -> None:
        session = await asyncio.to_thread(read_subagent, self._agent.paths.home, record.session)
        title = f"Sub-agent {record.session}: {record.task}"
        await view_page(self._view.screen, partial(_transcript_page, record, session), title)

    def _choice_for(self, row: SubagentRow) -> Choice:
        record = row.record
        mark, _ = MARKS[record.outcome]
        label = f"{'  ' * row.level}{mark} {self._fitted(record.task or record.session)}"
        return Choice(record.session, label, facts_of(record))

    def _fitted(self, text: str) -> str:
        """Short enough to leave room for the facts beside it."""
        return one_line(text, max(20, self._view.screen.size.columns - _FACTS_WIDTH - 8))

    def _how_to_get_subagents(self) -> str:
        if "subagent" in self._agent.tools:
            return ""
        return " /skills add subagent lets the model start them."


def _about(row: SubagentRow) -> str:
    return f"{row.record.session}\n{row.step or for_the_user(row.record.reason)}"


def _last_lines(job: Job) -> str:
    lines = [line for line in job.recent_output().split("\n") if line.strip()]
    return "\n".join(lines[-_PREVIEW_LINES:])


def _plain_page(text: str, width: int) -> TextPage:
    rows: list[Text] = []
    for line in printable(text).expandtabs().split("\n"):
        rows += map(Text, chop_cells(line, width) or [""])
    return TextPage([rows], width)


def _transcript_page(record: Subagent, session: Session, width: int) -> TextPage:
    """A sub-agent's work, drawn as the conversation is, with a section for each of its steps."""
    console = new_console(io.StringIO())
    console.width = width
    sections = [[*rows, Text()] for rows in _steps(console, session) if rows]
    mark, style = MARKS[record.outcome]
    facts = [facts_of(record), for_the_user(record.reason)]
    if record.outcome == "finished":
        facts.insert(0, "finished")
    ending = " · ".join(filter(None, facts))
    if record.outcome:
        sections.append(hang(console, Text(printable(ending)), f"{mark} ", style=style))
    return TextPage(sections, width)


def _steps(console: Console, session: Session) -> Iterator[Sequence[Text]]:
    """The rows of each message, reply and call. The calls that still run come last."""
    call_rows = CallRows(console, f" (pi-agent sessions show {session.id})", _RESULT_LINES)
    waiting: dict[str, ToolCall] = {}  # the calls that have no result yet
    for entry in own_entries(session):
        if isinstance(entry, User):
            mark = "◇ " if entry.sender else "› "
            yield hang(console, Text(printable(text_of(entry.content)), "bold"), mark, style="bold cyan")
        elif isinstance(entry, Assistant):
            waiting |= {call.id: call for call in entry.calls}
            yield _thinking(console, entry)
            yield markdown_rows(console, text_of(entry.content))
        elif isinstance(entry, ToolResult):
            call = waiting.pop(entry.call_id, None) or ToolCall("", entry.name, {})
            own = [SubagentRow(record) for record in session.subagents.values() if record.call_id == entry.call_id]
            yield call_rows.finished(call, entry, own)
    for call in waiting.values():
        yield call_rows.running(call)


def _thinking(console: Console, reply: Assistant) -> list[Text]:
    rows = markdown_rows(console, "\n\n".join(block.text for block in reply.content if isinstance(block, Thinking)))
    for row in rows:
        row.stylize("dim italic")
    return rows
