"""Carries out what the keys ask for. What is sent during a run steers it, or waits in the session's queue."""

import asyncio
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any

from pi_agent.api.decorators import Prompt
from pi_agent.api.functions import describe_exception
from pi_agent.core.errors import AgentError, explain
from pi_agent.core.text import one_line
from pi_agent.engine.interface_agent import InterfaceAgent
from pi_agent.frontends.terminal import clipboard
from pi_agent.frontends.terminal.activity import Activity
from pi_agent.frontends.terminal.editor import Action
from pi_agent.frontends.terminal.history import append_history
from pi_agent.frontends.terminal.menu import Choice
from pi_agent.frontends.terminal.view import View
from pi_agent.frontends.terminal.wording import report_of

Work = Coroutine[Any, Any, object]


class Actions:
    """Starts a task for each of the editor's actions, and shows the error of one that fails."""

    def __init__(self, agent: InterfaceAgent, view: View, activity: Activity, on_end: Callable[[], None]) -> None:
        """`on_end` is called each time that a task has ended."""
        self._agent = agent
        self._view = view
        self._activity = activity
        self._on_end = on_end
        self._tasks: set[asyncio.Task[object]] = set()  # all that the keys have started, queued or not
        self._beside: set[asyncio.Task[object]] = set()  # those that run at once, beside the queue
        self._after_interrupt: asyncio.Task[object] | None = None  # it ends once the interrupted work has

    @property
    def busy(self) -> bool:
        """Whether there is anything to interrupt."""
        return self._agent.busy or bool(self._beside)

    async def follow_keys(self) -> None:
        """Act on the keys until the user leaves, and then stop all that they have started."""
        try:
            while True:
                action, text = await self._view.editor.actions.get()
                if action == "quit":
                    return
                self._act(action, text)
        finally:
            self._agent.cancel()
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)

    def take_back_after_failure(self) -> None:
        """Return the queued text of a run that did not finish. What the user sent after interrupting it stays."""
        if not self._is_interrupting():
            self._view.editor.put_back(*self._agent.take_queued())

    def _act(self, action: Action, text: str) -> None:
        """Do what a key asks for. It waits for nothing, so that the next key is heard at once."""
        match action:
            case "interrupt":
                self._interrupt()
            case "take_back":
                self._view.editor.put_back(*self._agent.take_queued())
            case "shortcut":
                self._run_beside(self._command(text, echo=False))
            case "search_history":
                self._run_beside(self._search_history())
            case "paste_image":
                self._run_beside(self._paste_image())
            case _:
                self._send(text, follow_up=action == "follow_up")
        self._view.screen.app.invalidate()

    def _interrupt(self) -> None:
        self._view.editor.put_back(*self._agent.cancel())
        for task in self._beside:
            task.cancel()
        self._after_interrupt = self._agent.enqueue(partial(asyncio.sleep, 0))
        self._watch(self._after_interrupt)

    def _is_interrupting(self) -> bool:
        """Whether work that the user has interrupted is still winding down."""
        return self._after_interrupt is not None and not self._after_interrupt.done()

    def _send(self, text: str, *, follow_up: bool) -> None:
        """Carry out a line from the editor: beside the run if there is one, and otherwise in its turn."""
        try:
            append_history(self._agent.paths.home / "history", self._agent.clean(text))
        except OSError as error:
            self._view.transcript.warn(f"The history was not saved: {explain(error)}")
        joins_run = self._agent.running and not self._is_interrupting()
        if follow_up:
            self.queue_line(text)
        elif joins_run and text.startswith("!"):
            self._run_beside(self._shell(text))
        elif joins_run or text in ("/quit", "/exit"):
            self._run_beside(self._steer(text))
        else:
            self.queue_line(text)

    async def _steer(self, text: str) -> None:
        """Run a command at once, or add a message to the run."""
        prompt = await self._command(text)
        if not prompt:
            return
        send = await self._ready_to_send(prompt, text)
        if self._agent.running:
            await send()
        else:  # it finished while the files were read
            self.enqueue(send, text)

    def queue_line(self, text: str) -> None:
        """Carry out a line that the user typed, when its turn comes."""
        self.enqueue(lambda: self._carry_out(text), text)

    def enqueue(self, work: Callable[[], Work], text: str = "") -> None:
        """Add work to the session's queue. `text` is what the user gets back if it never starts."""

        async def shown_as_work() -> object:
            self._activity.start()
            self._view.screen.app.invalidate()
            return await work()

        self._watch(self._agent.enqueue(shown_as_work, text))

    def _run_beside(self, work: Work) -> None:
        task = asyncio.create_task(work)
        self._beside.add(task)
        self._watch(task)

    def _watch(self, task: asyncio.Task[object]) -> None:
        """Keep track of a task until it ends, and show its error if it fails."""

        def ended(_: object) -> None:
            self._tasks.discard(task)
            self._beside.discard(task)
            if not task.cancelled():
                self._report(task.exception())
            self._on_end()
            self._view.screen.app.invalidate()

        self._tasks.add(task)
        task.add_done_callback(ended)

    def _report(self, error: BaseException | None) -> None:
        if isinstance(error, OSError):
            self._view.transcript.error(explain(error))
        elif error:
            self._view.transcript.error(describe_exception(error))

    async def _carry_out(self, text: str) -> None:
        """Run a shell command, a slash command or a prompt. It must be the queue's turn."""
        if text.startswith("!"):
            await self._shell(text)
            return
        if text.startswith("/"):
            await self._agent.load_skills()
        prompt = await self._command(text)
        if prompt:
            send = await self._ready_to_send(prompt, text)
            await send()

    async def _command(self, text: str, *, echo: bool = True) -> Prompt | None:
        """Run it, if it is a command. Returns what is to go to the model."""
        is_known = text.startswith("/") and text.split()[0][1:] in self._agent.commands
        if echo and is_known:
            self._view.transcript.echo(text)
        try:
            result = await self._agent.run_command(text)
        except AgentError:
            if not is_known:
                self._show_unknown(text)
            raise
        if isinstance(result, Prompt):
            return result
        if isinstance(result, str) and result:
            self._view.transcript.note(report_of(text, result), style="")
        return None

    def _show_unknown(self, text: str) -> None:
        """Give back a line with more than the unknown name. A name alone would only be in the way of the next."""
        self._view.transcript.echo(text)
        if len(text.split()) > 1:
            self._view.editor.put_back(text)

    async def _ready_to_send(self, prompt: Prompt, typed: str) -> Callable[[], Work]:
        """Read the files that a prompt mentions. Returns the work that sends it with them.

        Only `typed` ever goes back to the editor. A server's text would count there as the user's own.
        """
        try:
            attachments = await self._agent.attachments_for(prompt.users_text)
        except AgentError:
            self._view.editor.put_back(typed)
            raise
        command = "" if prompt.text == typed else typed
        return partial(self._agent.send, prompt.text, attachments, command)

    async def _shell(self, line: str) -> None:
        from pi_agent.frontends.terminal.shell_command import run_shell_command

        await run_shell_command(self._agent, self._view, line)

    async def _search_history(self) -> None:
        texts = dict.fromkeys(reversed(self._view.editor.buffer.history.get_strings()))
        chosen = await self._view.dialogs.pick("History", [Choice(text, one_line(text, 500)) for text in texts])
        if chosen:
            self._view.editor.put_back(chosen)

    async def _paste_image(self) -> None:
        path = await asyncio.to_thread(clipboard.save_image, self._agent.paths.cache / "pasted")
        self._view.editor.paste(f' @"{path}" ')
