"""Opens an agent in this process with a scripted model, and a skill either in a worker or in process."""

import asyncio
import textwrap
from contextlib import asynccontextmanager
from types import ModuleType

import pytest

from pi_agent import ScriptedModel
from pi_agent.core.messages import text_of
from pi_agent.core.provider import UserTurn
from pi_agent.engine.interface_agent import InterfaceAgent
from tests.support.skills import put

IMPORTS = (
    "import os, threading, time\nfrom pi_agent import AgentError, Context, Draft, Prompt, command, hookimpl, tool\n"
)


class Bench:
    """What one open agent has done. `model` is scripted."""

    def __init__(self, model):
        self.model = model
        self.events = []
        self.agent = None

    def of(self, kind):
        return [event for event in self.events if isinstance(event, kind)]

    def warnings(self):
        return [event.text for event in self.events if getattr(event, "level", "") == "warning"]

    def told(self, index=-1):
        """The text of the newest user turn of a request, without its results."""
        return text_of(self._newest(index).content)

    def results(self, index=-1):
        return [text_of(result.content) for result in self._newest(index).results]

    def offered(self, index=-1):
        return [tool.name for tool in self.model.requests[index].tools]

    async def until(self, condition, seconds=30):
        async with asyncio.timeout(seconds):
            while not condition():
                await asyncio.sleep(0.01)

    def _newest(self, index):
        return [turn for turn in self.model.requests[index].turns if isinstance(turn, UserTurn)][-1]


@asynccontextmanager
async def open_bench(paths, *steps, skills=None, in_process=False, **options):
    """`skills` maps names to source, without the usual imports."""
    sources = {name: IMPORTS + textwrap.dedent(source) for name, source in (skills or {}).items()}
    if in_process:
        options["plugins"] = [*options.get("plugins", ()), *map(_module, sources.values())]
    else:
        put(paths.home, {f"skills/{name}.py": source for name, source in sources.items()})
    bench = Bench(ScriptedModel(*steps))
    options = {"cwd": paths.project, "model": bench.model, "on_event": bench.events.append, **options}
    async with InterfaceAgent.open(**options) as bench.agent:
        yield bench


def _module(source):
    module = ModuleType("plugin")
    exec(source, vars(module))
    return module


@pytest.fixture(name="bench", params=["worker", "in process"])
def bench_fixture(request, paths):
    """Opens a bench. A test that uses it runs twice, as the API must be the same in both places."""
    return lambda *steps, **options: open_bench(paths, *steps, in_process=request.param != "worker", **options)
