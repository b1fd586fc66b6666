"""The slash commands that need no screen, and so work in every interface."""

from collections import Counter

from pi_agent.api.decorators import command
from pi_agent.api.tools import Call
from pi_agent.core.errors import AgentError
from pi_agent.core.text import one_line
from pi_agent.engine import replies
from pi_agent.engine.scope import Scope
from pi_agent.engine.skill_life import load_skills
from pi_agent.session.entries import Label, Name


class CommonCommands:
    """A plugin. Each command's docstring is its help."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._live = scope.live

    @command
    async def compact(self, focus: str) -> str | None:
        """Replace older turns with a summary. Any text says what it should keep."""
        compacted = await self._live.queue.run(lambda: replies.compact(self._scope, focus))
        return None if compacted else "There is nothing to compact yet."

    @command
    async def model(self, name: str) -> str:
        """Show the model, or switch to [PROVIDER/]ID."""
        if name:
            self._scope.conversation.model = self._live.host.models.resolve(name)
        return describe_model(self._scope)

    @command
    async def name(self, name: str) -> str:
        """Name this session."""
        session = self._live.session
        if name:
            session.append(Name(one_line(name, 200)))
        return f"This session is named {session.name}." if session.name else "Give a name: /name NAME"

    @command
    async def label(self, label: str) -> str:
        """Label this point, for /tree. With no text, remove its label."""
        label = one_line(label, 200)
        if self._scope.conversation.running and not self._live.queue.is_my_turn:  # it must not wait for the run's end
            return self._label(label)
        return await self._live.queue.run(lambda: self._label_with_files(label))

    @command
    async def jobs(self, text: str) -> str:
        """List the background jobs. /jobs ID shows one's output, and /jobs stop ID ends it."""
        return await self._live.jobs.run_command(text)

    @command
    async def reload(self) -> str:
        """Load the skills again, and retry those that failed."""
        await load_skills(self._scope, retry=True)
        statuses = Counter(skill.status for skill in self._live.checkout.skills.all)
        return f"Skills: {', '.join(f'{count} {status}' for status, count in statuses.items()) or 'none'}."

    @command
    async def mcp(self, text: str, call: Call) -> str:
        """List the MCP servers. Also /mcp add NAME URL|COMMAND, and /mcp login, logout, restart or remove NAME."""
        from pi_agent.extensions.mcp.asking import Caller
        from pi_agent.extensions.mcp.manager import Manager

        live = self._live
        ask = Caller(call).ask if live.consent.ask and not live.is_unattended else None
        return await Manager(live.checkout.servers, live.checkout.project.trust).run_command(text, ask)

    @command
    async def trust(self) -> str:
        """Review this project's code and settings, and use what you approve."""
        from pi_agent.engine.trusting import review_project

        return await self._live.queue.run(lambda: review_project(self._scope))

    async def _label_with_files(self, label: str) -> str:
        from pi_agent.session.checkpoints.points import remember_files

        report = self._label(label)
        if label:
            await remember_files(self._live.session, self._live.checkpoints)
        return report

    def _label(self, label: str) -> str:
        session = self._live.session
        if not session.head:
            raise AgentError("There is nothing to label yet.")
        if not label and session.head not in session.labels:
            raise AgentError("Give a label: /label TEXT")
        session.append(Label(session.head, label))
        if not label:
            return "Removed the label."
        return f"Labelled this point. Come back with /tree {label}"


def describe_model(scope: Scope) -> str:
    """Name the model, and say what may be wrong with it."""
    model = scope.conversation.model
    needs = scope.live.host.models.sources[model.provider].needs
    return " ".join(filter(None, [f"The model is {model.name}.", scope.live.host.models.doubt_about(model), needs]))
