"""Resolves a skill's dependencies to exact versions, for every system that pi-agent runs on."""

import re
import sys
import tempfile
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet

from pi_agent.core.errors import AgentError
from pi_agent.extensions.bundle import Needs
from pi_agent.extensions.packs.lock import check, without_credentials
from pi_agent.extensions.workers.environments import check_python, run_uv
from pi_agent.sandbox.launcher import Launcher

_OLDEST_MINOR = 11


async def resolve(needs: Needs, scratch: Path, launcher: Launcher) -> dict[str, list[str]]:
    """Find the exact requirements, each with the hashes of its files. One from a git URL has a commit instead.

    This may build packages, which runs their code: call it only after consent.
    """
    check_python(needs.python)
    try:  # parsing rules out a "dependency" that is one of uv's options
        requirements = [str(Requirement(text)) for text in needs.dependencies]
    except InvalidRequirement as error:
        raise AgentError(f"A dependency is not a requirement such as 'humanize>=4': {error}") from None
    oldest = _oldest_python(needs.python)
    folder = Path(tempfile.mkdtemp(dir=scratch))
    (folder / "wanted.txt").write_text("\n".join(requirements), "utf-8")
    options = ["--universal", f"--python-version={oldest}", "--quiet", "--no-header", "--no-annotate"]
    command = ["compile", *options, "--generate-hashes", "--output-file=pins.txt", "wanted.txt"]
    code, output = await run_uv(command, folder, launcher)
    if code != 0:
        raise AgentError(f"Its dependencies could not be resolved:\n{without_credentials(output)}")
    return _parse_pins((folder / "pins.txt").read_text("utf-8"))


def _oldest_python(wanted: str) -> str:
    """The oldest version that both pi-agent and the skill can run on."""
    older = [f"3.{minor}" for minor in range(_OLDEST_MINOR, sys.version_info.minor)]
    for version in SpecifierSet(wanted).filter(older):
        return version
    return f"3.{sys.version_info.minor}"


def _parse_pins(text: str) -> dict[str, list[str]]:
    """The requirements in a requirements file, each with its hashes."""
    pins = {}
    for line in text.replace("\\\n", " ").splitlines():
        if line[:1].isalnum():  # the user's uv settings can add index options and comments
            requirement, *hashes = re.split(r"\s+--hash=", line.strip())
            pins[check("requirement", without_credentials(requirement))] = sorted(hashes)
    return pins
