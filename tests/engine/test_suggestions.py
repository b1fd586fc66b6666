"""What an unknown command is answered with."""

import pytest

from tests.support.agents import open_bench


@pytest.mark.anyio
async def test_only_a_close_command_is_suggested_and_a_bundled_one_says_how_to_add_it(paths):
    async with open_bench(paths) as it:

        async def advice(line):
            return (await it.agent.prompt(line)).reason

        assert "Did you mean /label?" in await advice("/lable")
        for line in ("/take-five", "/memory", "/review", "/logout"):
            assert "Did you mean" not in await advice(line)
        for name in ("aside", "goal", "subagent", "todo"):
            assert f"`pi-agent skills add {name}`" in await advice(f"/{name}")
        assert (await it.agent.prompt("/skills add todo")).text == "Added skills/todo."
        assert "todo" in it.agent.commands
