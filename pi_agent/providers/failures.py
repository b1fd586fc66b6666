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
    headers = headers or {}
    detail = ": ".join(_words(body, "type", "code", "error_code", "message", "raw")) or str(body or "no reason given")
    if status == 401 or (status == 400 and _BAD_KEY.search(detail)):
        rejected = f"The server rejected the API key ({one_line(detail, 200).rstrip('.')})"
        return KeyRejected(f"{rejected}: {key_advice}" if key_advice else rejected)
    message = f"The server answered {status}: {one_line(detail, 600)}"
    if status == 413 or (status in (400, 422, 500) and _OVERFLOW.search(detail)):
        return ProviderError(message, "overflow")
    if _NO_VISION.search(detail):
        return ProviderError(message, "images")
    if _OUT_OF_FUNDS.search(detail):
        return ProviderError(message)
    passing = status in (408, 409, 429) or status >= 500
    if {"true": True, "false": False}.get(headers.get("x-should-retry", ""), passing):
        return ProviderError(message, "transient", _stated_delay(headers, body))
    refused = (kind for kind, pattern in _REFUSED_PARTS.items() if status in (400, 422) and pattern.search(detail))
    return ProviderError(message, next(refused, "fatal"))


def _stated_delay(headers: Mapping[str, str], body: object) -> float | None:
    """The seconds that the server asks for: in either header, as a date, or in Gemini's `retryDelay`."""
    from email.utils import mktime_tz, parsedate_tz

    number = r"\d{1,9}(?:\.\d+)?"
    if re.fullmatch(number, headers.get("retry-after-ms", "")):
        return float(headers["retry-after-ms"]) / 1000
    after = headers.get("retry-after", "")
    if re.fullmatch(number, after):
        return float(after)
    if re.search(r" \d{4} ", after) and (date := parsedate_tz(after)):
        return max(round(mktime_tz(date) - time.time(), 1), 0)
    in_body = re.search(rf"retryDelay\W{{1,8}}({number})s", str(body))
    return float(in_body[1]) if in_body else None


def stream_failure(event: object) -> ProviderError:
    name = " ".join(_words(event, "type", "code"))
    if code := re.search(r"\b[45]\d\d\b", name):
        return http_failure(int(code[0]), event)
    return http_failure(next((status for status, known in _STATUS_OF_NAME.items() if known.search(name)), 500), event)


def _words(body: object, *keys: str) -> list[str]:
    """The named fields of an error, however the server wrapped it. A bare string is a message."""
    while (isinstance(body, list) and body) or (isinstance(body, dict) and body.get("error")):
        body = body[0] if isinstance(body, list) else body["error"]
    if not isinstance(body, dict):
        return [str(body)] if body and "message" in keys else []
    tables = [table for table in (body, body.get("details"), body.get("metadata")) if isinstance(table, dict)]
    return list(dict.fromkeys(str(table[key]) for key in keys for table in tables if table.get(key)))
