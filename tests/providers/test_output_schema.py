"""An output schema on every provider's strict server."""

import asyncio
from itertools import pairwise

import pytest

from pi_agent import Agent
from tests.support.prefixes import continues
from tests.support.providers import OFFERS, model_of

# Its root, its bounds and its reference are each refused by some API's own structured output.
SCHEMA = {"type": "array", "minItems": 2, "items": {"$ref": "#/$defs/small"}, "$defs": {"small": {"maximum": 9}}}


@pytest.mark.parametrize("name", OFFERS)
def test_a_resumed_session_gains_and_drops_a_schema_and_keeps_its_prefix(providers, project, name):
    server = providers.serve(name)
    server.script("Hello.", "[1, 20]", "[1, 2]", "Goodbye.")

    async def three_runs():
        session = None
        results = []
        for schema in (None, SCHEMA, None):
            async with Agent.open(cwd=project, model=model_of(name), session=session) as agent:
                results.append(await agent.prompt("Go", output_schema=schema))
                session = agent.session.id
        return [(done.text, done.output) for done in results]

    assert asyncio.run(three_runs()) == [("Hello.", None), ("[1,2]", [1, 2]), ("Goodbye.", None)]
    assert "minItems" in str(server.requests[1])
    assert "$[1]: 20 is greater than the maximum of 9" in str(server.requests[2])
    assert all(continues(earlier, later) for earlier, later in pairwise(server.requests))
