"""Reads the model table."""

import re
import tomllib
from dataclasses import replace
from functools import cache
from pathlib import Path

import msgspec

from pi_agent.config.settings import EFFORTS
from pi_agent.core.messages import Json, Usage
from pi_agent.core.provider import Model, Price

_MAKERS = {"anthropic": ["anthropic"], "responses": ["openai"], "chat": ["openai", "gemini"]}


@cache
def _table() -> Json:
    return tomllib.loads(Path(__file__).with_name("models.toml").read_text(encoding="utf-8"))


def _with_family(row: Json) -> Json:
    return _with_family(_table()["families"][row["like"]]) | row if "like" in row else row


def known_ids(provider: str) -> list[str]:
    return list(_table()["models"].get(provider) or _table()["resold"].get(provider, ()))


def base_id(model_id: str) -> str:
    """Without a date, or the prefix and version that a cloud adds."""
    return re.sub(r"^.*anthropic\.|([-@]\d{8}|-\d{4}-\d\d-\d\d)?(-v\d(:\d)?)?$", "", model_id)


@cache
def look_up(provider: str, model_id: str, api: str | None = None) -> Model:
    """A maker's model that someone else serves keeps its limits, but not its price or the maker's own betas."""
    rows, name = _table()["models"], base_id(model_id)
    maker = next((maker for maker in [provider, *_MAKERS.get(api or "", ())] if name in rows.get(maker, ())), None)
    row = (
        rows[maker][name]
        if maker
        else _table()["unlisted"].get("claude" if name.startswith("claude-") else provider, {})
    )
    model = msgspec.convert(_with_family(row) | {"provider": provider, "id": model_id}, Model)
    if maker in (provider, None):
        return model
    if (maker, api) == ("openai", "chat"):  # which refuses an effort beside tools
        model = replace(model, efforts=())
    price = _bedrock_price(model) if provider == "bedrock" else None
    stand_in = model.fallback_to and model_id.replace(name, model.fallback_to)
    return replace(model, price=price, inline_tools=False, fallback=False, fallback_to=stand_in)


def _bedrock_price(model: Model) -> Price | None:
    """The list price with global routing, and a tenth more in a region."""
    if not (price := model.price) or model.id.startswith("global."):
        return price
    regional = re.match(r"([a-z]{2}\.)?anthropic\.", model.id)
    rates = {rate: round(getattr(price, rate) * 1.1, 6) for rate in ("input", "output", "cache_read")}
    return replace(price, **rates) if regional else None


def priced(usage: Usage, model: Model) -> Usage:
    return msgspec.structs.replace(usage, cost=model.price.of(usage) if model.price else None)


def nearest_effort(model: Model, effort: str | None) -> str | None:
    """The highest level that the model has, up to the one asked for."""
    if effort is None or not model.efforts:
        return None
    allowed = [level for level in EFFORTS[: EFFORTS.index(effort) + 1] if level in model.efforts]
    return allowed[-1] if allowed else model.efforts[0]
