"""Draws a tool call: one line for the call, then as much of its diff or its output as is worth a glance."""

import re
from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

from pi_agent.core.dialects import in_our_shape
from pi_agent.core.messages import Image, ToolCall, ToolResult, text_of
from pi_agent.core.text import clip_middle, one_line, printable
from pi_agent.frontends.terminal.diff_rows import DiffRows, Patch
from pi_agent.frontends.terminal.folds import fold
from pi_agent.frontends.terminal.markdown import hang
from pi_agent.frontends.terminal.subagent_rows import SubagentRow, draw_subagents
from pi_agent.frontends.terminal.wording import for_the_user
from pi_agent.session.subagents import has_failed

OUTPUT_LINES = 4  # shown before the rest is folded
_DIFF_ROWS_PER_LINE = 4  # a diff gets this many times as much room
_EXPLANATION_CHARACTERS = 600  # an error this short is wrapped, where other output is cropped
_SHELL_TOOLS = ("bash", "job")
_REPORT_TO_THE_MODEL = ("subagent", "present_plan", "finish_step")  # the user sees rows or a panel instead
# The lines that the agent puts after a command's own output.
_ENDINGS = r"exited with code|was ended by signal|Timed out after|Job \d+|The (?:user|time limit) interrupted|No output"
_STATUS = re.compile(rf"\[(?:The command )?((?:{_ENDINGS})\b.*)\]")
_REMARK = re.compile(r"\[(The sandbox .*)\]|(This same call has failed \d+ times\..*)")


class CallRows:
    """`fold_hint` says how to see what a fold hides, and `limit` is the number of lines before a fold."""

    def __init__(self, console: Console, fold_hint: str = "", limit: int = OUTPUT_LINES) -> None:
        self._console = console
        self.fold_hint = fold_hint
        self._limit = limit

    def running(self, call: ToolCall, output: str = "", subagents: Sequence[SubagentRow] = ()) -> list[Text]:
        """A call that has not ended, with its sub-agents or else the end of its output."""
        if subagents:
            return [self._headline_with_subagents(call, "○", "dim", subagents), *self.subagents(subagents)]
        if not output:
            return [self.headline(call, "○", "dim")]
        lines = output.replace("\r\n", "\n").rstrip().split("\n")
        rows = [self.cropped(line.rpartition("\r")[2]) for line in lines[-self._limit :]]
        return [self.headline(call, "○", "dim"), *rows]

    def finished(
        self, call: ToolCall, result: ToolResult, subagents: Sequence[SubagentRow] = (), *, was_reviewed: bool = False
    ) -> list[Text]:
        """A call with its result, folded. With `was_reviewed`, its diff has just been shown for approval."""
        mark, style = outcome_mark(result)
        # Any later text is what the model is told about skills, and they get lines of their own.
        lines = _lines_of(text_of(result.content[:1]))
        if result.diff and not result.is_error:
            patch = Patch.from_unified(result.diff)
            rows = [self.headline(call, mark, style, patch.counts)]
            if not was_reviewed:
                rows += self._folded_diff(patch)
            return rows
        if subagents:
            return self._with_subagents(call, result, lines, subagents)
        if call.name in _SHELL_TOOLS:
            return self._command(call, result, lines)
        if call.name == "read" and not result.is_error:
            is_image = any(isinstance(block, Image) for block in result.content)
            return [self.headline(call, mark, style, "image" if is_image else counted(len(lines), "line"))]
        return [self.headline(call, mark, style), *self._answer(call, result, lines)]

    def whole(self, call: ToolCall, result: ToolResult) -> list[Text]:
        """A call with all of its diff, or else its arguments and its result just as the model has them."""
        mark, style = outcome_mark(result)
        if result.diff and not result.is_error:
            patch = Patch.from_unified(result.diff)
            return [self.headline(call, mark, style, patch.counts), *self.diff(patch)]
        rows = [self.headline(call, mark, style)]
        rows += [Text(printable(f"  {name}: {value}")) for name, value in call.arguments.items()]
        for line in _lines_of(text_of(result.content)):
            rows += self._wrapped(line)
        return rows

    def headline(self, call: ToolCall, mark: str, style: str, summary: str = "") -> Text:
        """A call's one line. Line breaks are marked, so that two commands do not read as one with arguments."""
        name = one_line(call.name, 64)
        room = max(8, self._console.width - len(name) - len(summary) - 5)
        lines = subject_of(call).split("\n", room)
        subject = one_line(" ↵ ".join(line for line in lines if line.strip()), room)
        row = Text.assemble((f"{mark} ", style), (name, "bold"), f" {subject}".rstrip())
        if summary:
            row.append(f"  {summary}", "dim")
        return row

    def output(self, lines: Sequence[str], *, from_end: bool = False, failed: bool = False) -> list[Text]:
        """Lines of output, folded. What went wrong is wrapped, so that it can be read to its end."""
        parts = fold(lines, self._limit, from_end=from_end, failed=failed)
        is_explanation = failed and sum(len(part.text) for part in parts) < _EXPLANATION_CHARACTERS
        rows = []
        for part in parts:
            if part.hidden:
                rows.append(self._gap(part.hidden))
            elif part.matters:
                rows += hang(self._console, Text(clip_middle(part.text, _EXPLANATION_CHARACTERS, " … ")), "  ")
            elif is_explanation:
                rows += self._wrapped(part.text)
            else:
                rows.append(self.cropped(part.text))
        return rows

    def diff(self, patch: Patch, margin: str = "  ", style: str = "") -> list[Text]:
        """All of a patch, as `/diff` draws it."""
        rows = DiffRows([patch], self._console.width - len(margin))
        return [Text.assemble((margin, style), row) for row in rows.draw(0, len(rows))]

    def subagents(self, subagents: Sequence[SubagentRow]) -> list[Text]:
        return draw_subagents(subagents, self._console.width)

    def cropped(self, line: str) -> Text:
        row = Text(f"  {printable(line[:1_000]).expandtabs(4)}", "dim")
        row.truncate(self._console.width, overflow="ellipsis")
        return row

    def _answer(self, call: ToolCall, result: ToolResult, lines: list[str]) -> list[Text]:
        if result.is_error or call.name == "schedule":
            lines = _lines_of(for_the_user("\n".join(lines)))
        elif call.name in _REPORT_TO_THE_MODEL:
            return []
        return self.output(lines, failed=result.is_error)

    def _command(self, call: ToolCall, result: ToolResult, lines: list[str]) -> list[Text]:
        """Its status goes into the headline, so that the fold holds only the end of the command's own output."""
        output, status, remarks = _split_status(lines)
        if result.is_error and not status:  # it did not run, so all of the text is the agent's
            return [self.headline(call, *outcome_mark(result)), *self._answer(call, result, lines)]
        rows = [self.headline(call, *outcome_mark(result), status)]
        rows += self.output(output, from_end=True, failed=result.is_error and status != "interrupted")
        for remark in remarks:
            rows += hang(self._console, Text(for_the_user(remark)), "  ! ", style="yellow")
        return rows

    def _with_subagents(
        self, call: ToolCall, result: ToolResult, lines: list[str], subagents: Sequence[SubagentRow]
    ) -> list[Text]:
        """One sub-agent that failed marks the call, though the call itself may have gone well."""
        mark, style = outcome_mark(result)
        if any(has_failed(row.record) for row in subagents):
            mark = "✗"
            style = "red"
        rows = [self._headline_with_subagents(call, mark, style, subagents), *self.subagents(subagents)]
        if call.name not in _REPORT_TO_THE_MODEL:
            rows += self._answer(call, result, lines)
        return rows

    def _headline_with_subagents(self, call: ToolCall, mark: str, style: str, subagents: Sequence[SubagentRow]) -> Text:
        summary = counted(len(subagents), "agent")
        failures = sum(has_failed(row.record) for row in subagents)
        if failures:
            summary += f", {failures} failed"
        if call.name in _REPORT_TO_THE_MODEL:  # its arguments are the tasks, which the rows show
            call = ToolCall(call.id, call.name, {})
        return self.headline(call, mark, style, f"{summary} · /agents")

    def _folded_diff(self, patch: Patch) -> list[Text]:
        """The first rows of a patch, and the number of those that are left."""
        rows = DiffRows([patch], self._console.width - 2)
        room = self._limit * _DIFF_ROWS_PER_LINE
        shown = room
        if len(rows) <= room + 1:  # one more row takes no more room than the mark of a fold
            shown = len(rows)
        drawn = [Text.assemble("  ", row) for row in rows.draw(0, shown)]
        if shown < len(rows):
            drawn.append(self._gap(len(rows) - shown))
        return drawn

    def _gap(self, hidden: int) -> Text:
        return self.cropped(f"… {hidden:,} more lines{self.fold_hint}")

    def _wrapped(self, line: str) -> list[Text]:
        return hang(self._console, Text(line, "dim"), "  ")


def subject_of(call: ToolCall) -> str:
    """What a call is about: its command, its path, or else all of its arguments."""
    arguments = in_our_shape(call).arguments
    subject = arguments.get("command") or arguments.get("path")
    return str(subject or " ".join(f"{name}={value}" for name, value in call.arguments.items()))


def outcome_mark(result: ToolResult) -> tuple[str, str]:
    """The sign before a call that has ended, and its colour."""
    return ("✗", "red") if result.is_error else ("●", "green")


def counted(count: int, thing: str) -> str:
    return f"1 {thing}" if count == 1 else f"{count:,} {thing}s"


def _lines_of(text: str) -> list[str]:
    if not text.strip():
        return []
    return printable(text).rstrip().split("\n")


def _split_status(lines: list[str]) -> tuple[list[str], str, list[str]]:
    """A shell tool's result as the command's own output, a few words on how it ended, and the agent's remarks."""
    output = list(lines)
    remarks: list[str] = []
    while output and (remark := _REMARK.fullmatch(output[-1])):
        remarks.insert(0, remark[1] or remark[2])
        output = _lines_of("\n".join(output[:-1]))
    found = _STATUS.fullmatch(output[-1]) if output else None
    if not found:
        return output, "", remarks
    status = for_the_user(found[1]).removesuffix(".").replace("exited with code", "exit code")
    return output[:-1], one_line(status[0].lower() + status[1:], 50), remarks
