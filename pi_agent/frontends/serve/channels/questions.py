"""Puts the agent's questions to chats. They live only in memory, so none outlasts a restart."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pi_agent.core.events import Question
from pi_agent.core.text import fenced, one_line
from pi_agent.frontends.serve.channels.address import Address
from pi_agent.frontends.serve.channels.pairing import new_code

ANSWER_SECONDS = 600.0


@dataclass
class _OpenQuestion:
    """A question that these chats may still answer, with one of `options` if there are any."""

    question: Question
    options: list[str]
    chats: Sequence[Address]
    answer: asyncio.Future[str]


def needs_owner(question: Question) -> bool:
    """Whether only an owner may answer. Any choice may allow something, so others may only give a skill free text."""
    return question.kind != "skill" or bool(question.options)


class Questions:
    """The open questions. An answer names its question by a code, so it cannot count for another one."""

    def __init__(self, say: Callable[[Address, str, dict[str, str]], None]) -> None:
        self._say = say
        self._open: dict[str, _OpenQuestion] = {}

    async def ask(self, question: Question, chats: Sequence[Address]) -> str | None:
        """The first answer from any of these chats, or None if none comes in time."""
        if not chats:
            return None
        code = new_code(6)
        asked = _OpenQuestion(question, _options(question), chats, asyncio.get_running_loop().create_future())
        buttons = {option: f"/answer {code} {number}" for number, option in enumerate(asked.options, 1)}
        self._open[code] = asked
        try:
            for chat in chats:
                self._say(chat, _text(question, code, buttons), buttons)
            return await asyncio.wait_for(asked.answer, ANSWER_SECONDS)
        except TimeoutError:
            for chat in chats:
                self._say(chat, f"No answer came in time, which counts as a refusal: {one_line(question.title)}", {})
            return None
        finally:
            del self._open[code]

    def answer(self, chat: Address, text: str, *, is_owner: bool) -> str:
        """Take the text after `/answer`, and return what to reply."""
        words = text.split(maxsplit=1)
        if len(words) < 2:
            return "Write /answer, the question's code, and your answer."
        code, given = words
        asked = self._open.get(code.upper())
        if not asked or asked.answer.done() or chat not in asked.chats:
            return "That question is no longer open, so this answer does nothing."
        if needs_owner(asked.question) and not is_owner:
            return "Only the owner can answer that."
        if asked.options:
            by_number = {str(number): option for number, option in enumerate(asked.options, 1)}
            if given not in by_number:
                return f"Answer with a number from 1 to {len(by_number)}."
            given = by_number[given]
        asked.answer.set_result(given)
        return f"Answered: {one_line(given)}"


def _options(question: Question) -> list[str]:
    """The options to offer in a chat. What can be allowed once cannot be allowed for good from there."""
    if "allow_once" not in question.effects.values():
        return question.options
    return [option for option in question.options if question.effects.get(option) != "allow_always"]


def _text(question: Question, code: str, buttons: dict[str, str]) -> str:
    paragraphs = [question.title]
    if question.detail:
        paragraphs.append(fenced(question.detail))
    if buttons:
        paragraphs.append("\n".join(f"{option}: {reply}" for option, reply in buttons.items()))
    else:
        paragraphs.append(f"Write /answer {code} and your answer.")
    return "\n\n".join(paragraphs)
