"""What lasts, and what ends, when a live session changes its stored one."""

import pytest

from pi_agent.sandbox.consent import ALWAYS
from tests.support.agents import open_bench

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize("move", ["new_session", "fork"])
async def test_a_grant_ends_with_its_session(paths, move):
    async def ask(question):
        questions.append(question)
        return ALWAYS

    questions = []
    async with open_bench(paths, "Done.", ask=ask, permissions="ask") as it:
        await it.agent.prompt("go")
        for _ in range(2):
            await it.agent.call_tool("bash", command="true")
        assert len(questions) == 1
        await getattr(it.agent, move)()
        await it.agent.call_tool("bash", command="true")
    assert len(questions) == 2


async def test_a_narrowed_mode_lasts_until_it_is_lifted_and_a_wider_one_does_not(paths):
    async def reopened(**options):
        async with open_bench(paths, session=session, **options) as it:
            return it.agent.permissions

    async with open_bench(paths, "Done.") as it:
        await it.agent.set_permissions("read-only")
        await it.agent.prompt("go")
        session = it.agent.session.id
    assert (await reopened(), await reopened(fork=True)) == ("read-only", "read-only")
    assert (await reopened(permissions="full"), await reopened()) == ("full", "workspace")
