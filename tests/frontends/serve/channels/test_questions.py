import asyncio

import pytest

from pi_agent.core.events import Question
from pi_agent.frontends.serve.channels import questions
from pi_agent.frontends.serve.channels.address import Address

pytestmark = pytest.mark.anyio

CHAT = Address("telegram", "7")


async def test_a_timeout_is_a_refusal_and_a_late_answer_does_nothing(monkeypatch):
    monkeypatch.setattr(questions, "ANSWER_SECONDS", 0.01)
    said = []
    desk = questions.Questions(lambda chat, text, buttons: said.append((text, buttons)))
    assert await desk.ask(Question("Run it?", ["Yes", "No"], kind="permission"), [CHAT]) is None
    (_, buttons), (notice, _) = said
    assert notice == "No answer came in time, which counts as a refusal: Run it?"
    assert "no longer open" in desk.answer(CHAT, buttons["Yes"].removeprefix("/answer"), is_owner=True)


async def test_any_paired_sender_can_answer_a_skill_in_their_own_words():
    said = []
    desk = questions.Questions(lambda chat, text, buttons: said.append(text))
    asking = asyncio.create_task(desk.ask(Question("Which city?", kind="skill"), [CHAT]))
    await asyncio.sleep(0)
    code = said[0].split("/answer ")[1].split()[0]
    desk.answer(CHAT, f"{code} New York", is_owner=False)
    assert await asking == "New York"
