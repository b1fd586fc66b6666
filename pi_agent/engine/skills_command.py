"""`/skills`, which does in a session what `pi-agent skills` does in the shell."""

import re

from pi_agent.api.decorators import command
from pi_agent.core.errors import AgentError
from pi_agent.engine.scope import Scope
from pi_agent.engine.skill_life import load_skills

_FORM = re.compile(r"(add|log|disable|enable) +(.+)|(diff|rollback) +(.+?)(?: +v?(\d{1,9}))?")
_USAGE = "Use /skills, /skills add|log|disable|enable NAME, or /skills diff|rollback NAME [VERSION]."


class SkillsCommand:
    """A plugin. The command's docstring is its help."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope

    @command
    async def skills(self, text: str) -> str:
        """List the skills. Also /skills add, log, diff, rollback, disable or enable NAME."""
        from pi_agent.extensions.skills.listing import listing

        manager = self._scope.live.checkout.skill_manager()
        if text in ("", "list"):
            rows = await manager.rows()
            return listing(rows) if rows else "No skill is loaded. Ask for a tool, and the agent writes one."
        form = _FORM.fullmatch(text)
        if not form:
            raise AgentError(_USAGE)
        action = form[1] or form[3]
        name = form[2] or form[4]
        version = int(form[5]) if form[5] else None
        if action == "log":
            return await manager.log(name)
        if action == "diff":
            return await manager.diff(name, version)
        if action == "add":
            report = self._add(name)
        elif action == "rollback":
            report = await manager.rollback(name, version)
        else:
            report = await manager.switch(name, enabled=action == "enable")
        await load_skills(self._scope)
        return report

    def _add(self, name: str) -> str:
        from pi_agent.extensions.skills.adding import add_skill

        if self._scope.live.is_unattended:
            raise AgentError(f"Skills cannot be added from here. Run `pi-agent skills add {name}` in a shell.")
        return add_skill(self._scope.live.paths, name)
