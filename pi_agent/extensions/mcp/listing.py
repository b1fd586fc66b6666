"""Asks a server what it offers."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

from mcp import Client, types

from pi_agent.core.errors import AgentError

MAX_PAGES = 1_000
_EXTRA_SECONDS = 5  # how long prompts and resources may hold up the tools
_MIN_FRESH_SECONDS = 1  # or a run with one prompt would fetch the lists twice


@dataclass
class Listing:
    """What a server offers. `expires` is when its `ttlMs` runs out, by `time.monotonic`."""

    instructions: str
    tools: list[types.Tool] = field(default_factory=list)
    prompts: list[types.Prompt] = field(default_factory=list)
    has_resources: bool = False
    expires: float = field(default=math.inf, compare=False)


async def fetch_listing(client: Client) -> Listing:
    """Fetch all the lists side by side. If that fails for prompts or resources, the server is used without them."""
    listing = Listing(client.instructions or "")
    fetches = [fetch(client, listing) for fetch in (_fetch_tools, _fetch_prompts, _look_for_resources)]
    for outcome in await asyncio.gather(*fetches, return_exceptions=True):
        if isinstance(outcome, BaseException):
            raise outcome
    return listing


async def _fetch_tools(client: Client, listing: Listing) -> None:
    offered = client.server_capabilities.tools
    if offered:
        pages = await all_pages(client.list_tools)
        by_name = {tool.name: tool for page in pages for tool in page.tools}
        listing.tools = list(by_name.values())
        _note_expiry(listing, pages, offered.list_changed)


async def _fetch_prompts(client: Client, listing: Listing) -> None:
    offered = client.server_capabilities.prompts
    if offered:
        pages = await _or_nothing(all_pages(client.list_prompts)) or []
        listing.prompts = [prompt for page in pages for prompt in page.prompts]
        _note_expiry(listing, pages, offered.list_changed)


async def _look_for_resources(client: Client, listing: Listing) -> None:
    """Find out whether there are any. Many servers say that they offer resources, and have none."""
    offered = client.server_capabilities.resources
    if offered:
        fixed, templates = await asyncio.gather(
            _or_nothing(client.list_resources()), _or_nothing(client.list_resource_templates())
        )
        listing.has_resources = bool((fixed and fixed.resources) or (templates and templates.resource_templates))
        _note_expiry(listing, [page for page in (fixed, templates) if page], offered.list_changed)


def _note_expiry(listing: Listing, pages: list[Any], announces_changes: bool | None) -> None:
    """Make the listing expire no later than any of these pages."""
    for page in pages:
        if "ttl_ms" not in page.model_fields_set:
            continue
        # Zero is what servers say by default. One that announces its changes need not be asked at every prompt.
        if page.ttl_ms or not announces_changes:
            seconds = max(min(page.ttl_ms, 10**12) / 1000, _MIN_FRESH_SECONDS)
            listing.expires = min(listing.expires, time.monotonic() + seconds)


async def all_pages(fetch: Callable[..., Awaitable[Any]]) -> list[Any]:
    """Follow a list's cursor to its end. Raises AgentError if it seems to have none."""
    pages = [await fetch(cursor=None)]
    while pages[-1].next_cursor:
        if len(pages) == MAX_PAGES:
            raise AgentError(f"One of its lists does not end within {MAX_PAGES:,} pages.")
        pages.append(await fetch(cursor=pages[-1].next_cursor))
    return pages


async def _or_nothing(request: Awaitable[Any]) -> Any:
    """The result, or None if the request fails or is slow."""
    try:
        return await asyncio.wait_for(request, _EXTRA_SECONDS)
    except Exception:
        return None
