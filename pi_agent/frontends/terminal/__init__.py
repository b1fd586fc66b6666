"""The interactive terminal. The editor is drawn first, and all else loads behind it while the user types."""

import asyncio
import gc
import sys
from contextlib import suppress
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pi_agent.engine.options import Options
    from pi_agent.frontends.terminal.screen import Screen

_HEAD_START = 0.02  # seconds in which the first frames have the processor to themselves


async def run_terminal(options: "Options", prompt: str, *, pick: bool) -> int:
    """Run the screen and the conversation until either ends. With `pick`, the user first chooses a session."""
    gc.disable()  # importing makes no garbage, and each search for some is a pause in the typing
    sys.setswitchinterval(0.0005)  # so that a key does not wait long for the thread that imports
    from pi_agent.frontends.terminal.screen import Screen

    screen = Screen()
    tasks = [asyncio.create_task(screen.run()), asyncio.create_task(_converse(screen, options, prompt, pick))]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in reversed(tasks):  # the conversation first, since it writes its last lines to the screen
            await _stop(task)
    done.pop().result()  # raises its error, if it failed
    return 0


async def _stop(task: asyncio.Task[None]) -> None:
    """Cancel a task and wait for it, even if we are cancelled again, as happens when the terminal is closed."""
    task.cancel()
    while not task.done():
        with suppress(asyncio.CancelledError):
            await asyncio.wait([task])


async def _converse(screen: "Screen", options: "Options", prompt: str, pick: bool) -> None:
    await asyncio.sleep(_HEAD_START)
    await asyncio.to_thread(_load)
    gc.freeze()
    gc.enable()
    from pi_agent.frontends.terminal.chat import TerminalChat

    await TerminalChat(screen).run(options, prompt, pick=pick)


def _load() -> None:
    """Import the rest of the program."""
    import_module("pi_agent.frontends.terminal.chat")
    # pydantic imports more on first use, and the SDK's thread must not find that half done.
    import_module("pydantic").create_model("Sample", text=(str, "")).model_json_schema()
