"""Saves a choice in the user's settings. The code that edits the file loads on first use."""

import asyncio

from pi_agent.config.paths import Paths
from pi_agent.frontends.terminal.status import with_tilde


async def save_setting(paths: Paths, key: str, value: object) -> str:
    """Write a setting, or take it out if the value is None. Returns the sentence that tells the user."""
    from pi_agent.config.editing import SettingsFile

    file = SettingsFile(paths)
    if value is None:
        await asyncio.to_thread(file.unset, key)
    else:
        await asyncio.to_thread(file.set, key, value)
    return f"Saved in {with_tilde(file.path)}. {file.overridden_by(key)}".strip()
