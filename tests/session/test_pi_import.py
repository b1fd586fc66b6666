"""Imports a session that Pi 1.11.0 wrote while it talked to a scripted model. fixtures/pi/record.py made it."""

import json
from pathlib import Path

import pytest

from pi_agent.session.locate import latest_session
from pi_agent.session.session import Session
from pi_agent.session.tree import tree_rows
from pi_agent.session.turns import UNKNOWN_OUTCOME

RECORDED = Path(__file__).parents[1] / "fixtures" / "pi" / "session.jsonl"


@pytest.fixture
def load(pi, paths, scratch):
    def load(text=None):
        (scratch / "pi.jsonl").write_text(text or RECORDED.read_text())
        done = pi("sessions", "import", scratch / "pi.jsonl")
        return done, (path := latest_session(paths)) and Session.read(path)

    return load


def test_branches_roots_labels_and_the_name_survive(load):
    done, session = load()
    rows = {row.text: row for row in tree_rows(session)}
    assert (done.stdout, done.stderr, session.name) == (session.id + "\n", "", "Colours (scripted)")
    assert [text for text, row in rows.items() if row.parent is None] == ["A second root.", "Write a file."]
    assert rows["Written."].label == "written" and rows["Try the red way."].parent == rows["Written."].id
    summary = session.entries[rows["Try the blue way.\u2028Please \ufffd"].parent]
    assert "Red was tried." in summary.text and summary.parent == rows["Written."].id
    assert any("+two" in getattr(entry, "diff", "") for entry in session.entries.values())


def test_it_continues_from_its_compaction_and_its_unanswered_call(load, pi, server):
    load()
    server.script("Carried on.")
    assert pi("-c", "-p", "Go on", "--model", "claude-sonnet-5-5").returncode == 0
    sent = json.dumps(server.requests[-1]["messages"])
    assert "then blue was tried" in sent and "Green." in sent and "Write a file." not in sent
    assert "thinking" not in sent and server.results()[0].text == UNKNOWN_OUTCOME
    assert "read" in server.tool_names() and server.system()


def test_every_other_branch_can_be_continued(load, pi, server):
    _, session = load()
    server.default = "Carried on."
    for row in tree_rows(session):
        if row.text in ("Red it is.", "Green.", "Hello again."):
            pi("sessions", "branch", session.id, row.id)
            assert pi("-c", "-p", "Go on").returncode == 0 and row.text in json.dumps(server.requests[-1])
    assert len(server.requests) == 3 and any("from the shell" in server.user_text(index) for index in range(3))


def test_a_torn_line_and_dangling_references_lose_nothing_else(load):
    lines = RECORDED.read_text().replace('"fromId":"', '"fromId":"gone').split("\n")
    done, session = load("\n".join(line[:40] if "Blue it is." in line else line for line in lines))
    assert done.returncode == 0 and "is not JSON" in done.stderr
    assert "Write a file." in str(session.path_to(session.head)) and "Blue it is." not in str(session.entries)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"version":3', '"version":4', "format 4"),
        ('"type":"session"', '"type":"other"', "is not a session file"),
        ('"text":"Written."', '"text":7', "line 10 is not an entry"),
        ('"role":"user"', '"role":"other"', "holds no prompt"),
    ],
)
def test_a_file_that_does_not_convert_stores_nothing(load, old, new, cause):
    done, session = load(RECORDED.read_text().replace(old, new))
    assert (done.returncode, session) == (1, None) and cause in done.stderr


@pytest.mark.parametrize("version", [1, 2])
def test_earlier_formats_are_imported_with_their_dates(load, version):
    records = [
        {"type": "message", "message": {"role": "user", "content": "First"}},
        {"type": "message", "message": {"role": "hookMessage", "content": "From a hook"}},
        {"type": "message", "message": {"role": "user", "content": "Second"}},
        {"type": "compaction", "summary": "So far", "firstKeptEntryIndex": 3},
    ]
    for day, record in enumerate(records, 1):
        record["timestamp"] = f"2025-01-0{day}T00:00:00Z"
        if version == 2:
            record |= {"id": f"e{day}", "parentId": f"e{day - 1}" if day > 1 else None, "firstKeptEntryId": "e3"}
    header = {"type": "session"} if version == 1 else {"type": "session", "version": 2}
    _, session = load("\n".join(map(json.dumps, [header, *records])))
    _, note, second, compaction = session.path_to(session.head)
    assert (note.text, compaction.kept) == ("From a hook", [second.id])
    new_year = 1_735_689_600
    assert (session.header.time, session.path.stat().st_mtime) == (new_year, new_year + 3 * 86_400)
