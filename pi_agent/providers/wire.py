"""What every wire protocol shares: reading a call's arguments, and judging an HTTP failure."""

import json
import re

from pi_agent.core.messages import ToolCall
from pi_agent.core.provider import Failure, ProviderError
from pi_agent.core.text import one_line

_OVERFLOW = re.compile(
    r"prompt is too long|request_too_large|context[ _](size|length|window|limit)|too many (tokens|images)", re.I
)
_REFUSED_PARTS: dict[Failure, re.Pattern[str]] = {
    "thinking": re.compile(r"signature|different conversation|encrypted.content|thinking.* cannot be modified", re.I),
    "inline_tools": re.compile(
        r"tool_addition|tool_removal|tool_reference|tool_name_conflict|inline.tool|defer_loading"
        r"|role.{0,40}system|system.{0,20}(role|message)|messages\.\d+\.role",
        re.I,
    ),
    "images": re.compile(r"image", re.I),
}


def parse_call(call_id: str, name: str, arguments: str) -> ToolCall:
    """Parse streamed arguments once, when they are complete."""
    try:
        parsed = json.loads(arguments.strip() or "{}", strict=False)
    except (ValueError, RecursionError) as error:
        return ToolCall(call_id, name, {}, f"This call did not run: its arguments are not valid JSON ({error}).")
    if not isinstance(parsed, dict):
        return ToolCall(call_id, name, {}, "This call did not run: its arguments must be one JSON object.")
    return ToolCall(call_id, name, parsed)


def http_failure(status: int, detail: str, retry_after: str | None, key_variable: str) -> ProviderError:
    """`detail` is all that the server said: its error's type, code and message."""
    if status == 401:
        return ProviderError(f"The server rejected the API key: set {key_variable} to a valid one.")
    message = f"The server answered {status}: {one_line(detail, 600)}"
    if status == 413 or (status in (400, 500) and _OVERFLOW.search(detail)):
        return ProviderError(message, "overflow")
    if status in (408, 409, 429) or status >= 500:
        seconds = float(retry_after) if retry_after and re.fullmatch(r"\d{1,9}(\.\d+)?", retry_after) else None
        return ProviderError(message, "transient", seconds)
    refused = (kind for kind, pattern in _REFUSED_PARTS.items() if status in (400, 422) and pattern.search(detail))
    return ProviderError(message, next(refused, "fatal"))


def missing_key(variable: str) -> ProviderError:
    return ProviderError(f"There is no API key: set {variable}, or run `pi-agent demo` to try the agent without one.")
