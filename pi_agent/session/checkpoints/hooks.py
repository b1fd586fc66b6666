"""Notices when a run has set git up to run code, which the user's own git would then do outside the sandbox."""

import re

from pi_agent.core.errors import AgentError
from pi_agent.session.checkpoints.listing import Stored, first_few, is_folder, shown
from pi_agent.session.checkpoints.repositories import is_config, is_hook
from pi_agent.session.checkpoints.store import Store

# What everyday commands set. Any other key counts, because git keeps adding ones that name a program.
_HARMLESS = re.compile(
    rb"(branch\..*|user\.(name|email)|remote\..*\.(fetch|push|tagopt|promisor|partialclonefilter)|submodule\..*active"
    rb"|core\.(repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|precomposeunicode|symlinks|autocrlf)"
    rb"|pull\.(rebase|ff)|push\.(default|autosetupremote)|init\.defaultbranch)(\n.*)?"
    rb"|(remote|submodule)\..*\.url\n(?!.*::).*",
    re.DOTALL,
)


def warning_about(store: Store, old: str, new: str, changed: set[bytes]) -> str:
    """A warning if any of the paths that changed between two checkpoints can make git run code, or else nothing."""
    paths = sorted(path for path in changed if b".git/" in path and (is_hook(path) or is_config(path)))
    if not paths:
        return ""
    before = store.listing(old)
    after = store.listing(new)
    names = []
    for path in paths:
        item = after.get(path)
        if not item or is_folder(item):
            continue
        if is_hook(path):
            names.append(shown(path))
            continue
        added = _settings(store, item) - _settings(store, before.get(path))
        keys = {setting.partition(b"\n")[0] for setting in added if not _HARMLESS.fullmatch(setting)}
        names += [f"{shown(key)} in {shown(path)}" for key in sorted(keys)]
    if not names:
        return ""
    return (
        f"This run changed what git may run on your behalf, outside the sandbox: {first_few(names)}. "
        "If you did not ask for that, look at it or /undo before you use git."
    )


def _settings(store: Store, config: Stored | None) -> set[bytes]:
    """The settings in a git config. Each is a key, a line end and a value."""
    if not config:
        return set()
    try:
        text = store.git.run("config", "--no-includes", "--null", "--list", "--blob", config.blob.decode())
    except AgentError:
        return {b"unreadable settings\n" + config.blob}
    return set(filter(None, text.split(b"\0")))
