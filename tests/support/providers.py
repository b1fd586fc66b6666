"""Every built-in provider, each on its own strict server with its own dummy key."""

from contextlib import ExitStack
from dataclasses import dataclass

from tests.support.chat_server import ChatServer, GeminiServer, OllamaServer, OpenRouterServer
from tests.support.cloud_servers import BedrockServer, FoundryServer, VertexServer
from tests.support.messages_server import MessagesServer
from tests.support.responses_server import ResponsesServer


@dataclass(frozen=True)
class Offer:
    model: str
    server: type
    key_variable: str = ""
    url_variable: str = ""
    api: str = ""  # of an endpoint that is no preset


OFFERS = {
    "anthropic": Offer("claude-opus-5-5", MessagesServer, "ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL"),
    "bedrock": Offer("global.anthropic.claude-opus-5-5", BedrockServer, "AWS_BEARER_TOKEN_BEDROCK"),
    "vertex": Offer("claude-opus-5-5", VertexServer, "VERTEX_ACCESS_TOKEN"),
    "foundry": Offer("claude-opus-5-5", FoundryServer, "ANTHROPIC_FOUNDRY_API_KEY"),
    "my-messages": Offer("claude-sonnet-5", MessagesServer, "MY_MESSAGES_KEY", api="anthropic"),
    "openai": Offer("gpt-6.2-sol", ResponsesServer, "OPENAI_API_KEY", "OPENAI_BASE_URL"),
    "my-responses": Offer("gpt-6.2-sol", ResponsesServer, "MY_RESPONSES_KEY", api="responses"),
    "gemini": Offer("gemini-4-carbon", GeminiServer, "GEMINI_API_KEY"),
    "openrouter": Offer("some/model", OpenRouterServer, "OPENROUTER_API_KEY"),
    "ollama": Offer("some-model:8b", OllamaServer),
    "llamacpp": Offer("local", ChatServer),
    "my-chat": Offer("local", ChatServer, "MY_CHAT_KEY", api="chat"),
}
CLOUD_VARIABLES = {
    "AWS_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "CLOUD_ML_REGION": "global",
    "ANTHROPIC_VERTEX_PROJECT_ID": "scripted",
}


def model_of(name):
    return f"{name}/{OFFERS[name].model}"


class Providers(ExitStack):
    """`serve` starts a provider's server, and points the environment and the user's settings at it."""

    def __init__(self, config, setenv):
        super().__init__()
        self.servers = {}
        self._config, self._setenv = config, setenv
        config.write_text("checkpoints = false\n")
        for name, value in CLOUD_VARIABLES.items():
            setenv(name, value)

    def set(self, line):
        """Add a top-level setting."""
        self._config.write_text(f"{line}\n{self._config.read_text()}")

    def serve(self, name, *settings, keyless=False):
        offer = OFFERS[name]
        server = self.servers[name] = self.enter_context(offer.server())
        server.key = None if keyless or not offer.key_variable else f"dummy-key-of-{name}"
        lines = [f"[endpoints.{name}]", *settings]
        if server.key:
            self._setenv(offer.key_variable, server.key)
        if offer.url_variable:
            self._setenv(offer.url_variable, server.url)
        else:
            lines.append(f'base_url = "{server.url}"')
        if offer.api:
            lines += [f'api = "{offer.api}"', f'key_env = "{offer.key_variable}"' if server.key else ""]
        self._config.write_text(self._config.read_text() + "\n".join(lines) + "\n")
        return server
