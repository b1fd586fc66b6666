"""Asks for the answer as JSON, and sends back one that does not fit.

The schema goes into the instructions, where a change is appended to the conversation. A tool or a provider's own
setting for it would change the start of a resumed session's requests, and each API takes only some schemas there.
"""

import re
from typing import Any

import msgspec

from pi_agent.api.context import Context
from pi_agent.api.decorators import hookimpl
from pi_agent.builtin.answers.schemas import Mismatch, Schema
from pi_agent.core.errors import AgentError
from pi_agent.core.text import TOO_DEEP, is_too_deep

MAX_RETRIES = 3

_INSTRUCTIONS = """# The form of your answer
A program reads your answer. Use tools as usual. When the work is done, reply with one JSON value and nothing else: \
no prose and no code fence. The value must fit this JSON Schema:
"""
_ASK_AGAIN = "Give the whole answer again, as one JSON value that fits the schema, with no other text."
_CODE_BLOCK = re.compile(r"^```(?:json)?[ \t]*\n(.*?)\n```[ \t]*$", re.MULTILINE | re.DOTALL | re.IGNORECASE)


class Answer(msgspec.Struct):
    """An answer that fits: as one line of JSON, and as data or a pydantic model."""

    text: str
    value: Any


class StructuredAnswers:
    """The plugin, which lasts for one run. Sub-agents answer their parent in words, as ever."""

    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self._retries = 0
        self._accepted: dict[str, Answer] = {}  # so that a model's validators run once

    @hookimpl
    def system_prompt(self, context: Context) -> str | None:
        return None if context.session().parent else _INSTRUCTIONS + self._schema.text

    @hookimpl
    async def before_finish(self, text: str, context: Context) -> str | None:
        try:
            self.read(text)
        except Mismatch as mismatch:
            if self._retries < MAX_RETRIES:
                self._retries += 1
                return f"Your answer does not fit the schema:\n{mismatch}\n{_ASK_AGAIN}"
            context.stop(f"The answer still did not fit the schema after {MAX_RETRIES} more tries:\n{mismatch}")
        except AgentError as error:  # the schema is at fault
            context.stop(str(error))
        return None

    def read(self, reply: str) -> Answer:
        """The answer in a reply's text. Raises Mismatch if there is none that fits."""
        if reply not in self._accepted:
            text = _as_one_line(reply)
            self._accepted[reply] = Answer(text, self._schema.parse(text))
        return self._accepted[reply]


def _as_one_line(reply: str) -> str:
    """The JSON that a reply consists of, or that its only code block holds. Models add a fence by habit."""
    blocks = _CODE_BLOCK.findall(reply)
    source = blocks[0] if len(blocks) == 1 else reply
    try:
        value = msgspec.json.decode(source)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        if not source.lstrip().startswith(("{", "[", '"')):  # the parser would call "no" a truncated null
            raise Mismatch("It is not one JSON value.") from None
        raise Mismatch(f"It is not one JSON value ({error}).") from None
    if is_too_deep(value):
        raise Mismatch(f"It is {TOO_DEEP}.")
    return msgspec.json.encode(value).decode()
