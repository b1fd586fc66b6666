"""Reads the model table."""

import re
import tomllib
from functools import cache
from pathlib import Path

import msgspec

from pi_agent.config.settings import EFFORTS
from pi_agent.core.messages import Json, Usage
from pi_agent.core.provider import Model


@cache
def _table() -> Json:
    return tomllib.loads(Path(__file__).with_name("models.toml").read_text(encoding="utf-8"))


def _with_family(row: Json) -> Json:
    return _with_family(_table()["families"][row["like"]]) | row if "like" in row else row


def known_ids(provider: str) -> list[str]:
    return list(_table().get(provider, ()))


def look_up(provider: str, model_id: str) -> Model:
    """The model's row, also for an id that ends in a date. An unknown model gets cautious defaults."""
    row = _table().get(provider, {}).get(re.sub(r"-\d{8}$", "", model_id), {})
    return msgspec.convert(_with_family(row) | {"provider": provider, "id": model_id}, Model)


def priced(usage: Usage, model: Model) -> Usage:
    return msgspec.structs.replace(usage, cost=model.price.of(usage) if model.price else None)


def nearest_effort(model: Model, effort: str | None) -> str | None:
    """The highest level that the model has, up to the one asked for."""
    if effort is None or not model.efforts:
        return None
    allowed = [level for level in EFFORTS[: EFFORTS.index(effort) + 1] if level in model.efforts]
    return allowed[-1] if allowed else model.efforts[0]
