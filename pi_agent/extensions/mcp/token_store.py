"""The file of OAuth tokens. Like the keys, only the user can read it, tools cannot, and its secrets are blanked."""

import asyncio
import time
from pathlib import Path
from typing import Any

import msgspec
from mcp.client.oauth import StoreKey

from pi_agent.config.documents import without_version
from pi_agent.core.errors import AgentError
from pi_agent.core.files import locked, write_atomically

VERSION = 1


class _Tokens(msgspec.Struct, omit_defaults=True):
    """One value that the SDK has stored."""

    value: dict[str, Any]  # the SDK's own, kept as JSON so that `Secrets` can tell the tokens by their names
    expires: float | None = None


class TokenStore:
    """Keeps the SDK's tokens, as its `OAuthStore`. A lock makes sure that only one process spends a refresh token."""

    def __init__(self, file: Path) -> None:
        self._file = file

    async def get(self, key: StoreKey, /) -> str | None:
        return _text_of(self._load().get(str(key)))

    async def compare_and_set(self, key: StoreKey, expected: str | None, value: str | None, ttl: int | None, /) -> bool:
        return await asyncio.to_thread(self._replace, str(key), expected, value, ttl)

    def _replace(self, key: str, expected: str | None, value: str | None, ttl: int | None) -> bool:
        """Store a value, or delete it with None, if the stored one is still `expected`. Returns whether it was."""
        with locked(self._file.with_suffix(".lock")):
            records = self._load()
            if _text_of(records.pop(key, None)) != expected:
                return False
            if value is not None:
                expires = None if ttl is None else time.time() + ttl
                records[key] = _Tokens(msgspec.json.decode(value), expires)
            document = msgspec.json.encode({"version": VERSION, "records": records})
            write_atomically(self._file, msgspec.json.format(document))
            return True

    def _load(self) -> dict[str, _Tokens]:
        """The records that have not expired."""
        try:
            document = msgspec.json.decode(self._file.read_bytes(), type=dict[str, Any])
            listed = without_version(document, VERSION, self._file).get("records")
            records = msgspec.convert(listed, dict[str, _Tokens])
        except FileNotFoundError:
            return {}
        except ValueError as error:
            raise AgentError(f"{self._file} is damaged ({error}). Delete it, and sign in again.") from None
        return {key: record for key, record in records.items() if not record.expires or record.expires > time.time()}


def _text_of(record: _Tokens | None) -> str | None:
    return msgspec.json.encode(record.value).decode() if record else None
