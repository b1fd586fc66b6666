"""`pi-agent doctor --live`: a tiny conversation with the real model. None of the user's files or tools is in it."""

import io
import random
from collections.abc import AsyncIterator
from dataclasses import replace

import PIL.Image

from pi_agent.cli.findings import Finding
from pi_agent.core.errors import AgentError
from pi_agent.core.messages import Assistant, Content, Image, Text, Thinking, ToolResult, ToolSpec, Usage, User, text_of
from pi_agent.core.provider import Model, Provider, ProviderError
from pi_agent.engine.models import Models
from pi_agent.engine.replies import RECOVERIES, call_as_text, remedy_for
from pi_agent.session.entries import Instructions, Recovery, Tools
from pi_agent.session.history import History

_EXPECTED = Usage(input=3_000, output=1_000)
_LONGEST_REPLY = 4_000
_NO_PARAMETERS = {"type": "object", "properties": {}}
_START = ToolSpec("start_check", "Start the check, and get the next step.", _NO_PARAMETERS)
_PICTURE = ToolSpec("get_picture", "Get the picture to describe.", _NO_PARAMETERS)
_COLOURS = ("red", "green", "blue", "yellow")


async def check_live(models: Models, model: Model) -> AsyncIterator[Finding]:
    """State the cost, then report each step as it ends. A request is not retried, so that a fault shows at once."""
    price = f"about ${model.price.of(_EXPECTED):.4f}" if model.price else "at a price that is not known"
    tokens = _EXPECTED.input + _EXPECTED.output
    yield Finding("ok", "live", f"Sending {model.name} three requests: about {tokens:,} tokens, {price}.")
    try:
        provider = await models.connect(model)
    except AgentError as error:
        yield Finding("FAIL", "connect", str(error))
        return
    check = _Check(provider, replace(model, max_output=min(model.max_output, _LONGEST_REPLY)))
    for topic, step in {"call": check.call, "new tool": check.new_tool, "image": check.image}.items():
        try:
            text = await step()
        except AgentError as error:
            yield Finding("FAIL", topic, str(error))
            break
        yield Finding("warn" if check.doubts else "ok", topic, "\n".join([text, *check.doubts]))
        check.doubts.clear()
    else:
        yield Finding("ok", "thinking", check.thinking())
    spent = check.usage
    cost = "The cost is unknown." if spent.cost is None else f"That cost ${spent.cost:.4f}."
    yield Finding("ok", "usage", f"{spent.prompt:,} tokens in and {spent.output:,} out. {cost}")


class _Check:
    """The conversation, with one method for each step.

    A step returns what it found, or raises AgentError. It adds to `doubts` whatever worked only in part.
    """

    def __init__(self, provider: Provider, model: Model) -> None:
        self.usage = Usage()
        self.doubts: list[str] = []
        self._provider = provider
        self._model = model
        self._replies: list[Assistant] = []
        self._recovered: set[str] = set()
        self._history = History([Instructions({"check": "This is a connection check. Follow each step, briefly."})])

    async def call(self) -> str:
        self._history.add(Tools([_START]))
        self._history.add(User([Text(f"Call {_START.name}.")]))
        await self._expect_call(_START)
        return "The model called a tool."

    async def new_tool(self) -> str:
        self._answer(Text(f"You now have a new tool. Call {_PICTURE.name}."))
        self._history.add(Tools([_PICTURE]))
        await self._expect_call(_PICTURE)
        if self._history.appends_tools(self._model):
            return "It called a tool that was appended in mid-run, so the start of the request stayed the same."
        return "It called a tool that was added in mid-run. Here that rewrites the list, which costs one cache miss."

    async def image(self) -> str:
        colour = random.choice(_COLOURS)
        picture = io.BytesIO()
        PIL.Image.new("RGB", (128, 128), colour).save(picture, "PNG")
        self._answer(Text("Name this picture's colour, in one English word."), Image.from_bytes(picture.getvalue()))
        said = text_of((await self._ask()).content).strip()
        if colour not in said.lower():
            self.doubts.append("It may be unable to see images.")
        return f"It was shown a {colour} picture, and said {said[:80]!r}."

    def thinking(self) -> str:
        """Say how the model's thinking fared when later steps sent it back."""
        if "thinking" in self._recovered:
            return "The server refused it, and the check went on without."
        blocks = [block for reply in self._replies[:-1] for block in reply.content]
        if any(isinstance(block, Thinking) for block in blocks):
            return "The model's thinking came through, and no later request was refused for it."
        return "The model showed none, so sending it back was not checked."

    def _answer(self, *content: Content) -> None:
        """Give each call of the last reply this result."""
        for call in self._replies[-1].calls:
            self._history.add(ToolResult(call.id, call.name, list(content)))

    async def _expect_call(self, tool: ToolSpec) -> None:
        reply = await self._ask()
        if any(call.name == tool.name and not call.problem for call in reply.calls):
            return
        instead = [call.name for call in reply.calls] or text_of(reply.content).strip()[:200] or reply.stop
        as_text = call_as_text(reply, [tool.name])
        raise AgentError(as_text or f"The model did not call {tool.name}, but gave {instead!r}.")

    async def _ask(self) -> Assistant:
        """Get the next reply. If the server refuses a part of the request, go on without that part, as a run would."""
        request = self._history.request(self._model)
        try:
            reply = await self._provider.complete(request, lambda event: None)
        except ProviderError as error:
            self.usage += error.usage
            remedy = remedy_for(error, request, len(self._history.image_sizes))
            if not remedy or remedy in self._recovered:
                raise
            self._recovered.add(remedy)
            self._history.add(Recovery(remedy))
            self.doubts += [str(error), RECOVERIES[remedy]]
            return await self._ask()
        reply.layout = request.layout
        self.usage += reply.usage
        self._replies.append(reply)
        self._history.add(reply)
        return reply
