"""The model, the effort and the mode as session options, and plans."""

from pathlib import Path

import pytest
from acp import RequestError, schema

from pi_agent.core.events import Shown
from pi_agent.frontends.acp.updates import Translator
from pi_agent.sandbox.backends import find_backend
from tests.support import call

pytestmark = [pytest.mark.anyio, pytest.mark.skipif(not find_backend(), reason="This system has no sandbox.")]
SONNET = "anthropic/claude-sonnet-4-6"
HAIKU = "anthropic/claude-haiku-4-5"


def current(answer):
    return {option.id: option.current_value for option in answer.config_options}


def plans(updates):
    found = [update for update in updates if update.session_update == "plan"]
    return [[(entry.content, entry.status) for entry in plan.entries] for plan in found]


async def test_options_reach_the_model_and_come_back_with_the_session(launch, server, project):
    server.default = "Done."
    async with launch() as editor:
        opened = await editor.agent.new_session(cwd=str(project), mcp_servers=[])
        session = opened.session_id

        async def choose(option, value):
            return current(await editor.agent.set_config_option(session_id=session, config_id=option, value=value))

        assert [option.category for option in opened.config_options] == ["mode", "model", "thought_level"]
        offered = [choice.value for choice in opened.config_options[1].options]
        assert HAIKU in offered and not [name for name in offered if name.startswith("openai/")]
        assert await choose("model", HAIKU) == {"mode": "workspace", "model": HAIKU}
        assert (await choose("model", SONNET.removeprefix("anthropic/")))["model"] == SONNET
        assert (await choose("effort", "xhigh"))["effort"] == "high"  # the nearest that this model has
        await choose("effort", "low")
        await choose("mode", "ask")
        await editor.until(lambda: editor.of("current_mode_update"))
        for option, value in [("modle", "x"), ("model", "nowhere/x"), ("effort", "hgh"), ("mode", True)]:
            with pytest.raises(RequestError) as refusal:
                await choose(option, value)
            assert refusal.value.code == -32602
        await editor.say(session, "Go")
        assert server.requests[0]["model"] == "claude-sonnet-4-6"
        assert server.requests[0]["output_config"]["effort"] == "low"
        await editor.say(session, f"/model {HAIKU}")
        assert [current(update)["model"] for update in editor.of("config_option_update")] == [HAIKU]

        other = await editor.agent.new_session(cwd=str(project), mcp_servers=[])
        assert current(other) == current(opened)
        resumed = await editor.agent.resume_session(session_id=session, cwd=str(project))
        assert current(resumed) == {"mode": "ask", "model": SONNET, "effort": "low"}


async def test_plan_mode_and_the_todo_skill_send_plans(launch, server, project, pi):
    assert pi("skills", "add", "todo").returncode == 0
    present = call("present_plan", steps=["Read", "Write"])
    server.script(present, present, call("finish_step", number=1), call("finish_step", number=2), "Done.")
    server.script(call("todo", tasks=[{"text": "Test", "status": "doing"}]), "Begun.")
    forms = schema.ClientCapabilities(elicitation={"form": {}})
    async with launch(capabilities=forms) as editor:
        session = await editor.new(project)
        editor.answers = ["Edit", None, "Edit", "1. Read\n2. Mend"]
        await editor.say(session, "/plan Mend it")
        assert editor.forms[0][1].requested_schema.properties["answer"].default == "1. Read\n2. Write"
        assert plans(editor.updates) == [
            [("Read", "pending"), ("Mend", "pending")],
            [("Read", "completed"), ("Mend", "pending")],
            [],
        ]
        await editor.say(session, "Test it")
        assert plans(editor.updates) == [[("Test", "in_progress")]]
        editor.updates.clear()
        await editor.agent.load_session(cwd=str(project), session_id=session, mcp_servers=[])
        await editor.until(lambda: plans(editor.updates)[-1:] == [[("Test", "in_progress")]])


async def test_checklists_share_the_plan_and_other_panels_stay_out_of_it():
    translator = Translator(Path("/"), shows_notices=False)

    def show(skill, text):
        return list(translator.live(Shown(skill, text, "key")))

    show("a", "- [x] One\nand more")
    assert plans(show("b", "- [ ] Two")) == [[("One\nand more", "completed"), ("Two", "pending")]]
    plan, card = show("a", "No list")
    assert (plans([plan]), card.content[0].content.text) == ([[("Two", "pending")]], "No list")
    plan, card = show("a", "- [>] Three")
    assert (len(plan.entries), card.content) == (2, [])
