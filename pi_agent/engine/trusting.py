"""`/trust`: asks about the project's code and settings, and puts what the user approves to use in this session."""

from dataclasses import replace

from pi_agent.config.settings import MODES, Settings
from pi_agent.core.errors import AgentError
from pi_agent.core.events import Notice
from pi_agent.engine import moves
from pi_agent.engine.scope import Scope
from pi_agent.engine.skill_life import load_skills
from pi_agent.extensions.pending import awaiting_approval
from pi_agent.extensions.review import ALWAYS_TRUST, APPROVE, question_about

# The settings that a project's file may hold.
_AT_ONCE = ("model", "effort", "max_turns", "max_cost", "permissions", "network")
_AT_NEXT_START = ("checkpoints", "session_dir", "stall_timeout")


async def review_project(scope: Scope) -> str:
    """Returns what to tell the user. It must be the queue's turn."""
    live = scope.live
    trust = live.checkout.project.trust
    if not live.consent.ask or live.is_unattended:
        raise AgentError("/trust needs someone at the terminal. Run `pi-agent trust` in the project.")
    trust.reload()
    pending = awaiting_approval(live.paths, trust, lambda text: scope.emit(Notice(text, "warning")))
    report = ["Nothing in this project awaits approval."]
    if pending:
        answer = await live.consent.ask(question_about(pending))
        trust.answer([bundle for proposal in pending for bundle in proposal.bundles], answer)
        if answer not in (APPROVE, ALWAYS_TRUST):
            return "Nothing was approved."
        report = [f"Trusted: {', '.join(proposal.after.name for proposal in pending)}."]
    # Also with nothing pending, since the user may have approved it from another terminal.
    report += await _take_up_settings(scope)  # first, so that skills and servers start under them
    await load_skills(scope, retry=True)
    await _take_up_servers(scope)
    return " ".join(report)


async def _take_up_settings(scope: Scope) -> list[str]:
    """Apply the project's file, if it is not the one in use. Returns sentences on what that changed."""
    project = scope.live.checkout.project
    before = project.settings
    after = project.newly_trusted_settings()
    if not after:
        return []
    changed = {key: getattr(after, key) for key in _AT_ONCE if getattr(after, key) != getattr(before, key)}
    later = [key for key in _AT_NEXT_START if getattr(after, key) != getattr(before, key)]
    project.settings = replace(before, **changed)
    await _apply(scope, before, project.settings)
    sentences = []
    if changed:
        sentences.append(f"The project sets {', '.join(changed)}.")
    if later:
        sentences.append(f"From the next start, it sets {', '.join(later)}.")
    return sentences


async def _apply(scope: Scope, before: Settings, after: Settings) -> None:
    live = scope.live
    checkout = live.checkout
    checkout.policy.settings = after
    live.policy.settings = after
    if after.network != before.network:
        await checkout.skills.workers.end_all()  # a running process keeps the sandbox that it started in
    is_narrower = MODES.index(after.permissions) < MODES.index(checkout.policy.mode)
    if is_narrower and after.permissions != before.permissions:
        await moves.set_mode(scope, after.permissions)
    live.budget.set_limits(after)
    if after.effort != before.effort:
        scope.conversation.effort = after.effort
    if after.model != before.model:
        scope.conversation.model = live.host.models.resolve(after.model)


async def _take_up_servers(scope: Scope) -> None:
    """Start the MCP servers that are new, and restart those whose entry has changed."""
    servers = scope.live.checkout.servers
    listed = await servers.listed(scope.live.checkout.project.trust, scope.live.options.get("mcp_servers") or {})
    for name, (entry, file) in listed.items():
        running = servers.runners.get(name)
        if running and running.raw == entry:
            continue
        if running:
            await running.stop()
        servers.add(name, entry, file).start()
