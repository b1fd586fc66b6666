import sys
from unittest.mock import Mock

import pytest
from skill import LOST, MAX_PRINTED, namespaces, python

from pi_agent import AgentError


@pytest.fixture
def context(monkeypatch):
    for stream in ("stdout", "stderr"):
        monkeypatch.setattr(sys, stream, getattr(sys, stream))  # so that they are put back
    namespaces.clear()
    context = Mock(session_id="one", state={})
    context.tools.return_value = [{"name": "read", "schema": {"properties": {"path": {}, "offset": {}}}}]
    context.call_tool.return_value = "a b a"
    return context


def test_names_last_and_only_what_is_printed_comes_back(context):
    assert python("text = tools.read('a.txt', offset=2)\ntext", context) == "(It printed nothing.)"
    assert python("print(text.count('a'))", context) == "2\n"
    context.call_tool.assert_called_once_with("read", path="a.txt", offset=2)


def test_an_error_keeps_what_was_printed_and_shows_the_line(context):
    with pytest.raises(AgentError, match=r"(?s)^before\n.*line 2.*1 / 0.*ZeroDivisionError"):
        python("print('before')\n1 / 0", context)


def test_each_session_has_its_own_names_and_hears_when_they_are_lost(context):
    python("x = 1", context)
    assert python("print('x' in dir())", Mock(session_id="two", state={})) == "False\n"
    namespaces.clear()
    assert python("print(1)", context) == f"{LOST}1\n"


def test_a_flood_is_cut(context):
    assert len(python("for _ in range(3000): print('x' * 1000)", context)) < MAX_PRINTED + 100
