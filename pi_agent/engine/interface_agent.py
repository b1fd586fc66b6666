"""The one way from an interface, such as the terminal or an editor, into the engine."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar, Unpack

from pi_agent.api.tools import Command, CommandResult
from pi_agent.config.paths import Paths
from pi_agent.config.secrets import Secrets
from pi_agent.config.settings import Settings
from pi_agent.core.errors import AgentError
from pi_agent.core.events import Emit
from pi_agent.core.messages import Content
from pi_agent.core.provider import Model, ProviderSource
from pi_agent.engine import file_changes, prompts
from pi_agent.engine.agent import Agent
from pi_agent.engine.commands import describe_model
from pi_agent.engine.host import Host
from pi_agent.engine.inbox import Message
from pi_agent.engine.opening import open_session
from pi_agent.engine.options import Options
from pi_agent.engine.project import Project
from pi_agent.engine.skill_life import load_skills
from pi_agent.extensions.skills.skill import Skill
from pi_agent.session.checkpoints.recorder import Checkpoints
from pi_agent.session.history import History

if TYPE_CHECKING:
    from pi_agent.builtin.jobs import Jobs
    from pi_agent.engine.user_shell import Attach
    from pi_agent.session.diffs import Diff

T = TypeVar("T")


class InterfaceAgent(Agent):
    """An `Agent`, with what our own interfaces need beyond it. None of that is documented, so it may change."""

    # Opening

    @staticmethod
    async def find_model(**options: Unpack[Options]) -> tuple[Model, dict[str, ProviderSource]]:
        """The model that a new session would start with, and every provider. No skill or server is started."""
        project = await Project.open(options, lambda _: None)
        models = Host(project.paths, project.settings, lambda _: None).models
        return models.resolve(project.settings.model), models.sources

    @asynccontextmanager
    async def open_sibling(self, **options: Unpack[Options]) -> AsyncIterator[InterfaceAgent]:
        """Open another session that shares this one's folder, settings, sandbox, skills and checkpoints."""
        async with open_session(self._live.checkout, options) as scope:
            yield InterfaceAgent(scope)

    def listen(self, listener: Emit) -> None:
        """Hear this session's events and its folder's, beside `on_event`."""
        self._live.listeners.append(listener)

    # What there is to show

    @property
    def settings(self) -> Settings:
        return self._live.checkout.project.settings

    @property
    def paths(self) -> Paths:
        return self._live.paths

    @property
    def history(self) -> History:
        return self._conversation.history

    @property
    def checkpoints(self) -> Checkpoints:
        return self._live.checkpoints

    @property
    def commands(self) -> dict[str, Command]:
        return self._live.registry.commands

    @property
    def skills(self) -> list[Skill]:
        return self._live.checkout.skills.all

    @property
    def providers(self) -> dict[str, ProviderSource]:
        return self._live.host.models.sources

    @property
    def narrowed_by(self) -> list[str]:
        """The plugins that hold the permissions below what the user chose."""
        return self._live.narrowed_by

    @property
    def jobs(self) -> Jobs:
        return self._live.jobs

    def describe_model(self) -> str:
        return describe_model(self._scope)

    async def requested_diff(self, what: str) -> tuple[str, Diff, bool]:
        """For the text after `/diff`: a title, the diff, and whether only its counts are wanted."""
        return await file_changes.requested_diff(self._scope, what)

    # The queue

    @property
    def busy(self) -> bool:
        """Whether anything is running or queued."""
        return self._live.queue.busy or self._live.has_background

    @property
    def steering(self) -> list[str]:
        """The user's messages that will join the run's next request."""
        return self._conversation.inbox.steering_texts()

    @property
    def waiting(self) -> list[str]:
        """The user's texts that wait for their turn in the queue."""
        return self._live.queue.waiting_texts

    async def send(self, text: str, attachments: Sequence[Content], typed: str) -> None:
        """Steer the run, or else start one. `typed` is the slash command that wrote the text, if one did."""
        message = Message(text, attachments, typed=typed)
        if self.running:
            self._conversation.inbox.add(message)
        else:
            await self._prompt(message, None, None)

    async def run_command(self, line: str) -> CommandResult:
        """Run a slash command now, beside whatever is running. Other text comes back as a Prompt."""
        return await prompts.run_command(self._scope, line)

    async def shell(self, command: str, attach: Attach | None = None, *, share: bool = True) -> int:
        """Run the user's own command, and return its exit code."""
        from pi_agent.engine.user_shell import run_user_command

        return await run_user_command(self._scope, command, attach, share=share)

    def enqueue(self, work: Callable[[], Awaitable[T]], text: str = "") -> asyncio.Task[T]:
        """Put an interface's own work in the session's queue. `text` is what the user typed for it."""
        return self._live.queue.submit(work, text)

    def require_idle(self) -> None:
        """Raise AgentError if other work is running or queued."""
        if self._live.queue.busy and not self._live.queue.is_my_turn:
            raise AgentError("The agent is still working. Wait for it, or interrupt it first.")

    # Getting ready

    def connect(self) -> None:
        """Start to load the model's SDK. A failure is reported by the first prompt."""
        self._live.host.models.connect(self.model)

    async def load_skills(self) -> None:
        await load_skills(self._scope)

    async def wait_for_servers(self) -> None:
        await self._live.checkout.servers.settle()

    # Keys and secrets

    def key(self, variable: str) -> str | None:
        return self._live.host.keys.get(variable)

    @property
    def key_was_rejected(self) -> bool:
        """Whether the last run that failed did so because the provider rejected its key."""
        return self._conversation.key_was_rejected

    async def store_key(self, variable: str, key: str) -> bool:
        """Store a provider's key. Returns False if a key in the environment wins over it."""
        host = self._live.host
        host.keys.store(variable, key)
        await host.models.close()
        return host.keys.get(variable) == key

    async def reload_keys(self) -> None:
        """Take up the keys that another process has stored or removed."""
        host = self._live.host
        if host.keys.reload():
            await host.models.close()

    @property
    def secrets(self) -> Secrets:
        return self._live.checkout.secrets

    def clean(self, text: str) -> str:
        """Blank the secrets in a text from outside."""
        return self._live.checkout.clean(text)

    def readable(self, path: str) -> Path:
        """Resolve a path as the model typed it. Raises AgentError if tools may not read it."""
        self._live.checkout.secrets.watch([path])
        return self._live.policy.readable(path)
