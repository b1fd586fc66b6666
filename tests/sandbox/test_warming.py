"""What is made ready for the first command, and when."""

import pytest

from pi_agent import call
from pi_agent.core.events import ToolCallBegun
from pi_agent.core.files import DRAFT_PREFIX
from tests.support import call as served_call
from tests.support.agents import open_bench
from tests.support.toolbox import eventually, needs_sandbox, toolbox_fixture  # noqa: F401

pytestmark = needs_sandbox


@pytest.mark.anyio
async def test_a_command_that_begins_to_stream_starts_the_sandbox_even_if_it_never_runs(paths):
    (paths.project / "a.txt").write_text("a")
    steps = [call("read", path="a.txt"), "Read.", call("bash", no_such_argument=1), "Failed."]
    async with open_bench(paths, *steps) as bench:
        sandboxes = bench.agent._live.checkout.sandboxes
        await bench.agent.prompt("Read it")
        assert not sandboxes.has_started
        await bench.agent.prompt("Run it")
        assert [event.name for event in bench.of(ToolCallBegun)] == ["read", "bash"]
        await bench.until(lambda: sandboxes.has_started)


def test_a_command_that_is_not_allowed_starts_nothing(pi, server, home):
    server.script(served_call("bash", command="true"), "Refused.")
    assert pi("-p", "--tools", "read", "go").stdout == "Refused.\n"
    assert not (home / ".cache").exists()


@pytest.mark.parametrize("first_mode", ["read-only", "full"])
def test_the_caches_can_be_written_after_a_command_in_another_mode(toolbox, first_mode):
    box = toolbox(permissions=first_mode)
    assert not box.bash("true").failed
    box.policy.mode = "workspace"
    assert not box.bash("mkdir ~/.cache/x ~/.npm/x").failed


def test_the_temporary_folder_of_a_killed_agent_goes_with_the_next(pi, server, scratch):
    temporary = scratch / "temporary"
    temporary.mkdir()
    arguments = ["-p", "--permissions", "read-only", "go"]
    server.script(served_call("bash", command='touch "$TMPDIR/begun"; sleep 60'))
    killed = pi.start(*arguments, env={"TMPDIR": temporary})
    assert eventually(lambda: list(temporary.glob(f"{DRAFT_PREFIX}*/begun")))
    killed.kill()
    killed.wait()
    server.script(served_call("bash", command="true"), "Done.")
    assert pi(*arguments, env={"TMPDIR": temporary}).returncode == 0
    assert list(temporary.iterdir()) == []
