"""`/try`: runs several attempts, and lets the user compare them, pick one, or take files from several."""

import re
import shlex
from dataclasses import dataclass, field

from pi_agent.api.decorators import command
from pi_agent.core.errors import AgentError
from pi_agent.frontends.terminal.commands.group import CommandGroup

_USAGE = 'Use it like this: /try -n 3 --check "pytest -q" --model A --model B PROMPT'
_OPTION = r"""(-n|--check|--model)(?:\s+|=)("(?:[^"\\]|\\.)*"|'[^']*'|[^\s"']+)"""
_LEADING = re.compile(rf"\A{_OPTION}(?:\s+|\Z)")
_TRAILING = re.compile(rf"\s{_OPTION}\Z")
_USUAL_COUNT = 3


@dataclass
class TryLine:
    """What follows `/try`, taken apart."""

    prompt: str
    count: int = 0
    check: str = ""
    models: list[str] = field(default_factory=list)


class TryCommand(CommandGroup):
    """Starts the attempts, and leaves the rest to their table."""

    @command(name="try")
    async def try_(self, text: str) -> None:
        """Run several attempts at once: /try [-n N] [--check COMMAND] [--model M]... PROMPT"""
        from pi_agent.frontends.terminal.commands.attempts_table import AttemptsTable

        agent = self._agent
        table = AttemptsTable(agent, self._view)
        try:
            agent.require_idle()
            line = parse(text)
            attachments = await agent.attachments_for(line.prompt)
            await agent.try_several(
                line.prompt,
                line.count,
                models=line.models,
                check=line.check,
                attachments=attachments,
                watch=table.watch,
                typed=f"/try {text}",
            )
        except AgentError:
            self._view.editor.put_back(f"/try {text}")
            raise
        finally:
            table.write_table()
        await table.finish()


def parse(text: str) -> TryLine:
    """Read the options, which stand before the prompt or after it. The prompt itself needs no quotes."""
    line = TryLine(text.strip())
    while found := _LEADING.search(line.prompt) or _TRAILING.search(line.prompt):
        line.prompt = (line.prompt[: found.start()] + line.prompt[found.end() :]).strip()
        name = found[1]
        value = found[2]
        if value.startswith(('"', "'")):
            value = shlex.split(value)[0]
        if name == "--check":
            line.check = value
        elif name == "--model":
            line.models.append(value)
        elif re.fullmatch("[1-9][0-9]{0,5}", value):
            line.count = int(value)
        else:
            raise AgentError(f"-n needs a number of attempts, not {value!r}. {_USAGE}")
    if not line.prompt or line.prompt.startswith("-"):
        raise AgentError(f"/try needs a prompt, and knows only these options. {_USAGE}")
    if not line.count:
        line.count = len(line.models) if len(line.models) > 1 else _USUAL_COUNT
    return line
