"""The providers that are built in, and what the user must set up for each. Nothing here imports an SDK."""

import os
from importlib.util import find_spec
from pathlib import Path

from pi_agent.config.keys import Keys
from pi_agent.config.settings import Endpoint

PRESETS = {
    "anthropic": Endpoint(None, "anthropic", "ANTHROPIC_API_KEY"),
    "bedrock": Endpoint(None, "anthropic", "AWS_BEARER_TOKEN_BEDROCK"),
    "vertex": Endpoint(None, "anthropic", "VERTEX_ACCESS_TOKEN"),
    "foundry": Endpoint(None, "anthropic", "ANTHROPIC_FOUNDRY_API_KEY"),
    "openai": Endpoint(None, "responses", "OPENAI_API_KEY"),
    "gemini": Endpoint("https://generativelanguage.googleapis.com/v1beta/openai", "chat", "GEMINI_API_KEY"),
    "openrouter": Endpoint("https://openrouter.ai/api/v1", "chat", "OPENROUTER_API_KEY"),
    "ollama": Endpoint("http://127.0.0.1:11434/v1", "chat"),
    "llamacpp": Endpoint("http://127.0.0.1:8080/v1", "chat"),
}
CLOUDS = ("bedrock", "vertex", "foundry")
KEY_OPTIONAL = ("bedrock", "vertex")  # without one, the platform's own library finds credentials
LOCAL = ("ollama", "llamacpp")
URL_VARIABLES = {
    "anthropic": "ANTHROPIC_BASE_URL",
    "bedrock": "ANTHROPIC_BEDROCK_BASE_URL",
    "vertex": "ANTHROPIC_VERTEX_BASE_URL",
    "foundry": "ANTHROPIC_FOUNDRY_BASE_URL",
    "openai": "OPENAI_BASE_URL",
}
_EXTRAS = {"bedrock": ["botocore", "boto3"], "vertex": ["google", "google.auth", "requests"]}


def needs(name: str, endpoint: Endpoint, keys: Keys) -> str:
    """A sentence that says what the user must still set up, or nothing if the provider is ready."""
    if not all(map(find_spec, _EXTRAS.get(name, ()))):
        return f'Install pi-agent with its extra, as in `uv tool install ".[{name}]"` in a clone.'
    if name not in PRESETS and not endpoint.base_url:
        return f"Set base_url under [endpoints.{name}] in config.toml."
    missing = [variable for variable in _needed_variables(name, endpoint) if not keys.get(variable)]
    return f"Set {' and '.join(missing)}." if missing else ""


def _needed_variables(name: str, endpoint: Endpoint) -> list[str]:
    wanted = []
    can_do_without_key = name in KEY_OPTIONAL or (name == "anthropic" and _has_login())
    if endpoint.key_env and not can_do_without_key:
        wanted.append(endpoint.key_env)
    if name == "bedrock" and not os.environ.get("AWS_DEFAULT_REGION") and not _has_aws_config():
        wanted.append("AWS_REGION")
    elif name == "vertex":
        wanted += ["CLOUD_ML_REGION", "ANTHROPIC_VERTEX_PROJECT_ID"]
    elif name == "foundry" and not endpoint.base_url:
        wanted.append("ANTHROPIC_FOUNDRY_RESOURCE")
    return wanted


def _has_login() -> bool:
    """Whether Anthropic's SDK would find credentials other than a key: a token, a profile or federation."""
    folder = Path(os.environ.get("ANTHROPIC_CONFIG_DIR") or Path.home() / ".config/anthropic")
    variables = ("ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_PROFILE", "ANTHROPIC_FEDERATION_RULE_ID")
    on_disk = any(os.path.isfile(folder / name) for name in ("active_config", "configs/default.json"))
    return on_disk or any(map(os.environ.get, variables))


def _has_aws_config() -> bool:
    return os.path.isfile(os.environ.get("AWS_CONFIG_FILE") or Path.home() / ".aws/config")
