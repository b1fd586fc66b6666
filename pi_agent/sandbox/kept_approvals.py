"""The prefixes of commands that the user has approved for a project. They are stored where no tool can reach them."""

import msgspec

from pi_agent.config.documents import load_toml, save_toml
from pi_agent.config.paths import Paths
from pi_agent.core.errors import AgentError
from pi_agent.core.files import locked

VERSION = 1
NONE_KEPT = "No command is approved for good in this project. A question about a command offers that."


class KeptApproval(msgspec.Struct, frozen=True, order=True):
    """Commands with this prefix run without a question: in the sandbox or, with `unsandboxed`, also outside it."""

    prefix: str
    unsandboxed: bool = False

    @property
    def place(self) -> str:
        return "also outside the sandbox" if self.unsandboxed else "in the sandbox"

    def covers(self, wanted: "KeptApproval") -> bool:
        return self.prefix == wanted.prefix and (self.unsandboxed or not wanted.unsandboxed)


class _Stored(msgspec.Struct):
    """The content of a project's file, beside its version."""

    approvals: list[KeptApproval] = []


class KeptApprovals:
    """Those of one project and its worktrees. The file is read each time, so a removal holds in every open session."""

    def __init__(self, paths: Paths) -> None:
        self._file = paths.home / "trust" / "commands" / f"{paths.project_key}.toml"

    def all(self) -> list[KeptApproval]:
        remedy = "`pi-agent approvals remove --all` clears it."
        try:
            return msgspec.convert(load_toml(self._file, VERSION), _Stored).approvals
        except msgspec.ValidationError as error:
            raise AgentError(f"{self._file} is damaged ({error}). {remedy}") from None
        except AgentError as error:
            raise AgentError(f"{error} {remedy}") from None

    def cover(self, wanted: KeptApproval) -> bool:
        return any(kept.covers(wanted) for kept in self.all())

    def add(self, approval: KeptApproval) -> None:
        self._file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with locked(self._file.parent):
            if not self.cover(approval):
                self._save([approval, *self._all_but(approval.prefix)])

    def remove(self, prefix: str) -> None:
        """Raises AgentError if that prefix is not approved."""
        prefixes = [kept.prefix for kept in self.all()]
        if prefix not in prefixes:
            raise AgentError(f"{prefix!r} is not approved here. These are: {', '.join(prefixes) or 'none'}.")
        with locked(self._file.parent):
            self._save(self._all_but(prefix))

    def clear(self) -> None:
        """It does not read the file, so it also clears one that is damaged."""
        self._file.unlink(missing_ok=True)

    def _all_but(self, prefix: str) -> list[KeptApproval]:
        return [kept for kept in self.all() if kept.prefix != prefix]

    def _save(self, approvals: list[KeptApproval]) -> None:
        save_toml(self._file, VERSION, msgspec.to_builtins(_Stored(sorted(approvals))))
