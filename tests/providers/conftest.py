import asyncio
import socket
from dataclasses import dataclass

import pytest

from pi_agent import Agent, events
from tests.support.providers import Providers, model_of


@pytest.fixture
def providers(paths, monkeypatch):
    """A look-up of, or a connection to, anything but these servers is stopped before it happens, and fails the test."""
    strays = []

    def guarded(function, address_in):
        def call(*arguments, **options):
            host, port = address_in(*arguments)[:2]
            url = f"http://{host.decode() if isinstance(host, bytes) else host}:{port}"
            if all(server.url != url for server in providers.servers.values()):
                strays.append(url)
                raise ConnectionRefusedError(url)
            return function(*arguments, **options)

        return call

    monkeypatch.setattr(socket, "getaddrinfo", guarded(socket.getaddrinfo, lambda *arguments: arguments))
    monkeypatch.setattr(socket.socket, "connect", guarded(socket.socket.connect, lambda _, address: address))
    with Providers(paths.home / "config.toml", monkeypatch.setenv) as providers:
        yield providers
    assert not strays
    assert not [message for server in providers.servers.values() for message in server.rejected]


@dataclass
class Transcript:
    seen: list

    @property
    def done(self):
        return self.seen[-1]

    @property
    def replies(self):
        return [event.message for event in self.of(events.Reply)]

    def of(self, kind):
        return [event for event in self.seen if isinstance(event, kind)]


@pytest.fixture
def talk(providers, project, monkeypatch):
    """Gives prompts to the real agent. A function among them is called with the agent instead."""
    monkeypatch.setattr("pi_agent.engine.models.random.uniform", lambda *_: 0)  # no pause before a retry

    def talk(name, *prompts, attachments=(), **options):
        async def scenario():
            seen = []
            async with Agent.open(cwd=project, model=model_of(name), on_event=seen.append, **options) as agent:
                for prompt in prompts or ["go"]:
                    prompt(agent) if callable(prompt) else await agent.prompt(prompt, attachments)
                return Transcript([*seen])

        return asyncio.run(scenario())

    return talk
