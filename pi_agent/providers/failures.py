"""Judges what a server said went wrong: whether to retry, compact, do without something, or give up."""

import re
import time
from collections.abc import Mapping

from pi_agent.core.provider import Failure, KeyRejected, ProviderError
from pi_agent.core.text import one_line

_BAD_KEY = re.compile(r"valid API key|API key not valid")  # Gemini says this with a 400
_OVERFLOW = re.compile(
    r"(prompt|input) (is )?too long|request_too_large|context[ _](size|length|window|limit)|too many (tokens|images)"
    r"|input token count|maximum (prompt|allowed input) length|reduce the length of the messages|model token limit"
    r"|prompt exceeds max length|body exceeds \d+ bytes|exceeds the limit of \d+|range of input length"
    r"|token limit exceeded",
    re.I,
)
# These come as a 429, but no wait mends them.
_OUT_OF_FUNDS = re.compile(
    r"insufficient_quota|spend[_ ]limit|credit_balance|usage[_ ]?limit|out of budget|budget has been exceeded"
    r"|spending cap",
    re.I,
)
_NO_VISION = re.compile(r"image input", re.I)  # a 500 from llama.cpp, and a 404 from OpenRouter
# How servers word the refusal of a part that a request can do without.
_REFUSED_PARTS: dict[Failure, re.Pattern[str]] = {
    "thinking": re.compile(
        r"signature|different conversation|encrypted.content|thinking.* cannot be modified|'reasoning'", re.I
    ),
    "inline_tools": re.compile(
        r"tool_addition|tool_removal|tool_reference|tool_name_conflict|inline.tool|defer_loading"
        r"|additional_tools|mid-conversation|invalid beta flag"
        r"|role.{0,40}system|system.{0,20}(role|message)|messages\.\d+\.role",
        re.I,
    ),
    "images": re.compile(r"\bimage|invalid_image", re.I),
}
# An error inside a stream comes after a 200, so its type or code stands in for the status.
_STATUS_OF_NAME = {
    429: re.compile(r"rate_limit|throttling", re.I),
    529: re.compile(r"overloaded"),
    403: re.compile(r"authentication|permission|billing|policy|mismatch"),
    400: re.compile(r"invalid|validation|context|too_large|not_found|image"),
}


def ended_early() -> ProviderError:
    return ProviderError("The reply ended early.", "bad_reply")


def http_failure(
    status: int, body: object, headers: Mapping[str, str] | None = None, key_advice: str = ""
) -> ProviderError:
    """The error for a refused request. Its `kind` says what may help. `key_advice` is shown if the key is to blame."""
    headers = headers or {}
    detail = ": ".join(_fields(body, "type", "code", "error_code", "message", "raw")) or str(body or "no reason given")
    if status == 401 or (status == 400 and _BAD_KEY.search(detail)):
        rejected = f"The server rejected the API key ({one_line(detail, 200).rstrip('.')})"
        if key_advice:
            rejected += f": {key_advice}"
        return KeyRejected(rejected)
    message = f"The server answered {status}: {one_line(detail, 600)}"
    if status == 413 or (status in (400, 422, 500) and _OVERFLOW.search(detail)):
        return ProviderError(message, "overflow")
    if _NO_VISION.search(detail):
        return ProviderError(message, "images")
    if _OUT_OF_FUNDS.search(detail):
        return ProviderError(message)
    if _is_transient(status, headers):
        return ProviderError(message, "transient", _stated_delay(headers, body))
    if status in (400, 422):
        for kind, pattern in _REFUSED_PARTS.items():
            if pattern.search(detail):
                return ProviderError(message, kind)
    return ProviderError(message)


def _is_transient(status: int, headers: Mapping[str, str]) -> bool:
    should_retry = headers.get("x-should-retry")
    if should_retry in ("true", "false"):
        return should_retry == "true"
    return status in (408, 409, 429) or status >= 500


def _stated_delay(headers: Mapping[str, str], body: object) -> float | None:
    """The seconds that the server asks for: in either header, as a date, or in Gemini's `retryDelay`."""
    from email.utils import mktime_tz, parsedate_tz

    number = r"\d{1,9}(?:\.\d+)?"
    if re.fullmatch(number, headers.get("retry-after-ms", "")):
        return float(headers["retry-after-ms"]) / 1000
    after = headers.get("retry-after", "")
    if re.fullmatch(number, after):
        return float(after)
    date = parsedate_tz(after)
    if date and re.search(r" \d{4} ", after):
        return max(round(mktime_tz(date) - time.time(), 1), 0)
    in_body = re.search(rf"retryDelay\W{{1,8}}({number})s", str(body))
    return float(in_body[1]) if in_body else None


def stream_failure(event: object) -> ProviderError:
    """The error for a failure that the server reported inside a stream."""
    name = " ".join(_fields(event, "type", "code"))
    return http_failure(_status_of(name), event)


def _status_of(name: str) -> int:
    code = re.search(r"\b[45]\d\d\b", name)
    if code:
        return int(code[0])
    for status, pattern in _STATUS_OF_NAME.items():
        if pattern.search(name):
            return status
    return 500


def _fields(body: object, *names: str) -> list[str]:
    """The values of these fields of an error, each once. A bare string counts as its message."""
    error = _unwrapped(body)
    if isinstance(error, dict):
        tables = [table for table in (error, error.get("details"), error.get("metadata")) if isinstance(table, dict)]
        values = [str(table[name]) for name in names for table in tables if table.get(name)]
        return list(dict.fromkeys(values))
    if error and "message" in names:
        return [str(error)]
    return []


def _unwrapped(body: object) -> object:
    """The error itself, which servers wrap in lists and under "error"."""
    while True:
        if isinstance(body, list) and body:
            body = body[0]
        elif isinstance(body, dict) and body.get("error"):
            body = body["error"]
        else:
            return body
