from unittest.mock import Mock

from skill import aside


def test_the_question_goes_to_a_fork_that_can_only_read():
    context = Mock()
    context.tools.return_value = [{"name": "read", "read_only": True}, {"name": "bash", "read_only": False}]
    aside("Why?", context)
    given = context.run_agent.call_args.kwargs
    assert (given["fork"], given["tools"]) == (True, ["read"])
