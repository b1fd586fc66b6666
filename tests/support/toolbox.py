"""The built-in tools and their permissions, called as the agent calls them, from ordinary synchronous tests."""

import asyncio
import os
import time
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from pi_agent.api.functions import Function
from pi_agent.api.tools import Output
from pi_agent.builtin.files.seen import SeenFiles
from pi_agent.builtin.files.tools import FileTools
from pi_agent.builtin.shell import ShellTools
from pi_agent.config.keys import Keys
from pi_agent.config.secrets import Secrets
from pi_agent.config.settings import Settings
from pi_agent.core.errors import AgentError
from pi_agent.core.messages import text_of
from pi_agent.sandbox.backends import find_backend
from pi_agent.sandbox.consent import Consent
from pi_agent.sandbox.launcher import Launcher
from pi_agent.sandbox.policy import Policy
from pi_agent.sandbox.pool import SandboxPool

needs_sandbox = pytest.mark.skipif(not find_backend(), reason="this system has no Landlock, bubblewrap or Seatbelt")


class Toolbox:
    """`answers` are the user's, in order. With None, nobody can be asked."""

    def __init__(self, paths, runner, answers=None, **settings):
        self.run = runner.run
        self.answers, self.questions, self.events, self.progress = answers, [], [], []
        chosen = Settings(**settings)
        ask = None if answers is None else self._ask
        keys = Keys(paths, chosen)
        self.secrets = Secrets(paths, keys)
        self.policy = Policy(paths, chosen)
        self.consent = Consent(ask, paths)
        self.pool = SandboxPool(self.events.append)
        self.launcher = Launcher(self.policy, self.consent, keys, self.secrets, self.pool)
        self.session = "one"
        seen = SeenFiles(paths)
        files = FileTools(self.policy, self.consent, self.secrets, seen, nullcontext)
        shell = ShellTools(self.launcher, seen)
        tools = [files.read, files.write, files.edit, shell.bash, shell.job]
        self.functions = {item.name: item for item in map(Function, tools)}

    async def _ask(self, question):
        self.questions.append(question)
        return self.answers.pop(0)

    async def call(self, name, **arguments):
        function = self.functions[name]
        call = SimpleNamespace(progress=self.progress.append, keep_output=self.progress.append, session_id=self.session)
        injected = dict.fromkeys(function.injected, call)
        try:
            output = await function.target(**function.bind(arguments), **injected)
        except AgentError as error:
            output = Output.error(str(error))
        return SimpleNamespace(
            text=text_of(output.content), failed=output.is_error, content=output.content, diff=output.diff
        )

    def __call__(self, name, **arguments):
        return self.run(self.call(name, **arguments))

    def bash(self, command, **arguments):
        return self("bash", command=command, **arguments)

    def edit(self, path, old, new):
        return self("edit", path=str(path), edits=[{"old_text": old, "new_text": new}])


@pytest.fixture(name="toolbox")
def toolbox_fixture(paths):
    """Makes toolboxes, and closes them after the test."""
    made = []
    with asyncio.Runner() as runner:

        def make(answers=None, paths=paths, **settings):
            made.append(Toolbox(paths, runner, answers, **settings))
            return made[-1]

        yield make
        for box in made:
            runner.run(box.pool.close())


def eventually(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.01)
    return condition()


class Lifeline:
    """A named pipe that processes hold open, which shows whether any of them lives, whatever their pids are."""

    def __init__(self, folder):
        os.mkfifo(folder / "lifeline")
        self._reader = os.open(folder / "lifeline", os.O_RDONLY | os.O_NONBLOCK)
        self.hold = f"exec 9>{folder / 'lifeline'};"

    def held(self):
        try:
            return os.read(self._reader, 1) != b""
        except BlockingIOError:
            return True

    def __del__(self):
        os.close(self._reader)
