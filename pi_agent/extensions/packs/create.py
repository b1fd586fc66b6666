"""Makes a pack of skills and prompts that the project or the user has."""

from collections.abc import Sequence
from pathlib import Path

from pi_agent.config.documents import save_toml
from pi_agent.config.paths import Paths
from pi_agent.core.errors import AgentError
from pi_agent.core.files import scratch_folder
from pi_agent.extensions.discovery import Scan, own_roots
from pi_agent.extensions.packs.contents import PackFolder, pick
from pi_agent.extensions.packs.lock import check
from pi_agent.extensions.packs.sources import MANIFEST, MANIFEST_VERSION, name_for


def create_pack(folder: Path, names: Sequence[str], paths: Paths) -> list[str]:
    """With no names, it takes the project's own skills/ and prompts/. Returns a line for each part."""
    if folder.exists() and any(folder.iterdir()):
        raise AgentError(f"{folder} is not empty, and was left as it is.")
    scan = Scan([root for root in own_roots(paths) if names or root.base == paths.project])
    parts = {f"prompts/{path.name}": path for path in scan.prompts[::-1]}
    for found in scan.skills[::-1]:
        own = [found.path] if found.path.is_dir() else map(Path, found.files.values())
        parts |= {f"skills/{path.name}": path for path in own}
    if not parts:
        raise AgentError("There are no skills or prompts to pack. `pi-agent skills new NAME` creates a skill.")
    chosen, report = pick(parts, names), []
    folder.parent.mkdir(parents=True, exist_ok=True)
    with scratch_folder(folder.parent) as scratch:
        for place, path in sorted(chosen.items()):
            source = PackFolder(path)
            source.read(place, {place: source.root}).write_to(scratch / "pack")
            report += [place, *sorted(source.left_out)]
        manifest = {"name": check("name", name_for(str(folder))), "description": ""}
        save_toml(Path(scratch, "pack", MANIFEST), MANIFEST_VERSION, manifest, 0o666)
        Path(scratch, "pack").rename(folder)
    return report
