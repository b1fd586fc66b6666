"""Points each agent at the model's server, and reads its JSON events. Apart from that, each has its defaults."""

import json
from dataclasses import dataclass, field

import tomli_w

CONTEXT = 32_768  # what both agents are told of the window
MODEL = "local"


@dataclass
class Transcript:
    """A run, in the same form for both agents."""

    lines: list = field(default_factory=list)
    outputs: list = field(default_factory=list)
    answer: str = ""
    replies: int = 0
    is_finished: bool = False  # the model ended the run itself, with an answer

    def add_reply(self, blocks):
        self.replies += 1
        self.answer = "".join(block.get("text", "") for block in blocks)
        if self.answer:
            self.lines.append(f"MODEL: {self.answer}")
        calls = [block for block in blocks if "name" in block]
        self.lines += [f"CALL: {call['name']} {json.dumps(call.get('arguments', {}))}" for call in calls]

    def add_result(self, name, blocks, is_error):
        text = "".join(block.get("text", "") for block in blocks)
        if is_error:
            self.lines.append(f"ERROR: {text}")
        else:
            self.lines.append(f"RESULT: {text}")
            self.outputs.append((name, text))


def base_url(url, api):
    return url if api == "messages" else f"{url}/v1"


class PiAgent:
    name = "pi-agent"
    has_skills = True
    signs_of_a_reply = ("text_delta", "thinking_delta", "tool_call_begun", "reply")

    @staticmethod
    def home_files(url, api, max_tokens):
        endpoint = {
            "base_url": base_url(url, api),
            "api": {"chat": "chat", "messages": "anthropic"}[api],
            "context": CONTEXT,
            "max_output": max_tokens,
        }
        settings = {"model": f"llamacpp/{MODEL}", "endpoints": {"llamacpp": endpoint}}
        return {".pi-agent/config.toml": tomli_w.dumps(settings)}

    @staticmethod
    def read_event(event, transcript):
        match event["type"]:
            case "reply":
                transcript.add_reply(event["message"].get("content", []))
            case "tool_finished":
                result = event["result"]
                transcript.add_result(result["name"], result["content"], result.get("is_error"))
            case "notice" | "retry":
                transcript.lines.append(f"NOTICE: {event.get('text') or event['reason']}")
            case "done":
                transcript.is_finished = event["outcome"] == "finished"
                transcript.lines.append(f"END: {event['outcome']} {event['reason']}")


class Pi:
    name = "Pi"
    has_skills = False
    signs_of_a_reply = ("turn_start",)

    @staticmethod
    def home_files(url, api, max_tokens):
        provider = {
            "baseUrl": base_url(url, api),
            "api": {"chat": "openai-completions", "messages": "anthropic-messages"}[api],
            "apiKey": "none",
            "models": [{"id": MODEL, "contextWindow": CONTEXT, "maxTokens": max_tokens}],
        }
        # A model on a processor can be silent for minutes, while it reads the first prompt.
        settings = {"defaultProvider": "local", "defaultModel": MODEL, "httpIdleTimeoutMs": 0}
        return {
            ".pi/agent/models.json": json.dumps({"providers": {"local": provider}}),
            ".pi/agent/settings.json": json.dumps(settings),
        }

    @staticmethod
    def read_event(event, transcript):
        if event["type"] != "message_end":
            return
        message = event["message"]
        if message["role"] == "assistant":
            if message["stopReason"] != "error":
                transcript.add_reply(message["content"])
            transcript.is_finished = message["stopReason"] == "stop"
            if message["stopReason"] != "toolUse":
                transcript.lines.append(f"END: {message['stopReason']} {message.get('errorMessage', '')}")
        elif message["role"] == "toolResult":
            transcript.add_result(message["toolName"], message["content"], message["isError"])
