"""What the model gets of a command that the user ran in a terminal."""

import pytest

from tests.support.agents import open_bench
from tests.support.skills import put


@pytest.mark.anyio
async def test_a_secret_that_colours_split_is_blanked_also_in_the_file_of_a_long_output(paths, project):
    put(project, {".env": "API_TOKEN=sk-live-0123456789abcdefghij\n"})
    async with open_bench(paths, "Seen.") as it:
        assert await it.agent.shell("seq 5000; grep --color=always live .env; seq 5000") == 0
        await it.agent.prompt("And?")
    [saved] = (paths.cache / "output").iterdir()
    assert str(saved) in it.told()
    assert b"5000\nAPI_TOKEN=[key removed]\n1\n" in saved.read_bytes()
