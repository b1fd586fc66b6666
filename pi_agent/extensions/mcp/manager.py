"""Adds, lists, removes and signs in to servers, for `pi-agent mcp` and `/mcp`."""

import json
import os
import re
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pi_agent.core.errors import AgentError, suggest
from pi_agent.core.files import locked, read_text, write_atomically
from pi_agent.core.messages import Json
from pi_agent.core.text import printable, table
from pi_agent.extensions.bundle import Bundle
from pi_agent.extensions.mcp import PROJECT_FILE, USER_FILE, config
from pi_agent.extensions.mcp.asking import AskUser
from pi_agent.extensions.mcp.runner import Runner
from pi_agent.extensions.mcp.servers import Servers
from pi_agent.extensions.trust import Trust

if TYPE_CHECKING:
    from pi_agent.extensions.mcp.oauth import Account

_USAGE = "Use /mcp, /mcp add NAME URL, /mcp add NAME COMMAND..., or /mcp login|logout|restart|remove NAME."
_ADDRESS_WITHOUT_SCHEME = re.compile(r"[\w.-]+:\d+(/|$)|([\w-]+\.)+[a-z]{2,}/(mcp|sse)\b")


class Manager:
    """Carries out the user's commands on a checkout's servers. Each returns the text to show, or raises AgentError."""

    def __init__(self, servers: Servers, trust: Trust) -> None:
        self._servers = servers
        self._trust = trust
        self._paths = servers.context.paths

    async def load(self) -> None:
        """Read the servers from their files, without starting any."""
        for name, (raw, file) in (await self._servers.listed(self._trust, {})).items():
            self._servers.add(name, raw, file)

    async def run_command(self, text: str, ask: AskUser | None) -> str:
        """Carry out `/mcp TEXT`. `ask` is None when no user is at the keyboard, and then nothing may be changed."""
        try:
            words = shlex.split(text)
        except ValueError as error:
            raise AgentError(f"{error}. {_USAGE}") from None
        if words in ([], ["list"]):
            return self.overview()
        if not ask:
            raise AgentError("Here /mcp only lists the servers. Change them with `pi-agent mcp`, in a shell.")
        match words:
            case ["add", name, *target] if target:
                report = self.add(name, entry_for(target))
                return f"{report}\n{await self.restart(name)}"
            case ["login", name]:
                await self._servers.reread(name, self._trust)
                return await self.login(name, ask)
            case ["logout", name]:
                report = await self.logout(name)
                await self.restart(name)
                return report
            case ["restart", name]:
                await self._servers.reread(name, self._trust)
                return await self.restart(name)
            case ["remove", name]:
                return await self.remove(name)
        raise AgentError(_USAGE)

    def rows(self) -> list[Json]:
        """Each server's state and offers, as `pi-agent mcp list --json` prints them."""
        return list(map(self._row, self._servers.runners.values()))

    def overview(self) -> str:
        """A table of the servers, and then what is wrong with any."""
        rows = self.rows()
        if not rows:
            return "No MCP server is listed. Add one with `pi-agent mcp add`, or with /mcp add in a session."
        lines = table([[row["name"], row["state"], row["file"] or "given", _offers(row)] for row in rows])
        problems = [f"{row['name']}: {row['problem']}" for row in rows if row["problem"]]
        return printable("\n\n".join([lines, *problems]))

    def add(self, name: str, entry: Json, *, to_project: bool = False) -> str:
        """Check an entry and write it to the user's file, or the project's. The server is not started."""
        if not re.fullmatch(r"\w[\w.-]{0,63}", name):
            raise AgentError(f"A server's name has up to 64 letters, digits, _, . and -, and {name!r} is not one.")
        config.parse_entry(entry)
        if name in self._servers.runners:
            raise AgentError(f"There is a server named {name} already. Remove it first, or choose another name.")
        file = self._paths.project / PROJECT_FILE if to_project else self._paths.home / USER_FILE
        self._edit(file, name, entry)
        self._servers.add(name, entry, file)
        return f"Added {name} to {self._paths.short(file)}."

    async def remove(self, name: str) -> str:
        """Stop a server, take it out of its file, and sign out of it."""
        runner = self._runner(name)
        if not runner.file:
            raise AgentError(f"{name} is in no file: the program or editor that opened this session gave it.")
        self._edit(runner.file, name, None)
        await runner.stop()
        del self._servers.runners[name]
        report = f"Removed {name} from {self._paths.short(runner.file)}."
        try:
            account = await runner.account()
        except AgentError:  # a wrong entry, which is a good reason to remove it
            return report
        if account and await account.logout():
            report += " You are signed out of it."
        return report

    async def restart(self, name: str) -> str:
        runner = self._runner(name)
        await runner.restart()
        row = self._row(runner)
        return printable(f"{name}: {runner.state}. {row['problem'] or _offers(row)}".strip())

    async def login(self, name: str, ask: AskUser) -> str:
        account = await self._account(name)
        runner = self._runner(name)
        if runner.state == "off":
            await runner.restart()  # its refusal names the scopes to ask for
        await account.login(ask)
        return f"Signed in. {await self.restart(name)}"

    async def logout(self, name: str) -> str:
        account = await self._account(name)
        if await account.logout():
            return f"Signed out of {name}."
        return f"You were not signed in to {name}."

    def _runner(self, name: str) -> Runner:
        runners = self._servers.runners
        if name not in runners:
            raise AgentError(f"There is no MCP server named {name!r}. {suggest(name, list(runners))}")
        return runners[name]

    async def _account(self, name: str) -> "Account":
        account = await self._runner(name).account()
        if not account:
            raise AgentError(f'{name} has no sign-in: that is for a server with a "url", and no Authorization header.')
        return account

    def _row(self, runner: Runner) -> Json:
        listing = runner.listing
        return {
            "name": runner.name,
            "state": runner.state,
            "file": self._paths.short(runner.file) if runner.file else None,
            "tools": [tool.name for tool in listing.tools] if listing else [],
            "prompts": [prompt.name for prompt in listing.prompts] if listing else [],
            "resources": bool(listing and listing.has_resources),
            "problem": self._servers.context.launcher.secrets.blank(runner.problem),
        }

    def _edit(self, file: Path, name: str, entry: Json | None) -> None:
        """Add an entry or, with None, remove it. A project's file stays as trusted as it was."""
        is_projects = file.name == PROJECT_FILE
        if is_projects and file.is_symlink():
            raise AgentError(f"{file} is a link, so it was not changed. Edit it yourself.")
        with locked(self._paths.home / "mcp.lock"):
            exists = file.exists()
            stays_trusted = is_projects and (not exists or not self._trust.unapproved(Bundle.of_file(file)))
            document = _plain_document(file, name, entry) if exists else {"mcpServers": {}}
            if entry is None:
                document["mcpServers"].pop(name, None)
            elif document["mcpServers"].setdefault(name, entry) is not entry:
                raise AgentError(f"{file} lists a server named {name} already.")
            _write(file, document, new_file_mode=0o644 if is_projects else 0o600)
            if stays_trusted:
                self._trust.approve(Bundle.of_file(file))


def entry_for(target: list[str]) -> Json:
    """The entry for a URL, or for a command with its arguments."""
    if target[0] == "--" and len(target) > 1:
        target = target[1:]
    first, *rest = target
    if first.startswith(("http://", "https://")):
        if rest:
            raise AgentError(f"Nothing can follow a URL, but {rest[0]!r} does.")
        return {"type": "http", "url": first}
    _refuse_what_is_no_command(first)
    return {"command": first, "args": rest}


def _refuse_what_is_no_command(word: str) -> None:
    """Catch the common slips now, which would otherwise show only as "not found" when the server starts."""
    if word.startswith("-"):
        raise AgentError(f"Expected a URL or a command, not {word}. `pi-agent mcp add --help` has the options.")
    if os.path.exists(os.path.expanduser(word)) or "${" in word:
        return
    if " " in word:
        raise AgentError(f"There is no program {word!r}. Give a command and its arguments without quotes around them.")
    if _ADDRESS_WITHOUT_SCHEME.match(word):
        raise AgentError(f"There is no program {word!r}. If it is a URL, begin it with https:// or http://.")


def _plain_document(file: Path, name: str, entry: Json | None) -> Any:
    """Read a file that is to be rewritten. If it has comments, raise an AgentError that says what to change by hand."""
    config.listed_servers(file.read_bytes(), file)  # raises if the file is damaged
    try:
        return json.loads(read_text(file))
    except ValueError:
        change = f"Remove {name} yourself." if entry is None else f'Add this yourself: "{name}": {json.dumps(entry)}'
        raise AgentError(f"{file} is not plain JSON, and rewriting it would lose its comments. {change}") from None


def _write(file: Path, document: Json, new_file_mode: int) -> None:
    text = json.dumps(document, indent=2, ensure_ascii=False) + "\n"
    mode = file.stat().st_mode & 0o777 if file.exists() else new_file_mode
    write_atomically(file.resolve(), text.encode(errors="backslashreplace"), mode)


def _offers(row: Json) -> str:
    """Such as "3 tools, 1 prompt, resources"."""
    parts = []
    for noun, count in [("tool", len(row["tools"])), ("prompt", len(row["prompts"]))]:
        if count == 1:
            parts.append(f"1 {noun}")
        elif count:
            parts.append(f"{count} {noun}s")
    if row["resources"]:
        parts.append("resources")
    return ", ".join(parts)
