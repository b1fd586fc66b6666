"""Answers the editor's requests. Each session has an agent of its own."""

import asyncio
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import version
from typing import Any

import acp
from acp import RequestError, schema

from pi_agent.config.paths import Paths
from pi_agent.core.errors import AgentError, explain
from pi_agent.core.messages import Json
from pi_agent.engine.options import Options
from pi_agent.frontends.acp.session import EditorSession
from pi_agent.session.catalog import find_session
from pi_agent.session.session import Session, new_session_id

INVALID, FAILED, NOT_FOUND = -32602, -32603, -32002


async def serve(options: Options) -> None:
    server = AcpServer(options)
    try:
        await acp.run_agent(server)  # type: ignore[arg-type]  # the library refuses the methods that we lack
    finally:
        await asyncio.gather(*(session.close() for session in server.sessions.values()))


class AcpServer:
    def __init__(self, options: Options) -> None:
        self.sessions: dict[str, EditorSession] = {}
        self._options = options
        self._shows_notices = False

    def on_connect(self, editor: acp.Client) -> None:
        self._editor = editor
        os.dup2(2, 1)  # the library has its own copy of stdout by now, so a plugin's print() cannot break a message

    async def initialize(self, client_capabilities: Any = None, **_: Any) -> schema.InitializeResponse:
        can = client_capabilities and client_capabilities.session
        self._shows_notices = bool(can and can.notices)
        return schema.InitializeResponse(
            protocol_version=acp.PROTOCOL_VERSION,
            agent_info=schema.Implementation(name="pi-agent", version=version("pi-agent-cli")),
            agent_capabilities=schema.AgentCapabilities(
                load_session=True,
                prompt_capabilities=schema.PromptCapabilities(image=True, embedded_context=True),
                mcp_capabilities=schema.McpCapabilities(http=True),
                session_capabilities=schema.SessionCapabilities(close=schema.SessionCloseCapabilities()),
            ),
        )

    async def new_session(self, cwd: str, mcp_servers: list[Any], **_: Any) -> schema.NewSessionResponse:
        session_id = new_session_id()
        session = await self._open(session_id, _place(cwd, mcp_servers) | {"new_session_id": session_id})
        session.start_updates()
        return schema.NewSessionResponse(session_id=session_id, modes=session.modes())

    async def load_session(
        self, cwd: str, session_id: str, mcp_servers: list[Any], **_: Any
    ) -> schema.LoadSessionResponse:
        options = _place(cwd, mcp_servers)
        with _reported(NOT_FOUND):
            stored = _read_latest(Paths.find(cwd), session_id)
        await self.close_session(session_id)
        session = await self._open(session_id, options | {"session": stored.path})
        await session.replay(stored)
        session.start_updates()
        return schema.LoadSessionResponse(modes=session.modes())

    async def close_session(self, session_id: str, **_: Any) -> None:
        if session := self.sessions.pop(session_id, None):
            await session.close()

    async def prompt(self, session_id: str, prompt: list[Any], **_: Any) -> schema.PromptResponse:
        with _reported(FAILED):
            return schema.PromptResponse(stop_reason=await self._session(session_id).prompt(prompt))

    async def cancel(self, session_id: str, **_: Any) -> None:
        if session := self.sessions.get(session_id):
            session.cancel()

    async def set_session_mode(self, session_id: str, mode_id: str, **_: Any) -> None:
        with _reported(INVALID):
            await self._session(session_id).set_mode(mode_id)

    async def _open(self, session_id: str, options: Options) -> EditorSession:
        with _reported(FAILED):
            session = EditorSession(session_id, self._editor, self._options | options, self._shows_notices)
            self.sessions[session_id] = session
            try:
                await session.open_or_asking()
            except BaseException:
                await self.close_session(session_id)
                raise
        return session

    def _session(self, session_id: str) -> EditorSession:
        if session_id not in self.sessions:
            raise RequestError(NOT_FOUND, f"The session {session_id!r} is not open. Load it, or start a new one.")
        return self.sessions[session_id]


@contextmanager
def _reported(code: int) -> Iterator[None]:
    try:
        yield
    except (AgentError, OSError) as error:
        raise RequestError(code, explain(error)) from None


def _read_latest(paths: Paths, session_id: str) -> Session:
    """The editor knows only the id that it began with, though a skill may have moved on to a new session."""
    stored = Session.read(find_session(paths, session_id))
    if stored.successor:
        with suppress(AgentError):  # it got no prompt, or was deleted
            return _read_latest(paths, stored.successor)
    return stored


def _place(cwd: str, mcp_servers: list[Any]) -> Options:
    if not (os.path.isabs(cwd) and os.path.isdir(cwd)):
        raise RequestError(INVALID, f"cwd must be the absolute path of a folder, and {cwd!r} is not.")
    return {"cwd": cwd, "mcp_servers": {server.name: _entry(server.model_dump()) for server in mcp_servers}}


def _entry(server: Json) -> Json:
    """In the form of `mcpServers`."""
    return server | {key: {pair["name"]: pair["value"] for pair in server.get(key, ())} for key in ("env", "headers")}
