"""One version of a skill, as the plugin that stands for it in the agent's process."""

import sys
from functools import partial
from pathlib import Path
from zlib import crc32

import msgspec

from pi_agent.api.decorators import Draft, Prompt
from pi_agent.api.tools import Call, Command, CommandResult, Hook, Output, Tool
from pi_agent.core.files import read_bytes, write_atomically
from pi_agent.core.messages import Json
from pi_agent.extensions.bundle import Bundle
from pi_agent.extensions.discovery import Found
from pi_agent.extensions.plugin import Plugin
from pi_agent.extensions.workers.pool import Workers
from pi_agent.extensions.workers.protocol import Manifest, ToolEntry
from pi_agent.extensions.workers.runner import SkillRunner

COMMAND_SECONDS = 120
_MANIFEST_FORMAT = 4


class SkillProxy:
    """Offers what the skill's manifest lists, and forwards each call to its runner.

    The manifest is stored once the skill has passed its tests, so a later run needs no worker to learn it.
    """

    def __init__(self, found: Found, bundle: Bundle, workers: Workers) -> None:
        self.bundle = bundle
        self.runner = SkillRunner(found, bundle, workers)
        self.test_output = ""
        self._found = found
        setting = crc32(repr((_MANIFEST_FORMAT, sys.implementation.cache_tag, sorted(found.pins))).encode())
        self._manifest_file = workers.paths.snapshots / f"{bundle.digest}.{setting:x}.json"

    @property
    def manifest(self) -> Manifest:
        return self.runner.manifest

    @property
    def failure_file(self) -> Path:
        """Where a failure of this code, with this data, is remembered."""
        data = f".{self.bundle.data_digest}" if self.bundle.data_digest else ""
        return self._manifest_file.with_suffix(f"{data}.failed")

    @property
    def has_tool_call_hooks(self) -> bool:
        return "before_tool_call" in self.manifest.hooks or "after_tool_call" in self.manifest.hooks

    @property
    def has_passed(self) -> bool:
        """Whether this code has passed its tests before, perhaps with other data."""
        return self._manifest_file.exists()

    def load_manifest(self, *, even_if_stale: bool = False) -> bool:
        """Take the stored manifest, if there is one. Returns whether there was.

        A manifest is stale if the skill's data or variables have changed. The skill may read those as it is imported,
        so they can change its tools, or break it.
        """
        try:
            manifest = msgspec.json.decode(read_bytes(self._manifest_file), type=Manifest)
        except (OSError, msgspec.DecodeError):
            return False
        is_stale = manifest.data_digest != self.bundle.data_digest or manifest.variables != [*self.runner.variables()]
        if is_stale and not even_if_stale:
            return False
        self.runner.use_manifest(manifest)
        return True

    async def validate(self, *, test: bool) -> None:
        """Import the skill, run its tests, and store its manifest. Raises AgentError with what went wrong."""
        try:
            await self.runner.start()
            if test and self.bundle.tests:
                self.test_output = await self.runner.run_tests()
        except BaseException:
            self.runner.stop()
            raise
        self.manifest.data_digest = self.bundle.data_digest
        self.manifest.variables = list(self.runner.variables())
        write_atomically(self._manifest_file, msgspec.json.encode(self.manifest))

    def as_plugin(self) -> Plugin:
        """What the registry holds. Load or make the manifest first."""
        manifest = self.manifest
        return Plugin(
            self._found.key,
            self._found.root.rank,
            [self._as_tool(entry) for entry in manifest.tools],
            [Command(name, about, partial(self._run_command, name)) for name, about in manifest.commands.items()],
            {name: Hook(options, partial(self.runner.run_hook, name)) for name, options in manifest.hooks.items()},
        )

    def _as_tool(self, entry: ToolEntry) -> Tool:
        return Tool(
            entry.spec,
            partial(self._run_tool, entry),
            read_only=entry.read_only,
            replace=entry.replace,
            final=entry.final,
            hidden=entry.hidden,
            limited_by="sandbox",
            validate=partial(self._validate_arguments, entry),
        )

    async def _run_tool(self, entry: ToolEntry, arguments: Json, call: Call) -> Output:
        """Call a tool, by its shortcut if the arguments allow that."""
        shortcut = entry.shortcut
        if shortcut and shortcut.fits(arguments):
            method = "tool_by_shortcut"
            parameters = {"attribute": shortcut.attribute, "arguments": arguments, "contexts": shortcut.contexts}
        else:
            method = "tool"
            parameters = {"name": entry.spec.name, "arguments": arguments}
        result = await self.runner.order(method, parameters, entry.timeout, call)
        return msgspec.convert(result, Output)

    async def _validate_arguments(self, entry: ToolEntry, arguments: Json) -> Json:
        parameters = {"name": entry.spec.name, "arguments": arguments}
        return dict(await self.runner.order("validate", parameters, entry.timeout))

    async def _run_command(self, name: str, text: str, call: Call) -> CommandResult:
        parameters = {"name": name, "text": text}
        result: Json | str | None = await self.runner.order("command", parameters, COMMAND_SECONDS, call)
        if not isinstance(result, dict):
            return result
        if result["kind"] == "Draft":
            return Draft(result["text"])
        return Prompt(result["text"])
