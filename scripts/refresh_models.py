# /// script
# requires-python = ">=3.11"
# dependencies = ["genai-prices"]
# ///
"""Rewrites pi_agent/providers/prices.json from the genai-prices package, and prints what changed.

    uv run --upgrade --script scripts/refresh_models.py

The package takes too long to import for the agent to ask it at run time. What a model can do is not in its data:
that is kept by hand in models.toml.
"""

import json
import re
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

TABLE = Path(__file__).resolve().parent.parent / "pi_agent/providers/prices.json"
# For each of our providers: its name in the package, and the ids of its current models that can call tools.
WANTED = {
    "anthropic": ("anthropic", r"claude-[a-z]+-(4-[5-9]|([5-9]|\d\d)(-\d+)?)"),
    "openai": ("openai", r"gpt-(5\.[4-9]|([6-9]|\d\d)(\.\d+)?)(-(?!pro|cyber|rosalind|chat)[a-z]+)?"),
    "gemini": ("google", r"gemini-(3\.[5-9]|([4-9]|\d\d)(\.\d+)?)-(?!live|transcribe)[a-z]+(-lite)?"),
}
DEPRECATED = {"gemini-4-argon"}  # not yet marked in the package. They keep their price, and are listed last.
RATES = {"input": "input_mtok", "output": "output_mtok", "cache_read": "cache_read_mtok"}


def row(model, maker, now):
    """A model's window and its price in US dollars for a million tokens, as fields of core.provider.Model."""
    prices = model.get_prices(now)
    # Anthropic's cache writes follow from the input price and the cache's lifetime.
    fields = RATES if maker == "anthropic" else {**RATES, "cache_write": "cache_write_mtok"}
    rates = {name: getattr(prices, field, None) for name, field in fields.items()}
    rates["cache_read"] = rates["cache_read"] or rates["input"]
    rates = {name: rate for name, rate in rates.items() if rate is not None}
    price = {name: float(getattr(rate, "base", rate)) for name, rate in rates.items()}
    context = model.context_window
    tiers = {name: rate.tiers[0] for name, rate in rates.items() if getattr(rate, "tiers", None)}
    if tiers:
        start = min(tier.start for tier in tiers.values())
        factors = {round(float(tiers[name].price) / price[name], 6) if name in tiers else 1 for name in price}
        if len(factors) == 1:
            price |= {"long_after": start, "long_factor": factors.pop()}
        else:  # one factor cannot describe it, so the agent compacts before the higher price begins
            context = min(context or start, start)
    return {"context": context, "price": price} if context else {"price": price}


def newest_first(model):
    number = [int(part) for part in re.findall(r"\d+", model.id)]
    return bool(model.deprecated or model.id in DEPRECATED), [-part for part in [*number, 0][:2]], model.id


def build(providers, now):
    """`providers` maps the package's name for a provider to its models."""
    models = {}
    for maker, (source, pattern) in WANTED.items():
        chosen = sorted((model for model in providers[source] if re.fullmatch(pattern, model.id)), key=newest_first)
        models[maker] = {model.id: row(model, maker, now) for model in chosen}
    routed = [model for model in providers["openrouter"] if model.context_window and not model.deprecated]
    windows = {model.id: model.context_window for model in routed if re.fullmatch(r"[^:]+/[^:]+", model.id)}
    return {"models": models, "openrouter": dict(sorted(windows.items()))}


def as_text(data, indent=""):
    """JSON with one model on each line, so that a refresh makes a diff that can be read."""
    if not isinstance(data, dict) or "price" in data:
        return json.dumps(data)
    lines = [f"{indent} {json.dumps(key)}: {as_text(value, indent + ' ')}" for key, value in data.items()]
    return "{\n" + ",\n".join(lines) + f"\n{indent}}}"


def main():
    from genai_prices.data import providers

    now = datetime.now(UTC)
    table = build({provider.id: provider.models for provider in providers}, now)
    before = json.loads(TABLE.read_text())["models"] if TABLE.exists() else {}
    for maker, rows in table["models"].items():
        old = before.get(maker, {})
        for name in {**old, **rows}:
            if old.get(name) != rows.get(name):
                print(f"{maker}/{name}: {old.get(name, 'new')} -> {rows.get(name, 'gone')}")
    source = f"genai-prices {version('genai-prices')} (MIT licence), as of {now:%Y-%m-%d}"
    TABLE.write_text(as_text({"version": 1, "source": source, **table}) + "\n")


if __name__ == "__main__":
    main()
