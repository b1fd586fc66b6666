"""Pages through a diff, inside the chat or by itself."""

import shutil
import sys
from functools import partial

from rich.console import Console
from rich.text import Text

from pi_agent.core.events import ChangedFile
from pi_agent.frontends.terminal.diff_rows import DiffRows, Patch
from pi_agent.frontends.terminal.pager import run_pager, view_page
from pi_agent.frontends.terminal.screen import Screen
from pi_agent.session.diffs import Diff


async def view_diff(screen: Screen, diff: Diff, title: str) -> None:
    """Show a diff until the user closes it."""
    await view_page(screen, partial(_rows_of, diff), f"{title}: {ChangedFile.total(diff.changes)}")


def page_diff(diff: Diff, title: str) -> None:
    """For a command at a terminal: print a diff that fits the screen, and page through a longer one."""
    width, height = shutil.get_terminal_size()
    rows = _rows_of(diff, width)
    total = ChangedFile.total(diff.changes)
    if len(rows) < height - 1 or not sys.stdin.isatty():
        Console().print(Text("\n").join([*rows.draw(0, len(rows)), Text(total)]), soft_wrap=True)
    else:
        run_pager(rows, partial(_rows_of, diff), f"{title}: {total}")


def _rows_of(diff: Diff, width: int) -> DiffRows:
    return DiffRows([Patch.from_file(file) for file in diff.files], width)
