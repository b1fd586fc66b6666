"""Turns events into lines for the scrollback, and holds what is not yet finished."""

from collections import deque
from collections.abc import Iterable, Sequence
from itertools import dropwhile
from typing import IO

from rich.console import Console
from rich.table import Table
from rich.text import Text

from pi_agent.core import events
from pi_agent.core.events import Event, Question
from pi_agent.core.messages import Assistant, Image, ToolCall, ToolResult, User, text_of
from pi_agent.core.text import clip_middle, one_line, printable, spelled_out
from pi_agent.extensions.review import parts_of_review
from pi_agent.frontends.terminal.call_rows import CallRows, outcome_mark
from pi_agent.frontends.terminal.diff_rows import Patch
from pi_agent.frontends.terminal.folds import fold
from pi_agent.frontends.terminal.highlighting import Highlighter
from pi_agent.frontends.terminal.markdown import MarkdownStream, hang, rows_of
from pi_agent.frontends.terminal.reply_stream import ReplyStream
from pi_agent.frontends.terminal.running_calls import RunningCalls
from pi_agent.frontends.terminal.subagent_rows import SubagentRow
from pi_agent.frontends.terminal.wording import for_the_user, with_slash_commands
from pi_agent.session.entries import Compaction
from pi_agent.session.session import Session

_PROMPT_LINES = 12  # shown before the rest is folded
_PROMPT_CHARACTERS = 2_000
_REPLAYED_PROMPTS = 3
_REPLAYED_ENTRIES = 40
_REPLAYED_CHARACTERS = 8_000
_SKILL_LINES = {
    "live": ("is live", "bold green"),
    "failed": ("failed to load", "bold red"),
    "untrusted": ("is not trusted as it is now", "bold"),
    "removed": ("is removed", "dim"),
}


def new_console(file: IO[str] | None = None, *, force_terminal: bool | None = None) -> Console:
    """A console that takes text as it is, and never as markup."""
    return Console(file=file, force_terminal=force_terminal, markup=False, emoji=False, highlight=False)


def markdown_rows(console: Console, text: str) -> list[Text]:
    """A whole piece of Markdown, with no blank row before it."""
    stream = MarkdownStream(console)
    rows = [*stream.feed(text), *stream.close()]
    return list(dropwhile(lambda row: not row.plain, rows))


class Transcript:
    """Writes the conversation to a console. All outside text goes through `printable` or `spelled_out`.

    Attributes:
        folded: The latest results, which the user can open in full.
        running: The calls and sub-agents that have not ended.
        call_rows: Draws the calls. Its `fold_hint` names the key that opens a fold.
    """

    def __init__(self, console: Console) -> None:
        self.console = console
        self.show_thinking = True
        self.folded: deque[tuple[ToolCall, ToolResult]] = deque(maxlen=100)
        self.running = RunningCalls()
        self.call_rows = CallRows(console)
        self._other_rows = CallRows(console)  # for folds that cannot be opened
        self._reply = ReplyStream(console)
        self._changed_skills: list[events.SkillChanged] = []  # held until the call that changed them has its line
        self._reviewed = ""  # the detail of the last question
        self._in_list = False  # the last thing written was one line, which the next such line may follow closely

    # Events

    def show(self, event: Event) -> None:
        """Write what an event has finished, and keep track of what it has begun."""
        if event.parent_call and self.running.absorb(event):
            self._lone_subagents()
            return
        match event:
            case events.TextDelta(text):
                self._print(self._reply.feed(text))
            case events.ThinkingDelta(text) if self.show_thinking:
                self._print(self._reply.feed(text, thinking=True))
            case events.ToolCallBegun():
                self._end_stream()
            case events.Reply(message):
                self._end_stream()
                self.running.announce(message.calls)
            case events.UserMessage(message):
                self._message(message, is_echoed=bool(message.typed))
            case events.ToolStarted(call, skill):
                self.running.start(call, skill)
            case events.ToolProgress(call_id, text):
                self.running.add_output(call_id, text)
            case events.ToolFinished(result):
                self._finished_call(result)
            case events.Shown(_, text, None):
                self.write(self.markdown(text))
            case events.SkillChanged():
                self._changed_skills.append(event)
            case events.Retry():
                self._retry(event)
            case events.Notice(text, "warning"):
                self.warn(text)
            case events.Notice(text):
                self.note(with_slash_commands(text))
            case events.Done():
                self._done(event)
        while self._changed_skills and not self.running:
            self._skill(self._changed_skills.pop(0))

    def unfinished(self) -> list[Text]:
        """The rows that can still change: the last of the reply, and the calls that are running."""
        rows = self._reply.unfinished()
        calls = self.running.draw(self.call_rows)
        if calls and not rows and not self._in_list:
            rows.append(Text())
        return rows + calls

    def replay(self, session: Session) -> None:
        """Show the end of a stored conversation."""
        path = session.path_to(session.head)
        entries = [entry for entry in path if isinstance(entry, User | Assistant | ToolResult | Compaction)]
        start = _start_of_replay(entries)
        if start:
            self.note(f"{start:,} earlier messages are not shown. /tree has them all.")
        calls = {call.id: call for entry in entries if isinstance(entry, Assistant) for call in entry.calls}
        on_path = {entry.id for entry in path}
        subagents = [record for record in session.subagents.values() if record.target in on_path]
        for entry in entries[start:]:
            if isinstance(entry, User):
                self._message(entry, is_echoed=False)
            elif isinstance(entry, Assistant):
                self._print(self._reply.feed(clip_middle(text_of(entry.content), _REPLAYED_CHARACTERS)))
                self._end_stream()
            elif isinstance(entry, ToolResult):
                call = calls.get(entry.call_id) or ToolCall("", entry.name, {})
                self._result(call, entry, [SubagentRow(item) for item in subagents if item.call_id == entry.call_id])
            else:
                self.note("The conversation was compacted here.")

    # What commands and dialogs write

    def markdown(self, text: str) -> list[Text]:
        return markdown_rows(self.console, text)

    def note(self, text: str, mark: str = "·", style: str = "dim") -> None:
        """Write a message after a mark. Yellow is hard to read on a light background, so only the mark gets that."""
        body = Text(printable(text), "" if style == "yellow" else style)
        self.write(hang(self.console, body, f"{mark} ", style=style), listed=True)

    def warn(self, text: str) -> None:
        self.note(with_slash_commands(text), "!", "yellow")

    def error(self, text: str) -> None:
        self.note(with_slash_commands(text), "✗", "red")

    def heading(self, text: str) -> None:
        self.write(hang(self.console, Text(printable(text), "bold"), "── "))
        self._in_list = True

    def echo(self, text: str) -> None:
        """Show what the user typed."""
        lines = printable(clip_middle(text, _PROMPT_CHARACTERS, " […] ")).split("\n")
        parts = fold(lines, _PROMPT_LINES)
        shown = [f"… {part.hidden:,} more lines" if part.hidden else part.text for part in parts]
        self.write(hang(self.console, Text("\n".join(shown), "bold"), "› ", style="bold cyan"))

    def table(self, rows: Iterable[Sequence[str]], *, numbers: bool = False) -> None:
        """Write rows in columns. With `numbers`, all columns but the first are set to the right."""
        table = Table.grid(padding=(0, 2))
        table.add_column(style="" if numbers else "cyan", overflow="fold")
        for row in rows:
            table.add_row(*(Text(printable(cell)) for cell in row))
        for column in table.columns[1:]:
            column.overflow = "fold"
            column.justify = "right" if numbers else "left"
        self.write(rows_of(self.console, table))

    def detail(self, question: Question) -> int:
        """Show all that a question is about, with nothing hidden. Returns the number of lines."""
        if not question.detail:
            return 0
        self._reviewed = question.detail
        if question.kind == "permission" and question.syntax == "diff":
            rows = self.call_rows.diff(Patch.from_unified(question.detail), "▌ ", "yellow")
        elif question.kind == "trust" and question.syntax == "diff":
            rows = self._review(question.detail)
        else:
            code = Highlighter(question.syntax)
            lines = spelled_out(question.detail).split("\n")
            rows = [Text.assemble(("▌ ", "yellow"), code.line(line)) for line in lines]
        self.write(rows)
        return len(rows)

    def _review(self, detail: str) -> list[Text]:
        """The rows of code that awaits trust: each file as `/diff` draws it, between its heading and its summary."""
        rows = []
        for part in parts_of_review(detail):
            rows.append(Text.assemble(("▌ ", "yellow"), (spelled_out(part.line), "bold")))
            rows += self.call_rows.diff(Patch(part.file_name, part.hunks), "▌ ", "yellow")
        return rows

    def whole_result(self, call: ToolCall, result: ToolResult) -> None:
        self.write(self.call_rows.whole(call, result), listed=True)

    def write(self, rows: list[Text], *, listed: bool = False) -> None:
        """Write a block, with a blank row before it. Blocks that are `listed` follow each other closely."""
        follows_closely = listed and self._in_list
        if not follows_closely:
            rows = [Text(), *rows]
        self._print(rows)
        self._in_list = listed
        self._reply.leave_a_gap()

    # One kind of event each

    def _message(self, message: User, *, is_echoed: bool) -> None:
        """A command's prompt is worded for the model, so the command stands in its place."""
        if message.sender:
            first, *rest = printable(text_of(message.content)).strip().split("\n")
            if rest:  # the lines between may be a job's own output
                rest[-1] = for_the_user(rest[-1])
            self.note(f"{message.sender}: {one_line(for_the_user(first), 300)}", "◇", "cyan")
            self._print(self._other_rows.output(rest, from_end=True))
            return
        if not is_echoed:
            self.echo(message.typed or text_of(message.content[:1]))
        for block in message.content[1:]:
            if not isinstance(block, Image) and block.text.startswith('<file path="'):
                path = block.text.split('"', 2)[1]
                self._print([self._other_rows.cropped(f"attached {path}")])

    def _finished_call(self, result: ToolResult) -> None:
        running = self.running.finish(result)
        subagents = self.running.subagents.take_ended(result.call_id)
        if running.skill and not subagents:  # the skill says itself what matters of the result
            made_by = f"by {one_line(running.skill, 30)}"
            self.write([self.call_rows.headline(running.call, *outcome_mark(result), made_by)], listed=True)
        else:
            self._result(running.call, result, subagents)

    def _result(self, call: ToolCall, result: ToolResult, subagents: Sequence[SubagentRow]) -> None:
        self.folded.append((call, result))
        was_reviewed = result.diff == self._reviewed
        self.write(self.call_rows.finished(call, result, subagents, was_reviewed=was_reviewed), listed=True)

    def _lone_subagents(self) -> None:
        """One that finished needs no line, as whoever started it shows its answer."""
        rows = [row for row in self.running.take_lone_subagents() if row.record.outcome != "finished"]
        if rows:
            self.write(self.call_rows.subagents(rows), listed=True)

    def _skill(self, change: events.SkillChanged) -> None:
        """Say what has become of a skill, with its tools or the end of its error."""
        words, style = _SKILL_LINES[change.status]
        line = f"Skill {change.name} {words}"
        if change.tools and change.status == "live":
            line += f": {', '.join(change.tools)}"
        rows = hang(self.console, Text(printable(line), style), "◆ ", style=style)
        if change.detail:
            lines = printable(with_slash_commands(change.detail)).split("\n")
            rows += self._other_rows.output(lines, from_end=True, failed=True)
        self.write(rows, listed=True)

    def _retry(self, retry: events.Retry) -> None:
        text = retry.reason
        if self._reply.is_open:
            text += " The partial reply above is discarded."
        self._end_stream()
        self.note(f"{text} Retry {retry.attempt} in {retry.delay:g} s.", "↻", "yellow")

    def _done(self, done: events.Done) -> None:
        self._end_stream()
        self.running.clear()
        if done.outcome == "failed":
            self.error(done.reason)
        elif done.outcome != "finished":
            self.note(with_slash_commands(done.reason), "■", "yellow")
        if done.changes:
            self.note(f"{done.describe_changes(self.console.width - 10)} · /diff", "±", "cyan")

    def _end_stream(self) -> None:
        self._print(self._reply.close())

    def _print(self, rows: list[Text]) -> None:
        if rows:
            self.console.print(Text("\n").join(rows), soft_wrap=True)
            self._in_list = False


def _start_of_replay(entries: Sequence[object]) -> int:
    """The index of the first entry to show: the last few prompts, as far as they hold few enough entries."""
    prompts = [index for index, entry in enumerate(entries) if isinstance(entry, User)]
    first_prompt = min(prompts[-_REPLAYED_PROMPTS:], default=0)
    return max(first_prompt, len(entries) - _REPLAYED_ENTRIES)
