"""Listing, naming, resuming and deleting sessions."""

import json
import os
from contextlib import closing

import pytest
from acp import RequestError

from pi_agent.core.messages import Text, User
from pi_agent.sandbox.backends import find_backend
from pi_agent.session.checkpoints.store import stores_of
from pi_agent.session.locate import project_folder
from pi_agent.session.session import Session
from tests.support import call
from tests.support.skills import WORD_COUNT, put, skill

pytestmark = [pytest.mark.anyio, pytest.mark.skipif(not find_backend(), reason="This system has no sandbox.")]


def store(paths, prompt):
    with closing(Session.create(project_folder(paths), paths.project)) as session:
        session.append(User([Text(prompt)]))
    return session


async def titles(editor, **filters):
    return {item.session_id: item.title for item in (await editor.agent.list_sessions(**filters)).sessions}


async def test_sessions_are_titled_listed_and_resumed(launch, server, project, scratch, pi):
    (other := scratch / "other").mkdir()
    server.default = "Done."
    async with launch() as editor:
        first = await editor.new(project)
        await editor.say(first, "Mend the\nparser")
        assert [update.title for update in editor.of("session_info_update")] == ["Mend the parser"]
        await editor.say(first, "/name Parser")
        assert [update.title for update in editor.of("session_info_update")] == ["Parser"]
        second = await editor.new(other)
        named = await editor.agent.set_session_title(session_id=second, title="  Early\n\x1b ")
        assert named.title.startswith("Early") and named.title.isprintable()
        await editor.say(second, "Go")
        assert list((await titles(editor)).items()) == [(second, named.title), (first, "Parser")]

    async with launch() as editor:
        await editor.agent.set_session_title(session_id=first, title="Lexer")
        assert await titles(editor, cwd=str(project)) == {first: "Lexer"}
        assert await titles(editor, cwd=str(scratch / "gone")) == {}
        resumed = await editor.agent.resume_session(session_id=first, cwd=str(project))
        await editor.until(lambda: editor.of("session_info_update"))
        assert resumed.config_options and not editor.text("user_message_chunk")
        await editor.say(first, "More")
        assert "Mend the" in server.user_text()
        for session, title, code in [(first, " ", -32602), (first[:6], "A prefix", -32002)]:
            with pytest.raises(RequestError) as refusal:
                await editor.agent.set_session_title(session_id=session, title=title)
            assert refusal.value.code == code
    assert [row["name"] for row in json.loads(pi("sessions", "list", "--json").stdout)] == ["Lexer"]


async def test_a_deletion_between_two_pages_skips_nothing(launch, paths):
    sessions = [store(paths, f"Prompt {number}") for number in range(105)]
    for session in sessions:
        os.utime(session.path, (1000, 1000))
    async with launch() as editor:
        first = await editor.agent.list_sessions()
        await editor.agent.delete_session(session_id=first.sessions[-1].session_id)
        rest = await editor.agent.list_sessions(cursor=first.next_cursor)
        for filters in ({"cursor": "nonsense"}, {"cwd": "relative"}):
            with pytest.raises(RequestError) as refusal:
                await editor.agent.list_sessions(**filters)
            assert refusal.value.code == -32602
    assert (len(first.sessions), rest.next_cursor) == (100, None)
    assert sorted(item.session_id for item in first.sessions + rest.sessions) == sorted(item.id for item in sessions)
    assert (rest.sessions[0].cwd, rest.sessions[0].updated_at) == (str(paths.project), "1970-01-01T00:16:40+00:00")


async def test_deleting_takes_one_session_with_its_checkpoints_and_nothing_else(launch, server, project, paths):
    server.script(call("write", path="a", content="1"), "Done.", call("write", path="b", content="2"), "Done.")
    busy = store(paths, "Open elsewhere")
    async with launch() as editor:
        doomed = await editor.new(project)
        kept = await editor.new(project)
        for session in (doomed, kept):
            await editor.say(session, "Write")
        await editor.agent.set_session_title(session_id=kept, title="Kept")
        await editor.agent.close_session(session_id=kept)
        assert stores_of(paths, doomed)
        for not_an_id in (kept[:8], "Kept", str(project_folder(paths) / f"{kept}.jsonl"), "", "*"):
            await editor.agent.delete_session(session_id=not_an_id)
        with closing(Session.open(busy.path)), pytest.raises(RequestError, match="open in another process"):
            await editor.agent.delete_session(session_id=busy.id)
        for _ in range(2):
            await editor.agent.delete_session(session_id=doomed)
        assert (await titles(editor)).keys() == {kept, busy.id}
        with pytest.raises(RequestError, match="is not open"):
            await editor.say(doomed, "Go")
    assert stores_of(paths, kept) and not stores_of(paths, doomed)
    assert sorted(file.name for file in project.iterdir()) == ["a", "b"]


async def test_a_session_that_a_skill_has_left_is_named_and_deleted_alone(launch, server, project, paths):
    put(paths.home, {"skills/p.py": skill("context.new_session('Carry on.')", parameters="context: Context")})
    server.script(call("probe"), "Handing over.", "Carried on.")
    async with launch() as editor:
        first = await editor.new(project)
        await editor.say(first, "Go")
        await editor.until(lambda: "Carried on." in editor.text())
        await editor.agent.set_session_title(session_id=first, title="Both")
        assert list((await titles(editor)).values()) == ["Both", "Both"]
        await editor.agent.delete_session(session_id=first)
        [left] = await titles(editor)
    assert left != first


async def test_choices_and_a_title_outlast_a_question_of_trust(launch, server, project):
    put(project, {"skills/words.py": WORD_COUNT})
    server.script("Done.")
    async with launch() as editor:
        session = await editor.new(project)
        await editor.agent.set_session_title(session_id=session, title="Early")
        for option, value in {"model": "anthropic/claude-sonnet-4-6", "effort": "low", "mode": "ask"}.items():
            await editor.agent.set_config_option(session_id=session, config_id=option, value=value)
        editor.answers = ["reject_always"]
        await editor.say(session, "Go")
        assert await titles(editor) == {session: "Early"}
    assert (server.requests[0]["model"], server.requests[0]["output_config"]["effort"]) == ("claude-sonnet-4-6", "low")
