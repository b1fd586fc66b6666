"""Finds what a project holds that the user has not approved: settings, MCP servers, skills and packs."""

from collections.abc import Callable

from pi_agent.config.paths import Paths
from pi_agent.config.settings import PROJECT_FILE
from pi_agent.core.errors import AgentError, explain
from pi_agent.extensions.bundle import Bundle
from pi_agent.extensions.discovery import Discovered, own_roots
from pi_agent.extensions.mcp import PROJECT_FILE as MCP_FILE
from pi_agent.extensions.packs.review import pending_packs
from pi_agent.extensions.review import Proposal
from pi_agent.extensions.skills.shipped import is_as_shipped
from pi_agent.extensions.trust import Trust


def awaiting_approval(paths: Paths, trust: Trust, warn: Callable[[str], None]) -> list[Proposal]:
    """All that is not approved, even if the user has skipped it before. `warn` hears of unreadable skills."""
    bundles = _settings_files(paths) + _skills_with_code(paths, warn)
    pending = [trust.propose(bundle) for bundle in bundles if not trust.covers(bundle)]
    return pending + pending_packs(paths, trust)


def _settings_files(paths: Paths) -> list[Bundle]:
    files = [paths.project / PROJECT_FILE, paths.project / MCP_FILE]
    return [Bundle.of_file(file) for file in files if file.is_file()]


def _skills_with_code(paths: Paths, warn: Callable[[str], None]) -> list[Bundle]:
    """The project's skills whose code needs approval."""
    bundles = []
    for found in Discovered([root for root in own_roots(paths) if not root.trusted]).skills:
        try:
            bundle = Bundle.of_skill(found)
            if bundle.imports_pi_agent() and not is_as_shipped(found.name, bundle):
                bundles.append(bundle)
        except (AgentError, OSError) as error:
            warn(f"{found.path} is left out: {explain(error)}")
    return bundles
