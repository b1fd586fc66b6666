"""The script that refreshes the prices, on data in the shape of genai-prices'."""

import json
import runpy
from pathlib import Path
from types import SimpleNamespace as Data

SCRIPT = runpy.run_path(str(Path(__file__).parents[2] / "scripts/refresh_models.py"))


def model(model_id, window, *rates):
    prices = Data(**dict(zip(["input_mtok", "output_mtok", "cache_read_mtok"], rates, strict=False)))
    return Data(id=model_id, context_window=window, deprecated=None, get_prices=lambda _: prices)


def tiered(base, higher):
    return Data(base=base, tiers=[Data(start=100, price=higher)])


def test_new_models_are_found_and_a_higher_tier_is_never_underpriced():
    providers = {
        "anthropic": [model("claude-2", 9, 1, 1), model("claude-opus-7", 900, tiered(1, 5), tiered(2, 10))],
        "openai": [model("gpt-7-nova", 900, tiered(1, 2), tiered(2, 3), 0.5), model("gpt-7-image-1", 9, 1, 1)],
        "google": [model("gemini-5-iron", None, 1, 2)],
        "openrouter": [model("a/b", 77), model("a/b:free", 7)],
    }
    table = json.loads(SCRIPT["as_text"](SCRIPT["build"](providers, None)))
    opus = {"input": 1, "output": 2, "cache_read": 1, "long_after": 100, "long_factor": 5}
    assert table["models"] == {
        "anthropic": {"claude-opus-7": {"context": 900, "price": opus}},
        "openai": {"gpt-7-nova": {"context": 100, "price": {"input": 1, "output": 2, "cache_read": 0.5}}},
        "gemini": {"gemini-5-iron": {"price": {"input": 1, "output": 2, "cache_read": 1}}},
    }
    assert table["openrouter"] == {"a/b": 77}
