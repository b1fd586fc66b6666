"""`pi-agent doctor --live`, here against scripted servers."""

import base64
import io
import os
import re

import PIL.Image
import pytest

from tests.support import HttpError, call
from tests.support.providers import model_of

COLOURS = {(255, 0, 0): "Red", (0, 128, 0): "Green", (0, 0, 255): "Blue", (255, 255, 0): "Yellow"}


def verdicts(run):
    lines = re.findall(r"(?m)^(ok|warn|FAIL) +(live|call|new tool|image|thinking|usage) ", run.stdout)
    return {topic: verdict for verdict, topic in lines}


def looking_at(server):
    def look(_):
        [image] = server.results()[0].images
        return COLOURS[PIL.Image.open(io.BytesIO(base64.b64decode(image["data"]))).getpixel((0, 0))]

    return look


@pytest.mark.parametrize("name", ["anthropic", "bedrock", "openai", "gemini"])
def test_each_step_is_reported_after_the_cost(pi, providers, name):
    server = providers.serve(name)
    server.script(call("start_check"), call("get_picture"), looking_at(server))
    run = pi("doctor", "--live", "--model", model_of(name), env=os.environ)
    steps = ["live", "call", "new tool", "image", "thinking", "usage"]
    assert (run.returncode, list(verdicts(run).items())) == (0, [(step, "ok") for step in steps])
    assert re.search(r"live .* about \$0\.0", run.stdout)
    assert [server.tool_names(i) for i in range(2)] == [["start_check"], ["start_check", "get_picture"]]
    assert ("appended" in run.stdout) == (name != "gemini")


def test_what_works_only_in_part_is_a_warning(pi, server):
    server.inline_tools = False
    server.script(call("start_check"), call("get_picture"), "I see nothing.")
    run = pi("doctor", "--live")
    assert (run.returncode, verdicts(run)["new tool"], verdicts(run)["image"]) == (0, "warn", "warn")


@pytest.mark.parametrize(
    ("step", "words"), [(HttpError(529), "529"), ('<tool_call>{"name": "start_check"}', "chat template")]
)
def test_a_failed_step_ends_the_check_at_once(pi, server, step, words):
    server.script(step)
    run = pi("doctor", "--live")
    assert (run.returncode, verdicts(run)["call"], len(server.requests)) == (1, "FAIL", 1)
    assert words in run.stdout
