"""A session of the first release goes on from exactly the request that it last sent, on every provider."""

import json
import os

import pytest

from tests.promises.conftest import ok
from tests.providers.conftest import providers  # noqa: F401
from tests.support import Call, call
from tests.support.prefixes import continues
from tests.support.providers import OFFERS, model_of
from tests.support.skills import put, write

# Its schema has a reference, a constant and an optional parameter, all of which are now written in another way.
SHAPES = '''
from typing import Literal
from pydantic import BaseModel
from pi_agent import tool

class Point(BaseModel):
    kind: Literal["point"]

@tool
def plot(point: Point, label: str | None = None) -> str:
    """Plot a point."""
    return "plotted"
'''


@pytest.mark.parametrize("name", OFFERS)
def test_an_old_session_resumes_with_its_prefix_unchanged(old, pi, providers, project, name):  # noqa: F811
    server = providers.serve(name)
    env = dict(os.environ)
    put(project, {"a.txt": "alpha"})
    plot = call("plot", point={"kind": "point"})
    server.script(Call("read", {"path": "a.txt"}, "functions.read:1"), write("skills/shapes.py", SHAPES), plot, "One.")
    ok(old("-p", "First", "--model", model_of(name), env=env))
    stored = server.requests[-1]
    assert "$ref" in json.dumps(stored) and "functions_read_1" in json.dumps(stored)

    server.script(plot, "Two.", "Three.")
    assert pi("-c", "-p", "Second", env=env).stderr == ""
    assert server.results()[0].text == "plotted"
    ok(pi("-c", "-p", "Third", env=env))
    assert len(server.requests) == 7
    assert all(map(continues, server.requests[3:], server.requests[4:]))


def test_a_compaction_brings_an_old_session_to_the_new_layout(old, pi, providers):  # noqa: F811
    server = providers.serve("openai")
    env = dict(os.environ)
    server.script("long " * 25_000, "Short.", "THE SUMMARY", "Done.")
    ok(old("-p", "First", "--model", model_of("openai"), env=env))
    for prompt in ("Second", "/compact", "Third"):
        ok(pi("-c", "-p", prompt, env=env))
    assert ["instructions" in body for body in server.requests] == [True, True, False, False]


def test_new_wording_of_a_built_in_tool_does_not_rewrite_an_old_list(old, pi, providers, paths):  # noqa: F811
    server = providers.serve("llamacpp")
    server.script("One.", "Two.")
    ok(old("-p", "First", "--model", model_of("llamacpp"), env=os.environ))
    [file] = paths.home.glob("sessions/*/*.jsonl")
    file.write_text(file.read_text().replace('"name":"read","description":"', '"name":"read","description":"Older. '))
    ok(pi("-c", "-p", "Second", env=os.environ))
    assert server.tools()["read"]["description"].startswith("Older. ")
