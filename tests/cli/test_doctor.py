"""`pi-agent doctor`."""

import re

import pytest

from pi_agent.sandbox.backends import find_backend
from tests.support import KEY


def verdicts(result):
    return {topic: verdict for verdict, topic in re.findall(r"(?m)^(ok|warn|FAIL) +(\w+)", result.stdout)}


def test_a_sound_set_up_passes_without_the_network(pi, server):
    result = pi("doctor")
    expected = dict.fromkeys(["git", "settings", "key", "skills"], "ok") | {
        "sandbox": "ok" if find_backend() else "warn"
    }
    assert result.returncode == 0 and expected.items() <= verdicts(result).items()
    assert KEY not in result.stdout and not server.requests


@pytest.mark.parametrize(
    ("env", "topic", "verdict", "remedy"),
    [
        ({"ANTHROPIC_API_KEY": None}, "key", "FAIL", "ANTHROPIC_API_KEY"),
        ({"PI_AGENT_MODEL": "antropic/x"}, "model", "FAIL", "Did you mean 'anthropic'?"),
        ({"PI_AGENT_EFFORT": "lots"}, "settings", "FAIL", "PI_AGENT_EFFORT"),
        ({"PI_AGENT_PERMISSIONS": "full"}, "sandbox", "warn", "workspace"),
        ({"PATH": "/nowhere"}, "git", "warn", "Install git"),
    ],
)
def test_a_fault_comes_with_its_remedy(pi, env, topic, verdict, remedy):
    result = pi("doctor", env=env)
    assert verdicts(result)[topic] == verdict and remedy in result.stdout
    assert result.returncode == ("FAIL" in verdicts(result).values())


def test_a_skill_is_run_only_once_it_is_trusted(pi, project):
    (project / "skills").mkdir()
    (project / "skills/bad.py").write_text("import pi_agent\n1 / 0\n")
    untrusted, trusted = pi("doctor"), pi("doctor", "--trust", env={"PI_AGENT_PERMISSIONS": "full"})
    assert verdicts(untrusted)["skills"] == "warn" and "pi-agent trust" in untrusted.stdout
    assert trusted.returncode == 1 and "ZeroDivisionError" in trusted.stdout
