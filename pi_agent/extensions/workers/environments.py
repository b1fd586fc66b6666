"""Installs a skill's dependencies, with uv, into a cached folder of their own."""

import os
import re
import sys
import sysconfig
from collections.abc import Callable, Sequence
from hashlib import sha256
from pathlib import Path

from pi_agent.config.paths import Paths
from pi_agent.core.errors import AgentError
from pi_agent.core.events import Emit, Status
from pi_agent.core.files import publish, scratch_folder
from pi_agent.core.text import one_line
from pi_agent.extensions.bundle import Needs
from pi_agent.extensions.cache.claims import Claims
from pi_agent.sandbox.launcher import Launcher

INSTALL_SECONDS = 900
# These folders come first on a worker's path, so they must not hold a version that the worker cannot use.
_WORKER_CONSTRAINTS = "typing-extensions>=4.15\npydantic>=2.12,<3\npluggy>=1.6\nmsgspec>=0.19\npytest>=8\n"
_ORDINARY_VARIABLES = re.compile(
    r"PATH|HOME|USER|LOGNAME|SHELL|TERM|TZ|LANG|LC_\w+|TMPDIR|XDG_\w+_HOME|(?i:(https?|all|no)_proxy)"
    r"|SSL_CERT_(FILE|DIR)|(REQUESTS|CURL)_CA_BUNDLE|(DY)?LD_LIBRARY_PATH"
)


async def ensure_packages(
    needs: Needs, pins: Sequence[str], paths: Paths, launcher: Launcher, emit: Emit
) -> Path | None:
    """Install a skill's packages unless they are cached. Returns their folder, or None if it needs none.

    `pins` are exact versions from a lock, and take the place of the dependencies that the skill declares.
    """
    check_python(needs.python)
    requirements = sorted(pins or needs.dependencies)
    if not requirements:
        return None
    folder = packages_folder(paths, requirements)
    Claims.of(paths.cache).keep(folder.name, launcher)
    if folder.exists():
        return folder
    title = f"Installing {', '.join(needs.dependencies)}"
    try:
        emit(Status(title))
        with scratch_folder(folder.parent) as draft:
            command = ["install", "--target=site", "--link-mode=copy", "--compile-bytecode"]
            if pins:  # only a file can hold their hashes
                (draft / "pins.txt").write_text("\n".join(requirements), "utf-8")
                command += ["--verify-hashes", "--requirements=pins.txt"]
            else:
                command += ["--", *requirements]
            code, output = await run_uv(
                command, draft, launcher, lambda text: emit(Status(f"{title}: {one_line(text, 60)}"))
            )
            if code != 0:
                raise AgentError(f"Its dependencies could not be installed:\n{output}")
            publish(draft / "site", folder)
    finally:
        emit(Status(""))
    return folder


def packages_folder(paths: Paths, requirements: Sequence[str]) -> Path:
    key = repr((sorted(requirements), sysconfig.get_config_var("SOABI")))
    return paths.cache / "packages" / sha256(key.encode()).hexdigest()[:32]


async def run_uv(
    command: list[str], folder: Path, launcher: Launcher, on_output: Callable[[str], None] | None = None
) -> tuple[int | None, str]:
    """Run `uv pip` in an empty folder, away from the project's uv settings. It is sandboxed, as a build runs code."""
    from uv import find_uv_bin

    (folder / "constraints.txt").write_text(_WORKER_CONSTRAINTS)
    environment = dict(os.environ)
    if launcher.policy.mode == "read-only":  # uv's own cache cannot be written then
        environment["UV_CACHE_DIR"] = str(folder / "cache")
    return await launcher.run(
        [find_uv_bin(), "pip", command[0], f"--python={sys.executable}", "--constraint=constraints.txt", *command[1:]],
        timeout=INSTALL_SECONDS,
        cwd=folder,
        writable=[folder],
        env=environment,
        on_output=on_output,
    )


def worker_variables(declared: Sequence[str]) -> dict[str, str]:
    """The variables that a skill sees: the ordinary ones, and those that it declares. Model keys are withheld later."""
    return {key: value for key, value in os.environ.items() if key in declared or _ORDINARY_VARIABLES.fullmatch(key)}


def check_python(wanted: str) -> None:
    """Raise AgentError unless this Python fits a skill's `requires-python`."""
    if not wanted:
        return
    from packaging.specifiers import InvalidSpecifier, SpecifierSet

    running = ".".join(map(str, sys.version_info[:3]))
    try:
        if running not in SpecifierSet(wanted):
            raise AgentError(f"It requires Python {wanted}, and skills run on pi-agent's own, which is {running}.")
    except InvalidSpecifier:
        raise AgentError(f"requires-python = {wanted!r} is not a version range, such as '>=3.11'.") from None
