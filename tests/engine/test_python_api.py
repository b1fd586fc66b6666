"""The Python API."""

import asyncio
import functools
import sys

import pytest

from pi_agent import Agent, AgentError, Context, ScriptedModel, call, events
from pi_agent.core.messages import text_of
from pi_agent.core.provider import KeyRejected
from tests.support.agents import open_bench


def user_texts(request):
    return [text_of(turn.content) for turn in request.turns[::2] if turn.content]


def test_functions_are_tools_and_events_can_be_iterated(project):
    async def double(number: int) -> int:
        """Double it."""
        return 2 * number

    async def twice(number: int, context: Context) -> str:
        """Double it twice."""
        return context.call_tool("double", number=context.call_tool("double", number=number))

    async def scenario():
        model = ScriptedModel(call("twice", number=2), lambda result: f"It is {result}.")
        async with Agent.open(cwd=project, model=model, tools=[double, twice]) as agent:
            return [event async for event in agent.stream("go")]

    seen = asyncio.run(scenario())
    assert (type(seen[0]), seen[-1].text) == (events.Started, "It is 8.")


def test_steering_joins_the_run_and_a_follow_up_waits_for_its_end(project):
    model = ScriptedModel(call("bash", command="true"), "First.", "Second.")

    async def scenario():
        async with Agent.open(cwd=project, model=model) as agent:
            async for event in agent.stream("go"):
                if isinstance(event, events.ToolStarted):
                    agent.follow_up("later")
                    agent.steer("now")

    asyncio.run(scenario())
    assert [user_texts(request) for request in model.requests] == [["go"], ["go", "now"], ["go", "now", "later"]]


def test_cancel_returns_queued_text_and_keeps_what_was_said(project):
    model = ScriptedModel("One two three", "Again.", delay=0.05)

    async def scenario():
        async with Agent.open(cwd=project, model=model) as agent:
            async for event in agent.stream("go"):
                if isinstance(event, events.TextDelta):
                    meanwhile = asyncio.create_task(agent.prompt("meanwhile"))
                    await asyncio.sleep(0)
                    agent.steer("queued")
                    assert agent.cancel() == ["queued", "meanwhile"]
                    assert (await meanwhile).outcome == "interrupted"
            assert event.outcome == "interrupted"
            await agent.prompt("again")

    asyncio.run(scenario())
    assert text_of(model.requests[1].turns[1].content) == "One "


def test_what_was_queued_does_not_outlive_a_failed_run_and_a_prompt_may_follow_a_cancel(project):
    model = ScriptedModel(call("bash", command="true"), call("bash", command="sleep 60"), "Last.")

    async def scenario():
        async with Agent.open(cwd=project, model=model, max_turns=1) as agent:
            agent.follow_up("stale")
            assert (await agent.prompt("one")).outcome == "limit"
            async for event in (stream := agent.stream("two")):
                if isinstance(event, events.ToolStarted):
                    break
            assert agent.cancel() == []
            done = await agent.prompt("three")
            await stream.aclose()
            return done.text

    assert asyncio.run(scenario()) == "Last."


def test_a_function_that_exits_or_is_wrapped(project):
    def leave():
        sys.exit(2)

    async def inner():
        return "awaited"

    async def scenario():
        async with Agent.open(cwd=project, tools=[leave, functools.wraps(inner)(lambda: inner())]) as agent:
            return [text_of((await agent.call_tool(name)).content) for name in ("leave", "inner")]

    assert asyncio.run(scenario()) == ["leave called sys.exit(2).", "awaited"]


def test_a_callers_timeout_is_not_swallowed(project):
    async def scenario():
        async with Agent.open(cwd=project, model=ScriptedModel(call("bash", command="sleep 60"))) as agent:
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(agent.prompt("go"), 0.5)
            assert not agent.running

    asyncio.run(scenario())


def test_resume_and_branch_with_a_summary_of_what_was_left(project):
    model = ScriptedModel("One.", "Two.", "TRIED TWO", "Three.")

    async def scenario():
        async with Agent.open(cwd=project, model=model) as agent:
            await agent.prompt("one")
            second = [event async for event in agent.stream("two")][1].message
        async with Agent.open(cwd=project, model=model, session=agent.session.id) as agent:
            await agent.branch(second.id, summarise=True)
            await agent.prompt("three")

    asyncio.run(scenario())
    first, last = user_texts(model.requests[-1])
    assert (first, "TRIED TWO" in last, last.endswith("three")) == ("one", True, True)


@pytest.mark.parametrize(("answer", "outcome"), [("Go on", "finished"), ("Stop", "limit")])
def test_a_limit_asks_whether_to_go_on(project, answer, outcome):
    async def ask(_):
        return answer

    async def scenario():
        model = ScriptedModel(call("bash", command="true"), "Done.")
        async with Agent.open(cwd=project, model=model, max_turns=1, ask=ask) as agent:
            return await agent.prompt("go")

    assert asyncio.run(scenario()).outcome == outcome


@pytest.mark.parametrize(
    "options", [{"permissions": "readonly"}, {"effort": "hi"}, {"max_turns": 0}, {"model": "no/x"}]
)
def test_a_bad_option_is_refused(project, options):
    async def scenario():
        async with Agent.open(cwd=project, **options):
            pass

    with pytest.raises(AgentError):
        asyncio.run(scenario())


@pytest.mark.anyio
async def test_a_skills_message_outlasts_a_prompt_that_is_withdrawn_for_want_of_a_key(paths):
    skill = "@hookimpl\ndef on_start(context):\n    context.send('Mind the gap.', when='next_prompt')"

    def reject(request):
        raise KeyRejected("No key.")

    options = {"skills": {"note": skill}, "in_process": True, "resends_after_login": True}
    async with open_bench(paths, reject, "Hello.", **options) as bench:
        assert (await bench.agent.prompt("Go")).outcome == "failed"
        assert (await bench.agent.prompt("Go")).outcome == "finished"
        assert len(bench.model.requests[-1].turns) == 1
        assert (bench.told().count("Go"), bench.told().count("Mind the gap.")) == (1, 1)
