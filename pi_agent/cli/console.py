"""What the model-free commands share: a checkout, a way to ask, and plain tables."""

import os
import sys
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING

import click

from pi_agent.core.events import Question
from pi_agent.core.text import printable, spelled_out, table
from pi_agent.frontends.stderr import report

if TYPE_CHECKING:
    from pi_agent.engine.checkout import Checkout

trust_option = click.option("--trust", is_flag=True, help="Load this project's code and settings for this run.")


def open_here(*, trust: bool = False, quiet: bool = False) -> AbstractAsyncContextManager["Checkout"]:
    """The checkout of the working directory, with no session. Its warnings go to stderr."""
    from pi_agent.engine.checkout import open_checkout

    return open_checkout({"trust": trust, "on_event": None if quiet else report})


def show(question: Question) -> None:
    colours = {"+": "green", "-": "red"} if question.syntax == "diff" else {}
    for line in spelled_out(question.detail).split("\n"):
        click.secho(line, fg=None if os.environ.get("NO_COLOR") else colours.get(line[:1]))


def confirm(question: Question, *, yes: bool) -> None:
    """Show the detail, and go on only with consent. Call it outside the event loop, where Ctrl-C works."""
    show(question)
    if yes or not sys.stdin.isatty():
        click.echo(printable(question.title))
    if not yes and not sys.stdin.isatty():
        raise click.ClickException("Nothing was changed, as nobody can be asked. Add --yes to agree.")
    if not yes and not click.confirm(printable(question.title)):
        raise click.ClickException("Nothing was changed.")


def print_table(rows: Sequence[Sequence[str]]) -> None:
    click.echo(table(rows))
