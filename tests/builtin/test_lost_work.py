"""The file tools never lose what someone else wrote, or what `read` does not show."""

import asyncio
import re
import subprocess
import sys

import pytest

from pi_agent import Agent, Context, ScriptedModel
from pi_agent import call as scripted_call
from tests.support import call
from tests.support.toolbox import toolbox_fixture  # noqa: F401


@pytest.fixture
def box(toolbox):
    return toolbox()


@pytest.fixture
def notes(project):
    (project / "notes.txt").write_text("one\ntwo\nthree\n")
    return project / "notes.txt"


def write(box, content="ONE\ntwo\nthree\n"):
    return box("write", path="notes.txt", content=content)


def save_a_line(file):
    file.write_text(file.read_text() + "the user's line\n")


@pytest.mark.parametrize(
    ("saved", "report"),
    [
        ("one\ntwo\nmine\nthree\n", "New or changed lines:\n  3: mine\n"),
        ("one\nthree\n", "No longer there: 1 line.\n  two\n"),
        ("three\ntwo\none\n", "The order of its lines"),
        ("", "No longer there: 3 lines."),
    ],
)
def test_a_write_over_an_unseen_change_is_refused_until_the_file_is_read(box, notes, saved, report):
    box("read", path="notes.txt")
    notes.write_text(saved)
    for result in (write(box), write(box)):
        assert result.failed and report in result.text
    assert notes.read_text() == saved
    box("read", path="notes.txt")
    assert write(box).text == "Wrote 14 bytes to notes.txt."


def test_a_change_after_the_models_own_write_is_kept_under_any_name(box, project, notes):
    write(box)
    save_a_line(notes)
    (project / "link").symlink_to(notes)
    assert "the user's line" in box("write", path="link", content="x").text


@pytest.mark.parametrize("command", [None, "sed -i.old s/two/second/ notes.txt"])
def test_changing_another_line_does_not_count_as_seeing_the_users(box, notes, command):
    box("read", path="notes.txt")
    save_a_line(notes)
    assert not (box.bash(command) if command else box.edit(notes, "two", "second")).failed
    result = write(box)
    assert result.failed and "lines:\n  4: the user's line\nUse edit" in result.text


def test_the_models_own_changes_do_not_stop_it(box, project, notes):
    (project / "format").write_text("sed -i.old 's/^/  /' *.txt")
    box("read", path="notes.txt")
    box.edit(notes, "two", "2")
    assert not box.bash("echo four >> notes.txt").failed
    assert not box.bash("sh format").failed
    assert notes.read_text() == "  one\n  2\n  three\n  four\n"
    assert write(box).text == "Wrote 14 bytes to notes.txt."
    notes.write_text("one\ntwo\nthree\n")  # as an undo leaves it
    assert not write(box).failed


def test_a_save_during_a_command_is_not_taken_for_the_commands(box, project, notes):
    async def user():
        while not (project / "begun").exists():
            await asyncio.sleep(0.01)
        save_a_line(notes)
        (project / "saved").touch()

    async def both():
        command = "cat notes.txt; touch begun; until [ -e saved ]; do sleep 0.01; done"
        await asyncio.gather(box.call("bash", command=command), user())

    box("read", path="notes.txt")
    box.run(both())
    assert write(box).failed


def test_a_changed_file_must_be_read_to_its_end(box, notes):
    box("read", path="notes.txt", limit=1)
    save_a_line(notes)
    box("read", path="notes.txt", limit=2)
    box("read", path="notes.txt", offset=4)
    assert write(box).failed
    box("read", path="notes.txt", offset=3)
    assert not write(box).failed


def test_the_result_says_what_was_replaced_unread(box, notes):
    assert write(box).text.endswith("existing file of 3 lines (14 bytes), which you had not read. Not kept: 1 line.")
    box.session = "another"
    box("read", path="notes.txt", limit=1)
    assert "which you had read only in part. Not kept: 2 lines." in write(box, "ONE\n").text
    notes.write_bytes(b"\0\xff")
    box.session = "a third"
    assert "existing binary file of 2 bytes" in write(box, "é").text


def test_a_sub_agent_sees_for_itself(project, notes):
    def delegate(context: Context) -> str:
        """Hand the work on."""
        return context.run_agent("Add a line.")

    async def main():
        read = scripted_call("read", path="notes.txt")
        theirs = scripted_call("write", path="notes.txt", content="one\ntwo\nthree\nfour\n")
        ours = scripted_call("write", path="notes.txt", content="ONE\n")
        model = ScriptedModel(read, scripted_call("delegate"), read, theirs, "Added.", ours, lambda result: result)
        async with Agent.open(cwd=project, model=model, tools=[delegate], store=False) as agent:
            return (await agent.prompt("Go")).text

    assert "4: four" in asyncio.run(main())
    assert notes.read_text().endswith("four\n")


def test_a_mention_counts_as_a_read_after_a_restart_and_a_fork(pi, server, notes):
    attempt = call("write", path="notes.txt", content="ONE\n")
    server.script("Seen.", attempt, "Refused.")
    assert pi("-p", "Look at @notes.txt").returncode == 0
    save_a_line(notes)
    assert pi("-c", "--fork", "-p", "Rewrite it").returncode == 0
    [result] = server.results()
    assert result.is_error and "4: the user's line" in result.text
    assert notes.read_text().endswith("the user's line\n")


@pytest.mark.parametrize(
    ("before", "content", "after"),
    [
        (b"a\r\nb\r\n", "a\nx\nb\n", b"a\r\nx\r\nb\r\n"),
        (b"\xef\xbb\xbfa\r\nb", "A\nb", b"\xef\xbb\xbfA\r\nb"),
        (b"\xef\xbb\xbfa\n", "\ufeffb\n", b"\xef\xbb\xbfb\n"),
        (b"a\r\nb\nc\n", "x\na\nb\n", b"x\na\r\nb\n"),
        (b"a\r\n", "a\r\nb\n", b"a\r\nb\n"),
        (b"\0a\r\n", "a\n", b"a\n"),
    ],
)
def test_write_keeps_line_ends_and_the_bom(box, notes, before, content, after):
    notes.write_bytes(before)
    assert not write(box, content).failed
    assert notes.read_bytes() == after


def test_a_latin_1_file_never_gets_a_second_encoding(box, notes):
    notes.write_bytes(before := b"one\ncaf\xe9\n")
    shown = box("read", path="notes.txt").text
    for result in (box.edit(notes, "one", "thé"), write(box, shown), write(box, "thé\n")):
        assert result.failed and "not UTF-8 (line 2 has the byte 0xe9" in result.text
    assert notes.read_bytes() == before


def test_a_stray_byte_does_not_make_utf_8_another_encoding(box, notes):
    notes.write_bytes("één\n".encode() + b"\xff\n")
    assert not box.edit(notes, "n", "ñ").failed
    assert notes.read_bytes() == "ééñ\n".encode() + b"\xff\n"


def test_no_folder_is_made_through_a_link_that_came_during_the_question(toolbox, project, scratch):
    async def answer(question):
        (project / "a").symlink_to(scratch)
        return question.options[0]

    box = toolbox([], permissions="ask")
    box.consent.ask = answer
    assert "changed in the meantime" in box("write", path="a/b/c.txt", content="x").text
    assert not (scratch / "b").exists()


EDITOR = """
import asyncio, sys
from pi_agent import Agent, ScriptedModel

async def main():
    async with Agent.open(model=ScriptedModel(), store=False) as agent:
        print(flush=True)
        input()
        for number in range(40):
            line = f"<{sys.argv[1]}-{number}>"
            result = await agent.call_tool("edit", path="notes.txt", edits=[{"old_text": line, "new_text": line + "!"}])
            print(f"refused {result.content[0].text}" if result.is_error else f"{line}!")

asyncio.run(main())
"""


def test_every_edit_of_six_agents_is_kept_or_refused(pi, notes):
    notes.write_text("".join(f"<{agent}-{number}>\n" for agent in range(6) for number in range(40)))
    pi.executable = sys.executable
    agents = [pi.start("-c", EDITOR, agent, stdin=subprocess.PIPE) for agent in range(6)]
    for agent in agents:
        agent.stdout.readline()
    for agent in agents:
        print(file=agent.stdin, flush=True)
    reports = [line for agent in agents for line in agent.communicate(timeout=120)[0].splitlines()]
    made = {line for line in reports if not re.match("refused .* changed in the meantime", line)}
    assert len(reports) == 240 and len(made) >= 40
    assert made == {line for line in notes.read_text().splitlines() if line.endswith("!")}
