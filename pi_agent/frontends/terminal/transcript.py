"""Turns events into lines for the scrollback, and holds what is not yet finished."""

from collections import deque
from collections.abc import Iterable, Sequence
from itertools import dropwhile
from typing import IO

from rich.console import Console
from rich.table import Table
from rich.text import Text

from pi_agent.core import events
from pi_agent.core.dialects import in_our_shape
from pi_agent.core.events import Event, Question
from pi_agent.core.messages import Assistant, Image, ToolCall, ToolResult, User, text_of
from pi_agent.core.text import clip_middle, one_line, printable, spelled_out
from pi_agent.frontends.terminal.highlighting import Highlighter
from pi_agent.frontends.terminal.markdown import MarkdownStream, hang, rows_of
from pi_agent.session.entries import Compaction, TreeEntry

_OUTPUT_LINES, _SHELL_LINES, _DIFF_LINES, _PROMPT_LINES = 4, 30, 16, 12  # shown before the rest is folded
_REPLAYED_PROMPTS = 3
_REPLAYED_ENTRIES = 40
_REPLAYED_CHARACTERS = 8_000
_EXPLANATION_CHARACTERS = 600  # an error this short is wrapped, where other output is cropped
_DIFF_STYLES = {"+": "green", "-": "red"}
_SKILL_LINES = {
    "live": ("is live", "bold green"),
    "failed": ("failed to load", "bold red"),
    "untrusted": ("is not trusted as it is now", "bold"),
    "removed": ("is removed", "dim"),
}


def new_console(file: IO[str] | None = None, *, force_terminal: bool | None = None) -> Console:
    return Console(file=file, force_terminal=force_terminal, markup=False, emoji=False, highlight=False)


class Transcript:
    """Nothing here is read as markup, and all outside text goes through `printable` or `spelled_out`."""

    def __init__(self, console: Console, *, fold_hint: str = "") -> None:
        self.console = console
        self.show_thinking = True
        self.folded: deque[tuple[ToolCall, ToolResult]] = deque(maxlen=100)
        self.fold_hint = fold_hint
        self._stream: MarkdownStream | None = None
        self._thinking = False
        self._running: dict[str, tuple[ToolCall, str]] = {}  # each call, with the end of its output
        self._skills: list[events.SkillChanged] = []  # held until the call that changed them has its line
        self._within: set[str] = set()  # the calls that those have made
        self._made_by: dict[str, str] = {}  # the skill behind each running call that no model made
        self._session = ""
        self._reviewed = ""
        self._in_list = False  # the last thing written was one line, which the next such line may follow closely

    def show(self, event: Event) -> None:
        if event.parent_call and self._is_part_of_a_shown_call(event):
            return
        match event:
            case events.TextDelta(text):
                self._feed(text, thinking=False)
            case events.ThinkingDelta(text) if self.show_thinking:
                self._feed(text, thinking=True)
            case events.ToolCallBegun() | events.Reply():
                self._end_stream()
            case events.Started():
                self._session = event.session
            case events.UserMessage(message):
                self._prompt(message)
            case events.ToolStarted(call, skill):
                self._running[call.id] = call, ""
                if skill:
                    self._made_by[call.id] = skill
            case events.ToolProgress(call_id, text) if call_id in self._running:
                call, output = self._running[call_id]
                self._running[call_id] = call, (output + text)[-2_000:]
            case events.ToolFinished(result):
                call, _ = self._running.pop(result.call_id, (ToolCall("", result.name, {}), ""))
                if skill := self._made_by.pop(call.id, ""):  # the skill says itself what matters of the result
                    self.write([self._headline(call, *_outcome_mark(result), f"by {one_line(skill, 30)}")], listed=True)
                else:
                    self.result(call, result)
            case events.Shown(_, text, None):
                self.write(self.markdown(text))
            case events.SkillChanged():
                self._skills.append(event)
            case events.Retry(reason, attempt, delay):
                void = " The partial reply above is discarded." if self._end_stream() else ""
                self.note(f"{reason}{void} Retry {attempt} in {delay:g} s.", "↻", "yellow")
            case events.Notice(text, level):
                self.note(text, *(("!", "yellow") if level == "warning" else ()))
            case events.Done(outcome, reason=reason):
                self._end_stream()
                self._running = {key: item for key, item in self._running.items() if item[0].name == "!"}
                if outcome != "finished":
                    self.note(reason, *(("✗", "red") if outcome == "failed" else ("■", "yellow")))
                if event.changes:
                    self.note(f"{event.describe_changes(self.console.width - 10)} · /diff", "±", "cyan")
        while self._skills and not self._running:
            self._skill(self._skills.pop(0))

    def markdown(self, text: str) -> list[Text]:
        stream = MarkdownStream(self.console)
        rows = [*stream.feed(text), *stream.close()]
        return list(dropwhile(lambda row: not row.plain, rows))

    def unfinished(self) -> list[Text]:
        rows = self._styled(self._stream.unfinished()) if self._stream else []
        for call, output in self._running.values():
            lines = [line.rpartition("\r")[2] for line in output.replace("\r\n", "\n").rstrip().split("\n") if output]
            rows += [Text()] * (not rows and not self._in_list)
            rows += [self._headline(call, "○", "dim"), *(self._cropped(line) for line in lines[-_OUTPUT_LINES:])]
        return rows

    def replay(self, path: Sequence[TreeEntry]) -> None:
        """Show the end of a stored conversation."""
        entries = [entry for entry in path if isinstance(entry, User | Assistant | ToolResult | Compaction)]
        prompts = [index for index, entry in enumerate(entries) if isinstance(entry, User)]
        start = max([0, len(entries) - _REPLAYED_ENTRIES, *prompts[-_REPLAYED_PROMPTS:][:1]])
        calls = {call.id: call for entry in entries if isinstance(entry, Assistant) for call in entry.calls}
        if start:
            self.note(f"{start:,} earlier messages are not shown. /tree has them all.")
        for entry in entries[start:]:
            if isinstance(entry, User):
                self._prompt(entry)
            elif isinstance(entry, Assistant):
                self._feed(clip_middle(text_of(entry.content), _REPLAYED_CHARACTERS), thinking=False)
                self._end_stream()
            elif isinstance(entry, ToolResult):
                self.result(calls.get(entry.call_id) or ToolCall("", entry.name, {}), entry)
            else:
                self.note("The conversation was compacted here.")

    def note(self, text: str, mark: str = "·", style: str = "dim") -> None:
        """Yellow is hard to read on a light background, so only the mark has it."""
        body = Text(printable(text), "" if style == "yellow" else style)
        self.write(hang(self.console, body, f"{mark} ", style=style), listed=True)

    def heading(self, text: str) -> None:
        self.write(hang(self.console, Text(printable(text), "bold"), "── "))
        self._in_list = True

    def echo(self, text: str) -> None:
        """Show what the user typed."""
        lines = printable(clip_middle(text, 2_000, " […] ")).split("\n")
        lines[_PROMPT_LINES:] = ["…"] * (len(lines) > _PROMPT_LINES)
        self.write(hang(self.console, Text("\n".join(lines), "bold"), "› ", style="bold cyan"))

    def table(self, rows: Iterable[Sequence[str]], *, numbers: bool = False) -> None:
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
        self._reviewed, code = question.detail, Highlighter(question.syntax)
        rows = [Text.assemble(("▌ ", "yellow"), code.line(line)) for line in spelled_out(question.detail).split("\n")]
        self.write(rows)
        return len(rows)

    def result(self, call: ToolCall, result: ToolResult, *, whole: bool = False) -> None:
        """One line for the call, then as much of its diff or output as is worth a glance."""
        shows_diff = bool(result.diff) and not result.is_error
        # Any later text is what the model is told about skills, and they get lines of their own.
        text = result.diff if shows_diff else text_of(result.content if whole else result.content[:1])
        lines = printable(text).rstrip().split("\n")[2 * shows_diff :] if text.strip() else []
        if shows_diff:
            added, removed = (sum(line.startswith(sign) for line in lines) for sign in "+-")
            summary = f"+{added} -{removed}"
            limit = 0 if result.diff == self._reviewed else _DIFF_LINES
            lines = lines if whole else lines[1:]
        elif call.name == "read" and not result.is_error:
            is_image = any(isinstance(block, Image) for block in result.content)
            summary = "image" if is_image else _lines(len(lines))
            limit = 0
        else:
            summary = ""
            limit = _SHELL_LINES if call.name == "!" else _OUTPUT_LINES
        from_end = call.name in ("bash", "!")  # where a command says how it went
        shown = lines if whole or len(lines) <= limit else lines[-limit:] if from_end else lines[:limit]
        explains = result.is_error and sum(map(len, shown)) < _EXPLANATION_CHARACTERS
        rows = self._output(shown, diff=shows_diff, wrap=whole or explains)
        if shown and (hidden := len(lines) - len(shown)):
            rows.insert(0 if from_end else len(rows), self._cropped(f"… {_lines(hidden, 'more ')}{self.fold_hint}"))
        if whole and not shows_diff:
            rows[:0] = [Text(printable(f"  {name}: {value}")) for name, value in call.arguments.items()]
        if not whole:
            self.folded.append((call, result))
        headline = self._headline(call, *_outcome_mark(result), summary)
        self.write([headline, *rows], listed=True)

    def write(self, rows: list[Text], *, listed: bool = False) -> None:
        """A block stands apart from what came before it, except within a list of steps."""
        self._print([Text()] * (not (listed and self._in_list)) + rows)
        self._in_list = listed
        if self._stream:
            self._stream.gap = True

    def _is_part_of_a_shown_call(self, event: Event) -> bool:
        """What a running call does through others stays in its row. A timer's or a command's calls get their own."""
        if isinstance(event, events.ToolStarted) and event.parent_call in self._running.keys() | self._within:
            self._within.add(event.call.id)
            return True
        if isinstance(event, events.ToolFinished) and event.result.call_id in self._within:
            self._within.remove(event.result.call_id)
            return True
        if isinstance(event, events.ToolProgress) and event.call_id in self._within and event.session == self._session:
            self.show(events.ToolProgress(event.parent_call or "", event.text))
            return True
        return events.is_inside_subagent(event)

    def _print(self, rows: list[Text]) -> None:
        if rows:
            self.console.print(Text("\n").join(rows), soft_wrap=True)
            self._in_list = False

    def _feed(self, text: str, *, thinking: bool) -> None:
        if thinking != self._thinking:
            self._end_stream()
        self._stream = self._stream or MarkdownStream(self.console)
        self._thinking = thinking
        self._print(self._styled(self._stream.feed(text)))

    def _end_stream(self) -> bool:
        stream = self._stream
        self._stream = None
        self._print(self._styled(stream.close()) if stream else [])
        return bool(stream)

    def _styled(self, rows: list[Text]) -> list[Text]:
        for row in rows if self._thinking else ():
            row.stylize("dim italic")
        return rows

    def _prompt(self, message: User) -> None:
        if message.sender:
            lines = printable(text_of(message.content)).strip().split("\n")
            self.note(f"{message.sender}: {one_line(lines[0], 300)}", "◇", "cyan")
            self._print([self._cropped(line) for line in lines[1:][-_OUTPUT_LINES:]])
            return
        self.echo(text_of(message.content[:1]))
        for block in message.content[1:]:
            if not isinstance(block, Image) and block.text.startswith('<file path="'):
                self._print([self._cropped("attached " + block.text.split('"', 2)[1])])

    def _skill(self, change: events.SkillChanged) -> None:
        words, style = _SKILL_LINES[change.status]
        tools = f": {', '.join(change.tools)}" if change.tools and change.status == "live" else ""
        rows = hang(self.console, Text(printable(f"Skill {change.name} {words}{tools}"), style), "◆ ", style=style)
        lines = printable(change.detail).split("\n")[-_OUTPUT_LINES:] if change.detail else []
        self.write([*rows, *self._output(lines, diff=False, wrap=True)], listed=True)

    def _headline(self, call: ToolCall, mark: str, style: str, summary: str = "") -> Text:
        name = one_line(call.name, 64)
        about = one_line(subject_of(call), max(8, self.console.width - len(name) - len(summary) - 5))
        return Text.assemble((f"{mark} ", style), (name, "bold"), f" {about}", (summary and f"  {summary}", "dim"))

    def _output(self, lines: list[str], *, diff: bool, wrap: bool) -> list[Text]:
        rows = []
        for line in lines:
            style = _DIFF_STYLES.get(line[:1], "dim") if diff else "dim"
            rows += hang(self.console, Text(line, style), "  ") if wrap else [self._cropped(line, style)]
        return rows

    def _cropped(self, line: str, style: str = "dim") -> Text:
        row = Text(f"  {printable(line[:1_000]).expandtabs(4)}", style)
        row.truncate(self.console.width, overflow="ellipsis")
        return row


def subject_of(call: ToolCall) -> str:
    arguments = in_our_shape(call).arguments
    subject = arguments.get("command") or arguments.get("path")
    return str(subject or " ".join(f"{name}={value}" for name, value in call.arguments.items()))


def _outcome_mark(result: ToolResult) -> tuple[str, str]:
    return ("✗", "red") if result.is_error else ("●", "green")


def _lines(count: int, kind: str = "") -> str:
    return f"{count:,} {kind}line{'s' * (count != 1)}"
