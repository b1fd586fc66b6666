"""What the tree shows of notes and sub-agents, also of those that were stored in an older form."""

import json
from contextlib import closing

import pytest

from pi_agent.core.messages import Assistant, Text, Usage, User
from pi_agent.session.checkpoints.recorder import Checkpoints
from pi_agent.session.entries import Checkpoint, Move, Note, Spend, Subagent
from pi_agent.session.locate import SUBAGENTS, project_folder
from pi_agent.session.notes import note_kind
from pi_agent.session.outline import outline
from pi_agent.session.session import Session

WITHOUT_A_KIND = {
    "take": "The user took files from another point of this session, x: a. Read them again before you rely on them.",
    "drift": "When this prompt was sent, these files were not as the conversation above left them: a (new).",
    "copy": "For this prompt you work in a copy of the project. Changes to files are kept, but commits are not.",
    "attempt": "Attempt 2 passed the check.",
    "files": "This entry holds the files from before a restore.",
    "other": "The user interrupted that reply.",
}


@pytest.mark.parametrize(("kind", "text"), WITHOUT_A_KIND.items())
def test_a_stored_kind_wins_and_an_older_note_is_known_by_its_text(kind, text):
    assert note_kind(Note(text)) == kind
    assert note_kind(Note(text, kind="other")) == "other"


@pytest.mark.parametrize("holder", [Note(WITHOUT_A_KIND["files"], True), Note("Some files", True, "files")])
def test_notes_for_the_model_and_holders_of_files_are_folded_away(paths, holder):
    session = Session.create(None, paths.project)
    session.append(User([Text("Long prompt")], typed="/short"))
    session.append(Note(WITHOUT_A_KIND["drift"]))
    answer = session.append(Assistant([Text("Done.")]))
    session.extend([Checkpoint(session.append(holder).id, "0" * 40), Move(answer.id)])
    checkpoints = Checkpoints(paths, print, enabled=False)
    assert [item.text for item in outline(session, checkpoints)] == ["/short", "Done."]
    assert outline(session, checkpoints, with_calls=True)[-1].text == holder.text


def test_an_older_session_leads_to_its_subagents_and_a_forged_one_nowhere(paths, pi, project):
    folder = project_folder(paths)
    with closing(Session.create(folder, project)) as parent:
        parent.append(User([Text("Delegate")]))
        with closing(Session.create(folder / SUBAGENTS, project, origin=parent.id)) as child:
            child.append(User([Text("Count the sheep")]))
            child.append(Assistant([Text("Seven.")]))
        with closing(Session.create(folder, project)) as other:
            other.append(User([Text("A private matter")]))
        parent.append(Spend(Usage(cost=0.5), child.id))
        parent.append(Subagent(f"../{other.id}", parent.head, task="Forged"))
    assert f"↳ {child.id} Count the sheep  ($0.50)" in pi("sessions", "tree", parent.id).stdout
    assert json.loads(pi("sessions", "tree", parent.id, "--json").stdout)[0]["subagents"][0] == child.id
    pi("sessions", "export", parent.id, "-o", "all.md")
    exported = (project / "all.md").read_text()
    assert "Seven." in exported and "Forged (its transcript is not stored)" in exported and "private" not in exported
