"""The architecture page must be true."""

import re
import sys
from importlib import import_module
from operator import attrgetter

import pytest

from pi_agent import Agent
from tests.docs.pages import ROOT, matching, runs
from tests.support import call
from tests.support.skills import put
from tests.support.skips import linux_only

PAGE = (ROOT / "docs/architecture.md").read_text()
STEPS = re.findall(r"^\| \d+ \| `([\w.]+)` \| `([\w/]+)\.py` \| (.*) \|$", PAGE, re.MULTILINE)


def code_of(function, file):
    return attrgetter(function)(import_module(f"pi_agent.{file.replace('/', '.')}")).__code__


@pytest.mark.anyio
async def test_a_tool_call_passes_through_the_functions_of_the_table_in_its_order(paths, server):
    put(
        paths.home, {"skills/words.py": matching(r"python: from pi_agent import tool\n\n@tool\ndef word_count")[0].text}
    )
    server.script(call("word_count", text="one two"), "Two.")
    steps = {code_of(function, file): does for function, file, does in STEPS}
    in_the_agent = [code for code, does in steps.items() if not does.startswith("In the worker")]
    waiting = list(in_the_agent)

    def follow(frame, event, _):
        if event == "call" and waiting and frame.f_code is waiting[0]:
            waiting.pop(0)

    async with Agent.open(cwd=paths.project) as agent:
        sys.setprofile(follow)
        try:
            done = await agent.prompt("Count")
        finally:
            sys.setprofile(None)
    assert done.text == "Two."
    assert len(in_the_agent) > 10
    assert waiting == []


def test_every_file_that_it_names_exists():
    names = set(re.findall(r"`([\w/]+\.py)`", PAGE))
    assert [name for name in names if not [*ROOT.glob(name), *ROOT.glob(f"pi_agent/**/{name}")]] == []


ANCESTORS = """
from pi_agent import tool

@tool
def ancestors(count: int) -> str:
    found = ["self"]
    for _ in range(count):
        found.append(open(f"/proc/{found[-1]}/stat").read().rpartition(")")[2].split()[1])
    return " ".join(found[1:])
"""


@linux_only("it reads /proc.")
@pytest.mark.anyio
@runs(picture=r"text: pi-agent +the interface")
async def test_the_processes_are_nested_as_in_the_picture(paths, picture):
    def depth(name):
        return len(re.search(rf"^(.*── ){name}", picture.text, re.MULTILINE)[1]) // 4

    put(paths.home, {"skills/family.py": ANCESTORS})
    async with Agent.open(cwd=paths.project) as agent:
        above_worker = await agent.call_tool("ancestors", count=depth("worker") - depth("keeper"))
        _warm_parent, spawner, keeper = above_worker.content[0].text.split()
        shell = await agent.call_tool("bash", command=f"echo $PPID; grep -ac supervisor /proc/{keeper}/cmdline")
    assert depth("bash") == depth("spawner") + 1
    assert shell.content[0].text.split() == [spawner, "1"]
