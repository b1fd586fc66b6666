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
_EXTRA_SECONDS = 5  # for which the tools wait for the other lists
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
    """A failure to list prompts or resources costs only those."""
    offered = client.server_capabilities
    listing = Listing(client.instructions or "")

    def note_lifetime(pages: list[Any], notifies: bool | None) -> None:
        for page in pages:
            # Zero is what servers say by default. One that announces its changes need not be asked at every prompt.
            if "ttl_ms" in page.model_fields_set and (page.ttl_ms or not notifies):
                seconds = max(min(page.ttl_ms, 10**12) / 1000, _MIN_FRESH_SECONDS)
                listing.expires = min(listing.expires, time.monotonic() + seconds)

    async def tools() -> None:
        if offered.tools:
            pages = await all_pages(client.list_tools)
            listing.tools = list({tool.name: tool for page in pages for tool in page.tools}.values())
            note_lifetime(pages, offered.tools.list_changed)

    async def prompts() -> None:
        if offered.prompts:
            pages = await _or_nothing(all_pages(client.list_prompts)) or []
            listing.prompts = [prompt for page in pages for prompt in page.prompts]
            note_lifetime(pages, offered.prompts.list_changed)

    async def resources() -> None:
        if offered.resources:  # many servers say so, and have none
            fixed, templates = await asyncio.gather(
                _or_nothing(client.list_resources()), _or_nothing(client.list_resource_templates())
            )
            listing.has_resources = bool((fixed and fixed.resources) or (templates and templates.resource_templates))
            note_lifetime([page for page in (fixed, templates) if page], offered.resources.list_changed)

    for outcome in await asyncio.gather(tools(), prompts(), resources(), return_exceptions=True):
        if isinstance(outcome, BaseException):
            raise outcome
    return listing


async def all_pages(fetch: Callable[..., Awaitable[Any]]) -> list[Any]:
    pages = [await fetch(cursor=None)]
    while pages[-1].next_cursor:
        if len(pages) == MAX_PAGES:
            raise AgentError(f"One of its lists does not end within {MAX_PAGES:,} pages.")
        pages.append(await fetch(cursor=pages[-1].next_cursor))
    return pages


async def _or_nothing(request: Awaitable[Any]) -> Any:
    try:
        return await asyncio.wait_for(request, _EXTRA_SECONDS)
    except Exception:
        return None
