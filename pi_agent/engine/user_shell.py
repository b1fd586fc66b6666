"""Runs a command that the user typed: outside the sandbox, and in a terminal."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext

from pi_agent.core.text import one_line
from pi_agent.engine.scope import Scope
from pi_agent.sandbox.capture import Capture
from pi_agent.sandbox.pseudo_terminal import INTERRUPTED, PseudoTerminal, in_own_terminal
from pi_agent.session.entries import Note

Attach = Callable[[PseudoTerminal], AbstractAsyncContextManager[object]]
"""Joins a command's terminal to the user's own, for as long as the command runs."""


async def run_user_command(scope: Scope, command: str, attach: Attach | None, *, share: bool) -> int:
    """Return the exit code. With `share`, the model is told it and the output, also of an interrupted command."""
    live = scope.live
    await live.checkpoints.before_change()
    argv = ["bash", "-c", command]
    live.checkout.secrets.watch(argv)
    terminal = PseudoTerminal(Capture(live.paths.cache / "output", live.checkout.secrets))
    code = None
    try:
        async with attach(terminal) if attach else nullcontext():
            code = await _run(scope, argv, terminal)
    finally:
        output = terminal.finish()
        if share:
            _tell_model(scope, command, code, output)
    return code


async def _run(scope: Scope, argv: list[str], terminal: PseudoTerminal) -> int:
    device = terminal.device
    process = await scope.live.launcher.spawn(in_own_terminal(argv), stdin=device, output=device, confined=False)
    try:
        return await process.wait()
    finally:
        if process.code is None:
            process.kill()


def _tell_model(scope: Scope, command: str, code: int | None, output: str) -> None:
    """During a run, the note waits for the next request."""
    live = scope.live
    conversation = scope.conversation
    clean = live.checkout.clean
    ending = "and interrupted it" if code is None or code in INTERRUPTED else f"(exit code {code})"
    note = Note(clean(f"The user ran `{command}` {ending}:\n{output}"), title=f"!{one_line(clean(command), 200)}")
    if live.queue.busy and not live.queue.is_my_turn:
        conversation.held_notes.append(note)
    else:
        conversation.record_held_notes()
        live.checkpoints.begin(live.session, conversation.append(note).id)
