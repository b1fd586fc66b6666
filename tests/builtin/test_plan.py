"""Plan mode."""

import pytest

from pi_agent import call, events
from pi_agent.builtin.plan import APPROVE, EDIT, REFUSE
from tests import support
from tests.support.agents import open_bench
from tests.support.skills import put

pytestmark = pytest.mark.anyio


def propose():
    return call("present_plan", steps=["Write a", "Check it"])


def write():
    return call("write", path="a", content="x")


def answering(*answers):
    async def ask(question):
        ask.questions.append(question)
        return answers[len(ask.questions) - 1]

    ask.questions = []
    return ask


async def test_nothing_changes_until_approval_and_then_the_plan_is_a_checklist(paths, project):
    explore = [write(), call("bash", command="touch b")]
    steps = [
        explore,
        propose(),
        [write(), call("finish_step", number=1)],
        "Early.",
        call("finish_step", number=2),
        "Done.",
    ]
    async with open_bench(paths, *steps, ask=answering(APPROVE)) as it:
        assert (await it.agent.prompt("/plan Make a")).text == "Done."
    assert all("read-only" in result for result in it.results(1)) and not (project / "b").exists()
    assert (project / "a").exists() and "2. Check it" in it.told(4)
    assert [it.offered(index)[5:] for index in (0, 2, 5)] == [["present_plan"], ["finish_step"], []]
    assert [event.text for event in it.of(events.SkillStatus)] == ["planning", "plan 0/2", "plan 1/2", ""]
    assert "- [x] Write a\n- [ ] Check it" in [event.text for event in it.of(events.Shown)]


async def test_the_user_can_refuse_and_then_edit(paths, project):
    ask = answering(REFUSE, EDIT, "1. Only this\n\n- and this")
    async with open_bench(paths, propose(), write(), propose(), "Stop.", "Stop.", ask=ask, plan=True) as it:
        await it.agent.prompt("Make a")
    assert "not approved" in it.results(1)[0] and not (project / "a").exists()
    assert ask.questions[2].draft == "1. Write a\n2. Check it"
    assert it.results(3)[0].endswith("1. Only this\n2. and this")


async def test_plan_mode_follows_branches_and_sub_agents_cannot_lift_it(paths, project):
    skill = "@tool(read_only=True)\ndef helper(context: Context):\n    return context.run_agent('work')"
    steps = ["Free.", call("helper"), [propose(), write()], "Blocked.", "Planning.", write(), "Written."]
    async with open_bench(paths, *steps, skills={"s": skill}, ask=answering()) as it:
        await it.agent.prompt("one")
        before = it.agent.session.head
        await it.agent.prompt("/plan two")
        assert it.agent.permissions == "read-only" and not (project / "a").exists()
        await it.agent.branch(before)
        await it.agent.prompt("three")
    assert (project / "a").exists()


def test_a_script_plans_in_one_run_and_approves_in_the_next(pi, server, project):
    write = support.call("write", path="a", content="x")
    server.script(support.call("present_plan", steps=["Write a"]), "The plan.", write, "Still planning.")
    server.script([write, support.call("finish_step", number=1)], "Done.")
    assert pi("--plan", "-p", "Make a").stdout == "The plan.\n"
    pi("-c", "-p", "Just do it")
    assert not (project / "a").exists()
    assert pi("-c", "-p", "/plan approve").stdout == "Done.\n" and (project / "a").exists()
    assert all(map(support.extends, server.requests, server.requests[1:]))


async def test_a_template_named_plan_still_comes_first(paths, project):
    put(project, {"prompts/plan.md": "My own way."})
    async with open_bench(paths, "Done.") as it:
        await it.agent.prompt("/plan")
    assert it.told() == "My own way."


async def test_the_flag_holds_in_every_session_until_the_user_ends_it(paths):
    async with open_bench(paths, propose(), "The plan.", plan=True) as it:
        await it.agent.new_session()
        assert it.agent.permissions == "read-only"
        await it.agent.prompt("go")
        planning = it.agent.session.head
    async with open_bench(paths, "Working.", "Stopping.", plan=True, session=it.agent.session.id) as it:
        assert "2. Check it" in (await it.agent.prompt("/plan")).text
        await it.agent.prompt("/plan approve")
        assert it.agent.permissions == "workspace"
        await it.agent.branch(planning)
        assert (it.agent.permissions, it.of(events.SkillStatus)[-1].text) == ("read-only", "planning")
