"""`/learn`, with a scripted model: what the fork is given and may do, and that nothing changes without a yes."""

import pytest

from pi_agent import call
from pi_agent.builtin.learn import AGREE, DECLINE, NOTHING
from pi_agent.core.events import Shown
from tests.support.agents import open_bench
from tests.support.skills import WORD_COUNT, skill

pytestmark = pytest.mark.anyio

SKILLS = {"fragile": skill("return 1 / number", parameters="number: int"), "idle": skill("return 1", "idle")}
PROPOSAL = "1. Write the skill words."


@pytest.mark.parametrize("answer", [AGREE, DECLINE, None])
async def test_the_fork_sees_the_record_cannot_write_and_only_a_yes_goes_on(paths, project, answer):
    async def ask(question):
        assert not (project / "skills").exists()
        return answer

    def write():
        return call("write", path="skills/words.py", content=WORD_COUNT)

    steps = [call("probe", number=0), "It failed.", write(), PROPOSAL, write(), "Written."]
    async with open_bench(paths, *steps, skills=SKILLS, ask=ask) as bench:
        await bench.agent.prompt("divide")
        done = await bench.agent.prompt("/learn the counting")
        kept = str(bench.agent.history.visible)
    earlier, fork = bench.model.requests[1:3]
    assert str(fork.turns[: len(earlier.turns)]) == str(earlier.turns)
    for expected in ("focus on: the counting", "ZeroDivisionError", r"{\"number\": 0}", '"name": "idle"', '"calls": 0'):
        assert expected in bench.told(2)
    assert "no tool named 'write' that is allowed here" in bench.results(3)[0]
    assert [event.text for event in bench.of(Shown)] == [PROPOSAL]
    agreed = answer == AGREE
    assert ((project / "skills/words.py").exists(), PROPOSAL in kept) == (agreed, agreed)
    assert done.text.startswith("Written." if agreed else "Nothing was changed.")


def test_with_nobody_to_ask_the_proposal_waits_for_a_later_approval(pi, server):
    assert "nothing to learn from" in pi("-p", "/learn").stderr
    server.script("Hello.", PROPOSAL, "Written.", NOTHING)
    pi("-p", "hello")
    assert pi("-c", "-p", "/learn").stdout.startswith(f"{PROPOSAL}\n\nNothing was changed.")
    assert pi("-c", "-p", "/learn approve").stdout == "Written.\n"
    assert PROPOSAL in str(server.requests[-1]["messages"][-1])
    assert pi("-c", "-p", "/learn").stdout == f"{NOTHING}\n"
    assert "No proposal awaits" in pi("-c", "-p", "/learn approve").stderr
