from unittest.mock import Mock

from skill import before_finish, goal

from pi_agent import AgentError


def test_a_failure_goes_back_to_the_model_and_a_pass_ends_the_goal():
    context = Mock(state={})
    context.call_tool.side_effect = [AgentError("1 failed"), "2 passed"]
    assert "pytest" in goal("pytest", context).text
    assert "1 failed" in before_finish(context)
    assert before_finish(context) is None
    assert goal("", context) == "There is no goal."
