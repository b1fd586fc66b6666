"""One queue for each session: whatever is done to a session, in whatever order, no message is lost or doubled."""

import asyncio
import tempfile
from collections import Counter
from contextlib import suppress

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from pi_agent import Agent, AgentError, ScriptedModel, call, events, hookimpl
from pi_agent.core.messages import Assistant, Text, User, text_of
from pi_agent.engine.checkout import open_checkout
from pi_agent.engine.opening import open_session
from tests.support.agents import open_bench
from tests.support.skills import put


class GatedModel(ScriptedModel):
    """A scripted model that replies only when the test lets it."""

    def __init__(self):
        super().__init__()
        self.replies = asyncio.Queue()

    async def complete(self, request, emit):
        self.requests.append(request)
        if not request.tools:
            await self.replies.get()
            return Assistant([Text("A summary.")])
        if await self.replies.get() == "call":
            return Assistant([call("nothing")], "tool_use")
        return Assistant([Text("An answer. " * 50)])


class Messenger:
    """Keeps its context, and gives each of the user's messages a moment in which it is in neither place."""

    @hookimpl
    def on_start(self, context):
        self.context = context

    @hookimpl
    async def transform_input(self):
        await asyncio.sleep(0)


async def nothing():
    """Do nothing."""


class SessionMachine(RuleBasedStateMachine):
    def __init__(self, folder):
        super().__init__()
        self.runner = asyncio.Runner()
        self.model, self.skill = GatedModel(), Messenger()
        self.accepted, self.returned, self.tasks, self.heard = [], [], [], []
        options = {"model": self.model, "plugins": [self.skill], "tools": [nothing], "on_event": self.heard.append}
        self.opened = Agent.open(cwd=tempfile.mkdtemp(dir=folder), store=False, skills=False, **options)
        self.agent = self.runner.run(self.opened.__aenter__())

    def do(self, action, ticks):
        """Act on the loop, and let it turn a few times, so that the next action lands in the middle of things."""

        async def step():
            action()
            for _ in range(ticks):
                await asyncio.sleep(0.0005 if ticks > 8 else 0)

        self.runner.run(step())

    def start(self, work):
        self.tasks.append(asyncio.create_task(work))

    def text(self):
        self.accepted.append(f"message {len(self.accepted)}")
        return self.accepted[-1]

    ticks = st.sampled_from([1, 2, 3, 5, 12])

    @rule(ticks=ticks)
    def prompt(self, ticks):
        self.do(lambda: self.start(self.agent.prompt(self.text())), ticks)

    @rule(ticks=ticks, later=st.booleans())
    def steer(self, ticks, later):
        self.do(lambda: (self.agent.follow_up if later else self.agent.steer)(self.text()), ticks)

    @rule(ticks=ticks, when=st.sampled_from(["now", "after", "next_prompt"]))
    def send(self, ticks, when):
        self.do(lambda: self.skill.context.send(self.text(), when), ticks)

    @rule(ticks=ticks, kind=st.sampled_from(["call", "answer", "answer"]))
    def reply(self, ticks, kind):
        self.do(lambda: self.model.replies.put_nowait(kind), ticks)

    @rule(ticks=ticks)
    def cancel(self, ticks):
        def interrupt():
            self.returned.extend(self.agent.cancel())

        self.do(interrupt, ticks)

    @rule(ticks=ticks)
    def compact(self, ticks):
        self.do(lambda: self.start(self.agent.compact()), ticks)

    @rule(ticks=ticks, pick=st.integers(0, 50))
    def branch(self, ticks, pick):
        if entries := list(self.agent.session.entries):
            self.do(lambda: self.start(self.agent.branch(entries[pick % len(entries)])), ticks)

    def stored(self):
        return [text_of(entry.content) for entry in self.agent.session.entries.values() if isinstance(entry, User)]

    @invariant()
    def nothing_is_doubled_and_runs_never_overlap(self):
        assert max(Counter(self.stored() + self.returned).values(), default=1) == 1
        frames = [type(event) for event in self.heard if isinstance(event, events.Started | events.Done)]
        assert set(frames[::2]) <= {events.Started} and set(frames[1::2]) <= {events.Done}

    def teardown(self):
        async def finish():
            for _ in range(500):
                self.model.replies.put_nowait("answer")
            await self.agent.wait_until_idle()
            for task in self.tasks:
                with suppress(AgentError):
                    await task
            assert (await self.agent.prompt(self.text())).outcome == "finished"
            await self.agent.wait_until_idle()
            await self.opened.__aexit__(None, None, None)

        with self.runner:
            self.runner.run(finish())
        assert sorted(self.stored() + self.returned) == sorted(self.accepted)


def test_no_accepted_message_is_lost_or_doubled(scratch):
    limits = settings(
        max_examples=60,
        stateful_step_count=30,
        derandomize=True,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(lambda: SessionMachine(scratch), settings=limits)


@pytest.mark.anyio
async def test_a_prompt_waits_for_a_compaction(paths):
    async with open_bench(paths, "long " * 500, "Two.", "THE SUMMARY", "Three.") as it:
        await it.agent.prompt("one"), await it.agent.prompt("two")
        compacted, done = await asyncio.gather(it.agent.compact(), it.agent.prompt("three"))
    assert (compacted, done.text, it.told()) == (True, "Three.", "three")
    assert "THE SUMMARY" in it.model.requests[-1].turns[0].content[0].text


@pytest.mark.anyio
async def test_two_streams_each_get_their_own_events(paths):
    async def texts(prompt):
        return [event.text async for event in it.agent.stream(prompt) if isinstance(event, events.Done)]

    async with open_bench(paths, "One.", "Two.") as it:
        assert await asyncio.gather(texts("one"), texts("two")) == [["One."], ["Two."]]


@pytest.mark.anyio
async def test_a_tool_that_prompts_its_own_agent_gets_an_error_and_no_deadlock(paths):
    async def again() -> str:
        """Prompt."""
        return (await it.agent.prompt("inner")).text

    async with open_bench(paths, call("again"), "Done.", tools=[again]) as it:
        await it.agent.prompt("go")
    assert "still working" in it.results()[0]


@pytest.mark.anyio
async def test_two_sessions_share_a_checkouts_skills_and_nothing_else(paths):
    counter = (
        "from pi_agent import Context, tool\n"
        "import os\n@tool\ndef count(context: Context) -> list:\n    '''Count.'''\n"
        "    context.state['n'] = context.state.get('n', 0) + 1\n    context.configure(permissions='ask')\n"
        "    return [os.getpid(), context.state['n']]\n"
    )
    put(paths.home, {"skills/c.py": counter})
    options = {"cwd": paths.project, "model": ScriptedModel()}
    async with (
        open_checkout(options) as checkout,
        open_session(checkout, options) as one,
        open_session(checkout, options) as two,
    ):
        first, second = Agent(one), Agent(two)
        results = [text_of((await first.call_tool("count")).content)]
        assert (first.permissions, second.permissions) == ("ask", "workspace")
        results.append(text_of((await second.call_tool("count")).content))
    assert results[0] == results[1] and results[0].endswith(",1]")
