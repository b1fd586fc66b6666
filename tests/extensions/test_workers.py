"""A worker's crashes, timeouts and restarts."""

import asyncio
from dataclasses import replace

import pytest

from pi_agent import call, events
from pi_agent.api.hooks import SPECS
from pi_agent.core.messages import text_of
from pi_agent.extensions.workers import runner, worker
from tests.support.agents import open_bench

pytestmark = pytest.mark.anyio

NAPS = """
    @tool(read_only=True, timeout=0.3)
    def stuck(how: str) -> str:
        '''Never ends.'''
        while True:
            try:
                time.sleep(600)
            except BaseException:
                if how == "gives up":
                    raise

    @tool(read_only=True)
    def slow(seconds: float = 0) -> int:
        '''Ends.'''
        time.sleep(seconds)
        return os.getpid()
"""


@pytest.mark.parametrize(("how", "same_process"), [("gives up", True), ("refuses", False)])
async def test_one_calls_timeout_does_not_end_the_others(paths, monkeypatch, how, same_process):
    monkeypatch.setattr(worker, "STOP_SECONDS", 0.5)
    steps = [[call("stuck", how=how), call("slow", seconds=1.2)], call("slow"), "Done."]
    async with open_bench(paths, *steps, skills={"naps": NAPS}) as it:
        await it.agent.prompt("go")
    stopped, finished = it.results(1)
    assert "took over 0.3 s" in stopped and finished.isdecimal()
    assert (it.results(2)[0] == finished) == same_process


async def test_an_interrupt_spares_the_skills_timers(paths):
    source = """
        @tool
        def arm(context: Context) -> str:
            '''Arm.'''
            def ring():
                while not os.path.exists("now"):
                    time.sleep(0.01)
                context.status("rang")
            threading.Thread(target=ring).start()
            return "Armed."

        @tool
        def wait() -> str:
            '''Wait.'''
            open("began", "w")
            time.sleep(600)
    """
    async with open_bench(paths, [call("arm"), call("wait")], skills={"s": source}) as it:
        running = asyncio.create_task(it.agent.prompt("go"))
        await it.until((paths.project / "began").exists)
        it.agent.cancel()
        assert (await running).outcome == "interrupted"
        (paths.project / "now").touch()
        await it.until(lambda: it.of(events.SkillStatus))


async def test_waiting_for_the_user_does_not_count_against_a_hook(paths, monkeypatch):
    async def ask(_):
        await asyncio.sleep(1.5)
        return "yes"

    monkeypatch.setitem(SPECS, "before_tool_call", replace(SPECS["before_tool_call"], seconds=1))
    source = "@hookimpl\ndef before_tool_call(context):\n    return context.ask('?') != 'yes' and 'No.'"
    async with open_bench(paths, skills={"s": source}, ask=ask) as it:
        assert text_of((await it.agent.call_tool("bash", command="echo ran")).content) == "ran"


async def test_a_skill_with_on_start_is_restarted_with_back_off_until_it_is_given_up(paths, monkeypatch):
    monkeypatch.setattr(runner, "FIRST_RESTART_SECONDS", 0.01)
    monkeypatch.setattr(runner, "MAX_RESTARTS", 3)
    source = """
        @hookimpl
        def on_start(context):
            context.show("up")
            threading.Timer(0.05, os._exit, [3]).start()
    """
    async with open_bench(paths, skills={"crasher": source}) as it:
        await it.until(lambda: "keeps ending" in "".join(it.warnings()))
    assert len(it.of(events.Shown)) == 4
    waits = [text.split(" restarts in ")[1] for text in it.warnings() if " restarts in " in text]
    assert waits == [f"{delay} s. Its process exited with code 3." for delay in (0.01, 0.02, 0.04)]


async def test_a_change_of_permissions_restarts_it_and_its_removal_takes_its_things_down(paths):
    source = """
        @hookimpl
        def on_start(context):
            context.show("up")
            context.configure(tools=["read"])
            context.show("x", "p")
    """
    async with open_bench(paths, "Done.", skills={"s": source}) as it:
        await it.agent.set_permissions("ask")
        await it.until(lambda: [event.text for event in it.of(events.Shown)].count("up") == 2)
        (paths.home / "skills/s.py").unlink()
        await it.agent.prompt("go")
    assert (it.of(events.Shown)[-1].key, it.of(events.Shown)[-1].text, it.warnings()) == ("p", "", [])
    assert "bash" in it.offered()


TIMERS = """
    @tool
    def arm(seconds: float, when: str, context: Context) -> str:
        threading.Timer(seconds, context.send, ["Ring.", when]).start()
        return "Armed."
"""


async def test_a_timer_that_fails_or_is_lost_is_reported(paths):
    async with open_bench(paths, "One.", "Two.", skills={"s": TIMERS}) as it:
        await it.agent.call_tool("arm", seconds=0.1, when="later")
        await it.until(it.warnings)
        await it.agent.call_tool("arm", seconds=600, when="now")
        with (paths.home / "skills/s.py").open("a") as file:
            file.write("# changed")
        await it.agent.prompt("go")
        assert "cannot use that `when`" in it.told() and "a timer that had not fired" in it.told()
        await it.agent.call_tool("arm", seconds=600, when="now")
        await it.agent.new_session()
        assert len(it.warnings()) == 3 and "skill s was cut off" in it.warnings()[2]
