"""Runs a command that the user typed, outside the sandbox."""

from collections.abc import Callable

from pi_agent.engine.scope import Scope
from pi_agent.session.entries import Note

_SECONDS = 24 * 3600


async def run_user_command(
    scope: Scope, command: str, on_output: Callable[[str], None] | None, *, share: bool
) -> tuple[int | None, str]:
    """Return the exit code and the output. With `share`, the model is told them too."""
    live = scope.live
    conversation = scope.conversation
    checkpoints = live.checkpoints
    await checkpoints.before_change()
    argv = ["bash", "-c", command]
    code, output = await live.launcher.run(argv, timeout=_SECONDS, on_output=on_output, confined=False)
    if share:
        note = live.checkout.clean(f"The user ran `{command}` (exit code {code}):\n{output}")
        if live.queue.busy and not live.queue.is_my_turn:
            conversation.held_notes.append(note)
        else:
            conversation.record_held_notes()
            checkpoints.begin(live.session, conversation.append(Note(note)).id)
    return code, output
