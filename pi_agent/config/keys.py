"""Model-provider keys and bot tokens: where they come from, and how they are kept from tools."""

import os
import re
from collections.abc import Mapping

from pi_agent.config.documents import load_toml, save_toml, validate
from pi_agent.config.paths import Paths
from pi_agent.config.settings import Settings

VERSION = 1
_KEY_VARIABLES = {
    "ANTHROPIC_API_KEY",
    "ANTHROPIC_AUTH_TOKEN",
    "ANTHROPIC_AWS_API_KEY",
    "ANTHROPIC_CUSTOM_HEADERS",
    "ANTHROPIC_FOUNDRY_API_KEY",
    "ANTHROPIC_IDENTITY_TOKEN",
    "AWS_BEARER_TOKEN_BEDROCK",
    "AZURE_OPENAI_API_KEY",
    "GEMINI_API_KEY",
    "GOOGLE_API_KEY",
    "OPENAI_ADMIN_KEY",
    "OPENAI_API_KEY",
    "OPENAI_CUSTOM_HEADERS",
    "OPENROUTER_API_KEY",
    "VERTEX_ACCESS_TOKEN",
}
_BOT_TOKEN = re.compile(r"\w+_BOT_TOKEN|MATRIX_ACCESS_TOKEN")
# What people give a local server that wants no key. It must not be blanked out of every result.
_PLACEHOLDER = re.compile(r".{0,7}|lm-?studio|not[-_]needed|(sk-)?no-key(-required)?|placeholder|anything")


def is_bot_token(variable: str) -> bool:
    """Whether a variable holds a chat service's token. Whoever has that can read the chats and speak as the agent."""
    return bool(_BOT_TOKEN.fullmatch(variable))


def is_well_formed(key: str) -> bool:
    """Whether pasted text can be a key: one has no spaces, and only ASCII."""
    return key.isascii() and key.isprintable() and " " not in key


class Keys:
    """Keys by the name of their environment variable, which wins over the stored key."""

    def __init__(self, paths: Paths, settings: Settings) -> None:
        self._file = paths.home / "keys.toml"
        self._stored: dict[str, str] = {}
        self.reload()
        self.variables = _KEY_VARIABLES | {item.key_env for item in settings.endpoints.values() if item.key_env}
        self.variables |= set(filter(is_bot_token, os.environ)).difference(settings.pass_env)

    def get(self, variable: str) -> str | None:
        return os.environ.get(variable, "").strip() or self._stored.get(variable)

    def reload(self) -> bool:
        """Read the stored keys again. Returns whether they have changed."""
        before = self._stored
        stored = load_toml(self._file, VERSION)
        self._stored = validate(dict[str, str], stored, self._file) if stored else {}
        return self._stored != before

    def store(self, variable: str, key: str) -> None:
        self.reload()  # or what another process has stored or removed would be undone
        self._stored[variable] = key.strip()
        save_toml(self._file, VERSION, self._stored)

    def remove(self, variable: str) -> None:
        self.reload()
        if self._stored.pop(variable, None) is not None:
            save_toml(self._file, VERSION, self._stored)

    def without_keys(self, environment: Mapping[str, str]) -> dict[str, str]:
        """Leaves out every variable that holds a model's key, under whatever name."""
        secrets = self.values()
        named = ((name, value) for name, value in environment.items() if name not in self.variables)
        return {name: value for name, value in named if not any(secret in value for secret in secrets)}

    def values(self) -> list[str]:
        """Every key, but for placeholders."""
        found = [os.environ[name].strip() for name in self.variables.intersection(os.environ)]
        return [value for value in (*found, *self._stored.values()) if not _PLACEHOLDER.fullmatch(value)]
