"""An editor built on ACP's own client, and a check of what it receives against the published schema."""

import asyncio
import json
from functools import cache
from pathlib import Path

from acp import schema
from jsonschema import Draft202012Validator

NODE_MODULES = Path(__file__).parents[2] / ".venv" / "npm" / "node_modules"
SCHEMA = NODE_MODULES / "@agentclientprotocol/sdk/schema/v1/schema.json"  # the stable part; .ci/run installs it


@cache
def definitions():
    return json.loads(SCHEMA.read_text())["$defs"]


def faults_in(message, method):
    """How a message from the agent breaks the schema. `method` is its own, or that of the request it answers."""
    if "error" in message:
        name = "Error"
        body = message["error"]
    else:
        is_answer = "result" in message
        names = [name for name, shape in definitions().items() if shape.get("x-method") == method]
        [name] = [name for name in names if name.endswith("Response") == is_answer]
        body = message["result" if is_answer else "params"]
    validator = Draft202012Validator({"$ref": f"#/$defs/{name}", "$defs": definitions()})
    return [f"{name}: {error.message}" for error in validator.iter_errors(body)]


def faults_in_exchange(messages):
    """`messages` are pairs of whether the agent sent it and the message, in order."""
    methods = {}
    faults = []
    for from_agent, message in messages:
        if from_agent:
            faults += faults_in(message, message.get("method") or methods.get(message["id"]))
        elif "method" in message and "id" in message:
            methods[message["id"]] = message["method"]
    return faults


class Editor:
    """Answers each question with the next of `answers`, an option or its kind. With none left, it never answers."""

    def __init__(self):
        self.updates, self.questions, self.answers = [], [], []
        self.known, self.strays = set(), []
        self.messages = []
        self.forms = []

    async def session_update(self, session_id, update, **_):
        self.updates.append(update)

    async def request_permission(self, tool_call, options, **_):
        self.questions.append(tool_call)
        if not self.answers:
            await asyncio.Future()
        kind = self.answers.pop(0)
        chosen = next(option.option_id for option in options if kind in (option.kind, option.name))
        return schema.RequestPermissionResponse(outcome=schema.AllowedOutcome(option_id=chosen, outcome="selected"))

    async def create_elicitation(self, message, mode, **_):
        """Fills in a form with the next of `answers`, or declines if that is None."""
        self.forms.append((message, mode))
        text = self.answers.pop(0)
        if text is None:
            return schema.DeclineElicitationResponse(action="decline")
        return schema.AcceptElicitationResponse(action="accept", content={"answer": text})

    def watch(self, event):
        """Notes any message about a session that the editor has not yet been told of."""
        self.messages.append((event.direction == "incoming", event.message))
        about = (event.message.get("params") or event.message.get("result") or {}).get("sessionId")
        if event.direction == "outgoing" or "result" in event.message:
            self.known.add(about)
        elif about and about not in self.known:
            self.strays.append(event.message)

    async def new(self, cwd, servers=()):
        return (await self.agent.new_session(cwd=str(cwd), mcp_servers=list(servers))).session_id

    async def say(self, session, *blocks):
        self.updates.clear()
        prompt = [schema.TextContentBlock(text=block) if isinstance(block, str) else block for block in blocks]
        return (await self.agent.prompt(session_id=session, prompt=prompt)).stop_reason

    async def until(self, condition):
        while not condition():
            await asyncio.sleep(0.01)

    def of(self, kind):
        return [update for update in self.updates if update.session_update == kind]

    def text(self, kind="agent_message_chunk"):
        return "".join(update.content.text for update in self.of(kind))

    def results(self):
        return [update for update in self.of("tool_call_update") if update.status in ("completed", "failed")]
