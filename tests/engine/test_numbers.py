"""A number that JSON cannot hold never reaches a tool as something else."""

import pytest

from pi_agent import call
from tests.support.agents import bench_fixture  # noqa: F401

SKILL = '''
@tool
def scale(factor: float = 1.0, more: list[float] = ()) -> str:
    """Scale."""
    return f"got {factor}"
'''


@pytest.mark.anyio
@pytest.mark.parametrize("arguments", [{"factor": float("inf")}, {"more": [1, float("nan")]}])
async def test_such_a_call_is_refused(bench, arguments):
    async with bench(call("scale", **arguments), call("scale", factor=1e308), "Done.", skills={"a": SKILL}) as it:
        await it.agent.prompt("go")
    assert "too large, or is NaN" in it.results(1)[0]
    assert it.results(2) == ["got 1e+308"]
