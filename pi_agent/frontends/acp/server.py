"""Answers the editor's requests. Each session has an agent of its own."""

import asyncio
import os
from contextlib import suppress
from importlib.metadata import version
from typing import Any

import acp
from acp import RequestError, schema

from pi_agent.config.paths import Paths
from pi_agent.core.messages import Json
from pi_agent.core.text import one_line, well_formed
from pi_agent.engine.interface_agent import InterfaceAgent
from pi_agent.engine.options import Options
from pi_agent.frontends.acp import auth, stored
from pi_agent.frontends.acp.choices import Choices
from pi_agent.frontends.acp.errors import FAILED, INVALID, NOT_FOUND, reported
from pi_agent.frontends.acp.session import EditorSession
from pi_agent.session.session import Session, new_session_id

_CAPABILITIES = schema.AgentCapabilities(
    load_session=True,
    prompt_capabilities=schema.PromptCapabilities(image=True, embedded_context=True),
    mcp_capabilities=schema.McpCapabilities(http=True),
    auth=schema.AgentAuthCapabilities(status=schema.AuthStatusCapabilities(), logout=schema.LogoutCapabilities()),
    session_capabilities=schema.SessionCapabilities(
        list=schema.SessionListCapabilities(),
        resume=schema.SessionResumeCapabilities(),
        title=schema.SessionTitleCapabilities(),
        close=schema.SessionCloseCapabilities(),
        delete=schema.SessionDeleteCapabilities(),
    ),
)


async def serve(options: Options) -> None:
    """Serve an editor on stdin and stdout until it leaves. The options apply to every session."""
    server = AcpServer(options)
    try:
        await acp.run_agent(server)  # type: ignore[arg-type]  # the library refuses the methods that we lack
    finally:
        await asyncio.gather(*(session.close() for session in server.sessions.values()))


class AcpServer:
    """Has one method for each request of the protocol, under the name by which the `acp` library calls it."""

    def __init__(self, options: Options) -> None:
        self.sessions: dict[str, EditorSession] = {}
        self._options = options
        self._capabilities = schema.ClientCapabilities()

    def on_connect(self, editor: acp.Client) -> None:
        self._editor = editor
        os.dup2(2, 1)  # the library has its own copy of stdout by now, so a plugin's print() cannot break a message

    async def initialize(self, client_capabilities: Any = None, **_: Any) -> schema.InitializeResponse:
        self._capabilities = client_capabilities or schema.ClientCapabilities()
        has_terminal = bool(self._capabilities.auth and self._capabilities.auth.terminal)
        return schema.InitializeResponse(
            protocol_version=acp.PROTOCOL_VERSION,
            agent_info=schema.Implementation(name="pi-agent", version=version("pi-agent-cli")),
            agent_capabilities=_CAPABILITIES,
            auth_methods=auth.methods(has_terminal=has_terminal),
        )

    # Signing in

    async def authenticate(self, method_id: str, **_: Any) -> None:
        with reported(FAILED):
            await auth.authenticate(self._options, method_id)

    async def auth_status(self, **_: Any) -> schema.AuthStatusResponse:
        with reported(FAILED):
            return await auth.status(self._options)

    async def logout(self, **_: Any) -> None:
        with reported(FAILED):
            await auth.log_out(self._options)

    # Opening and keeping sessions

    async def new_session(self, cwd: str, mcp_servers: list[Any], **_: Any) -> schema.NewSessionResponse:
        session_id = new_session_id()
        session = await self._open(session_id, _session_options(cwd, mcp_servers) | {"new_session_id": session_id})
        return schema.NewSessionResponse(session_id=session_id, **session.start_updates())

    async def load_session(
        self, cwd: str, session_id: str, mcp_servers: list[Any], **_: Any
    ) -> schema.LoadSessionResponse:
        session, history = await self._reopen(session_id, _session_options(cwd, mcp_servers))
        await session.replay(history)
        return schema.LoadSessionResponse(**session.start_updates())

    async def resume_session(
        self, cwd: str, session_id: str, mcp_servers: list[Any] | None = None, **_: Any
    ) -> schema.ResumeSessionResponse:
        session, _history = await self._reopen(session_id, _session_options(cwd, mcp_servers or []))
        return schema.ResumeSessionResponse(**session.start_updates())

    async def list_sessions(
        self, cwd: str | None = None, cursor: str | None = None, **_: Any
    ) -> schema.ListSessionsResponse:
        if cwd is not None and not os.path.isabs(cwd):
            raise RequestError(INVALID, f"cwd must be an absolute path, and {cwd!r} is not.")
        with reported(FAILED):
            return await asyncio.to_thread(stored.page, cwd, cursor)

    async def set_session_title(self, session_id: str, title: str, **_: Any) -> schema.SetSessionTitleResponse:
        """Name a session through the agent that has it open, or else in its file."""
        title = well_formed(one_line(title, stored.TITLE_LENGTH))
        if not title:
            raise RequestError(INVALID, "The title is empty.")
        open_sessions = self._open_sessions_of(session_id)
        with reported(FAILED):
            for session in open_sessions:
                session.set_title(title)
        if not open_sessions:
            await _rename(session_id, title)
        elif all(session.current_id != session_id for session in open_sessions):  # none of them writes to its file
            with suppress(RequestError):  # it has no file yet, or an agent that is still opening holds it
                await _rename(session_id, title)
        return schema.SetSessionTitleResponse(title=title)

    async def close_session(self, session_id: str, **_: Any) -> None:
        session = self.sessions.pop(session_id, None)
        if session:
            await session.close()

    async def delete_session(self, session_id: str, **_: Any) -> None:
        for session in self._open_sessions_of(session_id):
            await self.close_session(session.id)
        with reported(FAILED):
            await asyncio.to_thread(stored.delete, session_id)

    # Within a session

    async def prompt(self, session_id: str, prompt: list[Any], **_: Any) -> schema.PromptResponse:
        with reported(FAILED):
            return schema.PromptResponse(stop_reason=await self._session(session_id).prompt(prompt))

    async def cancel(self, session_id: str, **_: Any) -> None:
        if session_id in self.sessions:
            self.sessions[session_id].cancel()

    async def set_session_mode(self, session_id: str, mode_id: str, **_: Any) -> None:
        session = self._session(session_id)
        with reported(INVALID):
            await session.choices.choose("mode", mode_id)
        session.announce_changes()

    async def set_config_option(
        self, session_id: str, config_id: str, value: str | bool, **_: Any
    ) -> schema.SetSessionConfigOptionResponse:
        session = self._session(session_id)
        with reported(INVALID):
            await session.choices.choose(config_id, well_formed(str(value)))
        session.announce_changes()
        return schema.SetSessionConfigOptionResponse(config_options=session.choices.options())

    async def _open(self, session_id: str, own_options: Options) -> EditorSession:
        """Open an agent with the command line's options and the session's own."""
        options = self._options | own_options
        with reported(FAILED):
            model, providers = await InterfaceAgent.find_model(**options)
            choices = Choices(options, model, providers)
            session = EditorSession(session_id, self._editor, self._capabilities, options, choices)
            self.sessions[session_id] = session
            try:
                await session.wait_until_open_or_asking()
            except BaseException:
                await self.close_session(session_id)
                raise
        return session

    async def _reopen(self, session_id: str, own_options: Options) -> tuple[EditorSession, Session]:
        """Open a stored session, in place of any agent here that has it open. Returns its history too."""
        with reported(NOT_FOUND):
            history = stored.read_latest(Paths.find(own_options["cwd"]), session_id)
        for earlier in [*self._open_sessions_of(session_id), *self._open_sessions_of(history.id)]:
            await self.close_session(earlier.id)
        session = await self._open(session_id, own_options | {"session": history.path})
        await session.restore_mode(history)
        return session, history

    def _session(self, session_id: str) -> EditorSession:
        if session_id not in self.sessions:
            raise RequestError(NOT_FOUND, f"The session {session_id!r} is not open. Load it, or start a new one.")
        return self.sessions[session_id]

    def _open_sessions_of(self, session_id: str) -> list[EditorSession]:
        """The open sessions that began with this id, or that a skill has moved on to it."""
        return [session for session in self.sessions.values() if session_id in (session.id, session.current_id)]


async def _rename(session_id: str, title: str) -> None:
    with reported(FAILED):
        await asyncio.to_thread(stored.rename, session_id, title)


def _session_options(cwd: str, mcp_servers: list[Any]) -> Options:
    """The agent's options for the folder and the MCP servers that the editor names."""
    if not (os.path.isabs(cwd) and os.path.isdir(cwd)):
        raise RequestError(INVALID, f"cwd must be the absolute path of a folder, and {cwd!r} is not.")
    return {"cwd": cwd, "mcp_servers": {server.name: _entry(server.model_dump()) for server in mcp_servers}}


def _entry(server: Json) -> Json:
    """An editor's server as an entry of `mcpServers`, which has tables where the protocol has lists of pairs."""
    entry = dict(server)
    for key in ("env", "headers"):
        entry[key] = {pair["name"]: pair["value"] for pair in server.get(key, ())}
    return entry
