"""Reads the model table: abilities from models.toml, and prices and windows from prices.json."""

import os
import re
import tomllib
from dataclasses import replace
from functools import cache
from pathlib import Path

import msgspec

from pi_agent.config.settings import EFFORTS
from pi_agent.core.messages import Json, Usage
from pi_agent.core.provider import Model, Price

_MAKER_BY_PREFIX = {"claude-": "anthropic", "gpt-": "openai", "gemini-": "gemini"}
_MAKERS_BY_API = {"anthropic": ["anthropic"], "responses": ["openai"], "chat": ["anthropic", "openai", "gemini"]}
_REGIONAL_PREMIUM = 1.1


@cache
def _abilities() -> Json:
    return tomllib.loads(Path(__file__).with_name("models.toml").read_text(encoding="utf-8"))


@cache
def _prices() -> Json:
    return msgspec.json.decode(Path(__file__).with_name("prices.json").read_bytes(), type=Json)


def known_ids(provider: str) -> list[str]:
    """The ids that the table lists for a provider."""
    return list(_prices()["models"].get(provider) or _abilities()["resold"].get(provider, ()))


def base_id(model_id: str) -> str:
    """The maker's short name for a model: its id without a date, or the prefix and version that a cloud adds."""
    return re.sub(r"^.*anthropic\.|([-@]\d{8}|-\d{4}-\d\d-\d\d)?(-v\d(:\d)?)?$", "", model_id)


def look_up(provider: str, model_id: str, api: str | None = None) -> Model:
    """What is known of a model at this provider. Where the provider is not its maker, the maker's limits apply."""
    if provider == "openrouter":
        return _at_openrouter(model_id)
    maker, row = _row(base_id(model_id), [provider, *_MAKERS_BY_API.get(api or "", ())])
    row = row or _with_family(_abilities()["unlisted"].get(provider, {}))
    model = msgspec.convert(row | {"provider": provider, "id": model_id}, Model)
    if maker and maker != provider:
        model = _resold(model, api)
    if api == "chat":
        # These servers host many makers' models, and OpenAI's own refuse an effort beside tools.
        efforts = model.efforts if maker in ("gemini", None) else ()
        return replace(model, efforts=efforts, inline_tools=False, redefines_tools=False, shares_thinking=False)
    return model


def _row(name: str, makers: list[str]) -> tuple[str | None, Json]:
    """Find a model's maker and its row. Returns `(None, {})` unless the table has it under one of these makers."""
    maker = next((maker for prefix, maker in _MAKER_BY_PREFIX.items() if name.startswith(prefix)), None)
    if maker is None or maker not in makers:
        return None, {}
    for pattern, row in _abilities()["models"][maker].items():
        if re.fullmatch(pattern, name):
            return maker, _with_family(row) | _prices()["models"][maker].get(name, {})
    return None, {}


def _with_family(row: Json) -> Json:
    """Fill in what a row leaves to the family that it is `like`."""
    if "like" not in row:
        return row
    return _with_family(_abilities()["families"][row["like"]]) | row


def _resold(model: Model, api: str | None) -> Model:
    """A maker's model, as a cloud or a gateway offers it."""
    # Foundry and Responses servers take a new tool's definition in a message; Bedrock and Vertex only its name.
    by_name = model.provider in ("bedrock", "vertex")
    appends = by_name or model.provider == "foundry" or api == "responses"
    return replace(
        model,
        price=_cloud_price(model),
        inline_tools=model.inline_tools and appends,
        inline_layout=2,
        redefines_tools=not by_name,
        fallback=False,
        fallback_to=model.fallback_to and model.id.replace(base_id(model.id), model.fallback_to),
        max_images=Model.max_images,
        max_image_bytes=Model.max_image_bytes,
    )


def _cloud_price(model: Model) -> Price | None:
    """The list price with global routing, and a tenth more in a region. Any other server's price is unknown."""
    if model.provider == "bedrock":
        is_global = model.id.startswith("global.")
        if not is_global and not re.match(r"([a-z]{2}\.)?anthropic\.", model.id):
            return None
    elif model.provider == "vertex":
        is_global = os.environ.get("CLOUD_ML_REGION", "global") == "global"
    elif model.provider == "foundry":
        is_global = True
    else:
        return None
    if is_global or not model.price:
        return model.price
    rates = {rate: getattr(model.price, rate) * _REGIONAL_PREMIUM for rate in ("input", "output", "cache_read")}
    return replace(model.price, **{rate: round(dollars, 6) for rate, dollars in rates.items()})


def _at_openrouter(model_id: str) -> Model:
    """What is known of OpenRouter's MAKER/NAME:VARIANT. The price counts only if a reply does not say what it cost."""
    listed = model_id.partition(":")[0]
    name = listed.rpartition("/")[2]
    if name.startswith("claude-"):
        name = name.replace(".", "-")
    _, row = _row(name, _MAKERS_BY_API["chat"])
    known = {key: row[key] for key in ("context", "max_output", "price") if key in row}
    if "price" not in known and listed in _prices()["openrouter"]:
        known["context"] = _prices()["openrouter"][listed]
    if listed != model_id:  # a variant, such as :free, has its own price
        known.pop("price", None)
    model = msgspec.convert(known | {"provider": "openrouter", "id": model_id}, Model)
    return replace(model, efforts=EFFORTS[:3], redefines_tools=False, shares_thinking=False, reports_cost=True)


def priced(usage: Usage, model: Model) -> Usage:
    """The same usage with its cost, which is None if the model's price is unknown."""
    cost = model.price.of(usage) if model.price else None
    return msgspec.structs.replace(usage, cost=cost)


def nearest_effort(model: Model, effort: str | None) -> str | None:
    """The highest level that the model has, up to the one asked for."""
    if effort is None or not model.efforts:
        return None
    allowed = [level for level in EFFORTS[: EFFORTS.index(effort) + 1] if level in model.efforts]
    return allowed[-1] if allowed else model.efforts[0]
