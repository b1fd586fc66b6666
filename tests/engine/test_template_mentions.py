"""A template's `@file` is attached, whichever interface runs the command."""

import pytest

from tests.support.agents import open_bench
from tests.support.skills import put

FILES = {"prompts/look.md": "Compare @a.txt with $ARGUMENTS", "a.txt": "First file.", "b.txt": "Second file."}


def test_each_file_is_attached_once(pi, server, project):
    put(project, FILES)
    server.script("Scripted.")
    assert pi("-p", "/look @b.txt").returncode == 0
    assert [server.user_text().count(text) for text in ("First file.", "Second file.")] == [1, 1]


@pytest.mark.anyio
async def test_a_programs_own_text_stays_text(paths):
    put(paths.project, FILES)
    async with open_bench(paths, "One.", "Two.") as bench:
        await bench.agent.prompt("/look nothing")
        assert "First file." in bench.told()
        await bench.agent.prompt("/a/path and @b.txt")
        assert "Second file." not in bench.told()
