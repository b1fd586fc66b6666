"""Starts a stdio server in the sandbox, ends it gently, and explains what the sandbox denied it."""

import asyncio
import json
import os
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from pi_agent.core.errors import AgentError
from pi_agent.core.text import clip_middle
from pi_agent.extensions.mcp import USER_FILE
from pi_agent.extensions.mcp.config import ServerConfig
from pi_agent.extensions.mcp.failures import describe_failure
from pi_agent.sandbox.capture import OutputPipe
from pi_agent.sandbox.launcher import Launcher
from pi_agent.sandbox.policy import Policy
from pi_agent.sandbox.processes import Process
from pi_agent.sandbox.rules import cache_folders, create_caches

GRACE_SECONDS = 2  # from the end of its input until TERM, and again from TERM until KILL


class Exited(AgentError):
    """The server ended of its own accord."""


@asynccontextmanager
async def launch(entry: ServerConfig, launcher: Launcher, has_connected: asyncio.Event) -> AsyncIterator[socket.socket]:
    """Run a server for the length of the block, and yield the socket that is both its stdin and its stdout.

    An error in the block is raised again with the server's stderr: as Exited if it ended, or else as AgentError.
    """
    policy = launcher.policy
    variables = {name: value if isinstance(value, str) else json.dumps(value) for name, value in entry.env.items()}
    channel, theirs = socket.socketpair()
    with channel:
        with theirs:
            process, stderr = await launcher.start(
                ["/bin/sh", "-c", 'exec "$@" >&0', "sh", os.path.expanduser(entry.command), *map(str, entry.args)],
                stdin=theirs.fileno(),
                granted=variables,
                cwd=policy.paths.project / os.path.expanduser(entry.cwd),
                confined=entry.sandbox,
                writable=_caches(policy) if policy.mode == "read-only" else [],
            )
        try:
            try:
                yield channel
            finally:
                channel.close()
                await _end(process, stderr, gently=has_connected.is_set())
        except Exception as error:
            said = clip_middle(stderr.take(last=True).strip(), 1_000)
            raise _failure(error, process.code, [said, sandbox_advice(entry, policy, said)]) from None


def _failure(error: Exception, exit_code: int | None, details: list[str]) -> AgentError:
    hung_up = ExceptionGroup("", [error]).subgroup(EOFError) is not None  # otherwise it exited only because we ended it
    cause = describe_failure(error)
    if hung_up and exit_code is not None:
        cause = f"It exited with code {exit_code}."
    message = "\n".join([cause, *filter(None, details)])
    return Exited(message) if hung_up else AgentError(message)


def sandbox_advice(entry: ServerConfig, policy: Policy, failure: str) -> str:
    """What the user can do, if the text of a failure suggests that the sandbox caused it."""
    if not (entry.command and entry.sandbox):
        return ""
    missing = policy.missing("", failure, (), failed=True)
    if missing:
        return f"The sandbox does not let it {' or '.join(map(str, missing))}. {policy.remedy(missing)}"
    if not policy.explain_denial(failure, failed=True):
        return ""
    if policy.mode == "read-only":
        return "The sandbox is the likely cause: in read-only mode a server can write only to caches."
    return (
        "The sandbox is the likely cause. The user can add the folder that the server needs to `writable` in "
        f'{policy.paths.home / "config.toml"}, or give the server "sandbox": false in {USER_FILE}.'
    )


def _caches(policy: Policy) -> list[Path]:
    """The package managers' caches, which a server may write to even in read-only mode.

    npx and uvx cannot start without them. A copy will not do, since some servers keep their data beside their code.
    """
    create_caches()
    folders = [Path(folder) for folder in cache_folders() if policy.rules.access(folder) == "write"]
    project = policy.paths.project
    apart = [folder for folder in folders if not (project.is_relative_to(folder) or folder.is_relative_to(project))]
    return [folder for folder in apart if folder.is_dir()]


async def _end(process: Process, stderr: OutputPipe, *, gently: bool) -> None:
    """Wait for a server whose input is closed, and kill it if it stays.

    `gently` gives it time to save, and TERM first. Otherwise it gets only a moment, in which to give its exit code.
    """
    try:
        with suppress(TimeoutError):
            await asyncio.wait_for(process.wait(), GRACE_SECONDS if gently else 0.5)
        if gently and process.code is None:
            process.terminate()
            with suppress(TimeoutError):
                async with asyncio.timeout(GRACE_SECONDS):
                    await process.wait()
                    while stderr.open:  # a wrapper such as npx may end before the server that it started
                        await asyncio.sleep(0.02)
    finally:
        process.kill()
