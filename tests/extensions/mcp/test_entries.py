"""A server's entry is checked before anything is started."""

import pytest

from pi_agent import AgentError
from pi_agent.extensions.mcp.config import parse_entry


@pytest.mark.parametrize("value", ["Bearer “s3cret”", "Bearer s3cret\n"])
def test_a_header_that_cannot_be_sent_is_named_without_its_value(value):
    with pytest.raises(AgentError, match="header 'Authorization' holds") as raised:
        parse_entry({"url": "http://127.0.0.1:0/mcp", "headers": {"Authorization": value}})
    assert "s3cret" not in str(raised.value)
