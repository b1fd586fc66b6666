"""What a context can do, from a worker and in process alike."""

import asyncio
import inspect

import pytest

from pi_agent import Context, call, events
from pi_agent.core.messages import text_of
from pi_agent.engine import context_methods
from pi_agent.engine.budget import MAX_WAKES
from tests.support.agents import bench_fixture, open_bench  # noqa: F401

pytestmark = pytest.mark.anyio

# Runs any statement with a context, as a command or as a tool.
DO = """
    @command(name="do")
    def do_command(code: str, context: Context):
        return repr(eval(code, {"context": context}))

    @tool
    def do(code: str, context: Context) -> str:
        '''Do it.'''
        return repr(eval(code, {"context": context}))
"""


def test_every_method_has_its_function_in_the_engine():
    methods = {name for name, _ in inspect.getmembers(Context, inspect.isfunction) if not name.startswith("_")}
    assert methods <= vars(context_methods).keys()


async def test_a_timer_wakes_an_idle_session_and_keeps_state(bench):
    source = """
        @tool
        def remind(context: Context) -> str:
            '''Remind.'''
            def ring():
                while not os.path.exists(context.project / "now"):
                    time.sleep(0.01)
                context.state.setdefault("rung", []).append(1)
                context.show("Ding")
                context.send("Time is up.")
            threading.Timer(0, ring).start()
            return "Set."
    """
    async with bench(call("remind"), "Later.", "Reminder!", skills={"remind": source}) as it:
        assert (await it.agent.prompt("go")).text == "Later."
        (it.agent.paths.project / "now").touch()
        await it.until(lambda: len(it.of(events.Done)) == 2 and it.agent.history.state)
    assert (it.of(events.Done)[1].text, "Time is up." in it.told()) == ("Reminder!", True)
    assert list(it.agent.history.state.values()) == [{"rung": [1]}]
    assert it.of(events.Shown)[0].text == "Ding" and "Ding" not in repr(it.model.requests)


async def test_each_kind_of_message_waits_for_its_moment(bench):
    code = "[context.send(when, when) for when in ('next_prompt', 'after', 'now')]"
    async with bench(call("do", code=code), "One.", "Two.", "Three.", skills={"s": DO}) as it:
        assert (await it.agent.prompt("go")).text == "Two."
        await it.agent.prompt("more")
    bodies = [it.told(index).split("\n")[-2] for index in (1, 2, 3)]
    assert bodies == ["now", "after", "next_prompt"] and it.told(3).startswith("more")


async def test_waking_has_a_cap_that_names_the_skill(paths):
    source = """
        @hookimpl
        def on_event(event, context):
            if event["type"] == "done":
                context.send("Again.")
    """
    async with open_bench(paths, *["Yes."] * 100, skills={"echo": source}) as it:
        await it.agent.prompt("go")
        await it.agent.wait_until_idle()
        assert len(it.model.requests) == 1 + MAX_WAKES
        assert "skill echo has woken" in it.warnings()[0]
        await it.agent.prompt("held message joins this")
        assert "Again." in it.told(MAX_WAKES + 1)
    async with open_bench(paths, *["Yes."] * 100, max_turns=3) as it:
        await it.agent.prompt("go")
        await it.agent.wait_until_idle()
        assert len(it.model.requests) == 3


async def test_an_interrupt_keeps_a_skills_message_without_waking_and_the_close_stores_it(bench):
    steps = [call("do", code="context.send('Mine.', 'after')"), call("bash", command="sleep 60")]
    async with bench(steps, skills={"s": DO}) as it:
        running = asyncio.create_task(it.agent.prompt("go"))
        await it.until(lambda: len(it.of(events.ToolStarted)) == 2)
        assert it.agent.cancel() == []
        await running
        await it.agent.wait_until_idle()
    assert len(it.model.requests) == 1
    async with bench("Seen.", session=it.agent.session.id) as it:
        await it.agent.prompt("back")
    assert it.told().count("Mine.") == 1


async def test_the_view_of_the_session(bench):
    async with bench("Hello.", skills={"s": DO}, name="Mine") as it:
        await it.agent.prompt("Hi.")
        code = (
            "[(s.id, s.name, s.model, s.usage.cost, s.context_used > 0, 'do' in s.tools) for s in [context.session()]]"
        )
        assert eval(await it.agent.run_command(f"/do {code}")) == [
            (it.agent.session.id, "Mine", "scripted/script", 0, True, True)
        ]
        listed = await it.agent.run_command("/do [(m['role'], m['text']) for m in context.session().messages]")
    assert eval(listed) == [("user", "Hi."), ("assistant", "Hello.")]


async def test_configure_narrows_and_lifts_but_never_widens(bench, project):
    other = DO.replace('name="do"', 'name="other"').replace("def do(", "def other(")
    async with bench("A.", "B.", "C.", skills={"s": DO, "t": other}, only_tools=["read", "write", "do", "other"]) as it:
        run = it.agent.run_command
        await run(
            "/do context.configure(tools=['read', 'bash'], permissions='read-only', model='scripted/b', effort='low')"
        )
        await run("/other context.configure(tools=None, permissions='full')")
        await it.agent.prompt("go")
        assert (it.offered(), it.model.requests[0].model.id, it.model.requests[0].effort) == (["read"], "b", "low")
        assert (await it.agent.call_tool("write", path="a", content="")).is_error
        assert (await it.agent.call_tool("other", code="open('a', 'w')")).is_error
        await run("/do context.configure(tools=None, permissions='full')")
        await it.agent.prompt("go")
        assert (it.agent.permissions, it.offered()) == ("workspace", ["read", "write", "do", "other"])
    assert not (project / "a").exists()


async def test_compact_and_new_session_wait_until_the_session_is_idle(bench):
    code = "context.compact('x'), context.new_session('Carry on.')"
    steps = ["long " * 500, call("do", code=code), "Done.", "SUMMARY", "Fresh."]
    async with bench(*steps, skills={"s": DO}) as it:
        await it.agent.prompt("one")
        first = it.agent.session
        assert (await it.agent.prompt("two")).text == "Done."
        await it.agent.wait_until_idle()
    assert first.entries[first.head].summary == "SUMMARY" and it.agent.session is not first
    assert len(it.model.requests[-1].turns) == 1 and "Carry on." in it.told()


async def test_a_hook_can_ask_and_a_question_can_time_out(bench):
    async def ask(question):
        questions.append(question)
        return "no" if question.options else await asyncio.Future()

    source = """
        @hookimpl
        def before_tool_call(context):
            return f"{context.ask('Sure?', ['yes', 'no'])} {context.ask('Why?', timeout=0.05)}"
    """
    questions = []
    async with bench(call("read", path="a"), "Done.", skills={"s": source}, ask=ask) as it:
        await it.agent.prompt("go")
    assert it.results()[0].endswith("no None")
    first = questions[0]
    assert (first.kind, first.session, first.call_id) == (
        "skill",
        it.agent.session.id,
        it.of(events.ToolStarted)[0].call.id,
    )


async def test_a_fork_starts_from_the_conversation_and_leaves_it_untouched(bench):
    code = "context.run_agent('Side?', fork=True, tools=['read'], model='scripted/small', effort='low')"
    steps = ["One.", call("do", code=code), call("bash", command="true"), "Aside.", "Done."]
    async with bench(*steps, skills={"s": DO}) as it:
        await it.agent.prompt("one"), await it.agent.prompt("two")
    parent, fork = it.model.requests[1:3]
    assert (fork.system, fork.tools, fork.model.id, fork.effort) == (parent.system, parent.tools, "small", "low")
    assert [turn.content for turn in fork.turns[:3]] == [turn.content for turn in parent.turns]
    assert "no tool named 'bash' that is allowed" in it.results(3)[0]
    assert it.results() == ["'Aside.'"] and "Side?" not in it.told()


async def test_a_replacing_tool_reaches_the_built_in_and_a_final_one_ends_the_run(bench):
    source = """
        @tool(replace=True)
        def bash(command: str, context: Context) -> str:
            '''Run it, loudly.'''
            return context.call_tool("bash", command=command).upper()

        @tool(final=True)
        def submit(answer: int) -> str:
            '''Give the answer.'''
            return f"It is {answer}."

        @command
        def start() -> Draft:
            return Draft("Fix ")
    """
    steps = [call("bash", command="echo hi"), call("submit", answer="x"), call("submit", answer=4), "Next."]
    async with bench(*steps, skills={"s": source}) as it:
        assert (await it.agent.prompt("go")).text == "It is 4."
        assert (await it.agent.prompt("/start")).text == it.of(events.Draft)[0].text == "Fix "
        assert (await it.agent.prompt("more")).text == "Next."
    assert it.results(1) == ["HI"]


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("context.send('x', 'soon')", "context.send cannot use that `when`"),
        ("context.configure(model='haiku')", "The nearest is 'claude-haiku"),
        ("context.show(5)", "context.show cannot use that `text`"),
        ("context.configure(permissions='none')", "no permission mode 'none'"),
        ("context.state.update(a=object())", "only JSON data"),
        ("[context.send('x', 'next_prompt') for _ in range(101)]", "already waiting"),
    ],
)
async def test_a_wrong_use_names_its_cause(bench, code, expected):
    async with bench(skills={"s": DO}) as it:
        assert expected in text_of((await it.agent.call_tool("do", code=code)).content)


async def test_a_context_ends_with_its_session(bench):
    source = """
        contexts = []

        @hookimpl
        def on_start(context):
            contexts.append(context)

        @tool
        def use(index: int) -> str:
            '''Use one.'''
            return contexts[index].session().id
    """
    async with bench(skills={"s": source}) as it:
        await it.agent.new_session()
        old, new = [text_of((await it.agent.call_tool("use", index=index)).content) for index in (0, 1)]
    assert ("session has ended" in old, new) == (True, it.agent.session.id)


async def test_a_refusal_can_be_told_from_a_failure(bench):
    source = """
        from pi_agent import Refused

        @command
        def kind(command: str, context: Context):
            try:
                context.call_tool("bash", command=command, unsandboxed=command == "true")
            except AgentError as error:
                return str(isinstance(error, Refused))
    """
    async with bench(skills={"s": source}) as it:
        assert [await it.agent.run_command(f"/kind {command}") for command in ("true", "false")] == ["True", "False"]


async def test_many_calls_that_each_make_another_do_not_deadlock(bench):
    source = """
        together = threading.Barrier(40, timeout=20)

        @tool(read_only=True)
        def inner() -> str:
            return "ok"

        @tool(read_only=True)
        def outer(context: Context) -> str:
            together.wait()
            return context.call_tool("inner")
    """
    async with bench([call("outer") for _ in range(40)], "Done.", skills={"s": source}) as it:
        await it.agent.prompt("go")
    assert it.results() == ["ok"] * 40


async def test_an_interrupt_stops_what_a_thread_has_started(bench):
    source = """
        @hookimpl
        def on_start(context):
            def work():
                try:
                    context.call_tool("bash", command="sleep 600")
                except AgentError:
                    context.status("stopped")
            threading.Timer(0.2, work).start()
    """
    async with bench(skills={"s": source}) as it:
        await it.until(lambda: it.of(events.ToolStarted))
        assert it.agent.busy
        it.agent.cancel()
        await it.until(lambda: it.of(events.SkillStatus))
