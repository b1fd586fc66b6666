"""The built-in tools, as a plugin like any skill's."""

from collections.abc import Callable
from typing import Any

from pi_agent.config.paths import Paths
from pi_agent.core.authoring import hookimpl
from pi_agent.sandbox.permissions import Permissions
from pi_agent.tools.files import FileTools
from pi_agent.tools.shell import ShellTools


class BuiltinTools:
    def __init__(self, permissions: Permissions, paths: Paths) -> None:
        self._files, self._shell = FileTools(permissions, paths), ShellTools(permissions)

    @hookimpl
    def register_tools(self) -> list[Callable[..., Any]]:
        return [self._files.read, self._files.write, self._files.edit, self._shell.bash, self._shell.job]
