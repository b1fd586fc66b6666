"""`/approvals`."""

from pi_agent.api.decorators import command
from pi_agent.frontends.terminal.commands.group import CommandGroup
from pi_agent.frontends.terminal.menu import Choice


class ApprovalsCommand(CommandGroup):
    """Lists and removes the project's approvals of command prefixes."""

    @command
    async def approvals(self, text: str) -> str | None:
        """List the commands that run without a question. /approvals remove [PREFIX] removes one."""
        from pi_agent.sandbox.kept_approvals import NONE_KEPT, KeptApprovals

        verb, *words = text.split() or ["list"]
        if verb not in ("list", "remove"):
            return "Use /approvals, or /approvals remove [PREFIX]."
        store = KeptApprovals(self._agent.paths)
        kept = store.all()
        if not kept:
            return NONE_KEPT
        if verb == "list":
            self._view.transcript.table([(approval.prefix, approval.place) for approval in kept])
            return "These run without a question. To be asked again, use /approvals remove."
        choices = [Choice(approval.prefix, approval.prefix, approval.place) for approval in kept]
        prefix = " ".join(words) or await self._view.dialogs.pick("Remove which approval?", choices)
        if not prefix:
            return None
        store.remove(prefix)
        return f"Removed the approval of `{prefix}`."
