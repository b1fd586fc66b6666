import threading

import pytest
from skill import subagent, tools_for_role

from pi_agent import AgentError, Context


def test_tasks_run_at_once_and_one_failure_spares_the_rest(tmp_path):
    together = threading.Barrier(3, timeout=30)

    def scripted_agent(method, request):
        together.wait()
        if request["task"] == "b":
            raise AgentError("No.")
        return f"{request['task']} with {request['tools']}"

    report = subagent(["a", "b", "c"], Context(tmp_path, request=scripted_agent), ["read"])
    assert report == "## Task 1\na with ['read']\n\n## Task 2 failed\nNo.\n\n## Task 3\nc with ['read']"


def test_it_is_an_error_when_every_task_fails(tmp_path):
    with pytest.raises(AgentError, match="needs a running agent"):
        subagent(["a"], Context(tmp_path))


def test_a_role_narrows_the_tools_and_adds_none():
    assert tools_for_role(["Read", "Glob", "Bash", "TaskList"], ["read", "write", "find"]) == ["read", "find"]
