# /// script
# [tool.pi-agent]
# env = ["MATRIX_ACCESS_TOKEN", "MATRIX_HOMESERVER"]
# ///
"""A channel for `pi-agent serve`: a Matrix account. It joins the rooms that it is invited to."""

import json
import mimetypes
import os
from urllib.error import HTTPError
from urllib.parse import quote, urlencode
from urllib.request import Request, urlopen

from pi_agent import AgentError, ChatFile, ChatMessage, Received, hookimpl

POLL_SECONDS = 50
MAX_FILE_BYTES = 20_000_000  # the host's limit, past which nothing need be downloaded
RECENT_MILLISECONDS = 600_000  # on the very first start, anything older is history
CLIENT = "client/v3"
NOTHING = {"types": []}
EVENTS = {"types": ["m.room.message", "m.room.encrypted", "m.room.member"], "limit": 50}
FILTER = {
    "presence": NOTHING,
    "account_data": NOTHING,
    "room": {"timeline": EVENTS, "state": NOTHING, "ephemeral": NOTHING, "account_data": NOTHING},
}
ENCRYPTED = (
    "This room is encrypted, and I hold no keys, so I cannot read it. Encryption cannot be switched off again: "
    "please create a room without it, and invite me there."
)

own_ids: dict[str, str] = {}  # by token


class MatrixError(AgentError):
    """A refusal from the homeserver. It `is_final` if asking again cannot help."""

    def __init__(self, error: HTTPError):
        answer = json.load(error) if error.headers.get_content_type() == "application/json" else {}
        advice = " Check MATRIX_ACCESS_TOKEN." if error.code == 401 else ""
        super().__init__(f"The homeserver answered {error.code}: {answer.get('error', error.reason)}{advice}")
        self.is_final = error.code in (400, 403, 404, 413)
        self.retry_after = answer.get("retry_after_ms", 0) / 1000
        if error.headers.get("Retry-After", "").isdigit():
            self.retry_after = float(error.headers["Retry-After"])


@hookimpl
def channel_limit() -> int:
    return 10_000  # an event holds 65,536 bytes, and JSON can spell one byte with six


@hookimpl
def channel_receive(cursor: str, tokens: dict) -> Received:
    """Wait for new messages, and accept invitations. The cursor holds the account and its position in the sync."""
    token = tokens["MATRIX_ACCESS_TOKEN"]
    if token not in own_ids:
        own_ids[token] = call(token, "GET", "account/whoami")["user_id"]
    me = own_ids[token]
    account, _, position = cursor.partition(" ")
    if account != me:  # another account's position means nothing here
        position = ""
    since = {"since": position, "timeout": POLL_SECONDS * 1000} if position else {}
    news = call(token, "GET", "sync", filter=json.dumps(FILTER), **since)
    rooms = news.get("rooms", {})
    for room in rooms.get("invite", {}):
        call_if_allowed(token, "POST", f"{path_of(room)}/join", {})
    messages = []
    for room, joined in rooms.get("join", {}).items():
        events = new_events(token, room, joined.get("timeline", {}), position)
        found = [read_event(room, event) for event in since_arrival(events, me) if event["sender"] != me]
        if any(found):
            members = call_if_allowed(token, "GET", f"{path_of(room)}/joined_members").get("joined", {})
            for message in filter(None, found):
                message.group = members.keys() != {me, message.sender}
                messages.append(message)
    return Received(messages, f"{me} {news['next_batch']}")


@hookimpl
def channel_send(chat: str, text: str, id: str, tokens: dict) -> float | str | None:
    try:
        return send(tokens["MATRIX_ACCESS_TOKEN"], chat, id, {"msgtype": "m.text", "body": text})
    except MatrixError as error:
        return what_next(error)


@hookimpl
def channel_send_file(chat: str, name: str, data: bytes, id: str, tokens: dict) -> float | str | None:
    """Upload the file, then send a message that points to it."""
    token = tokens["MATRIX_ACCESS_TOKEN"]
    kind = mimetypes.guess_type(name)[0] or "application/octet-stream"
    content = {"msgtype": "m.image" if kind.startswith("image/") else "m.file", "body": name}
    content["info"] = {"mimetype": kind, "size": len(data)}
    try:
        stored = request(token, "POST", f"media/v3/upload?filename={quote(name)}", data, kind)
        return send(token, chat, id, content | {"url": json.loads(stored)["content_uri"]})
    except MatrixError as error:
        return what_next(error)


@hookimpl
def channel_fetch(file: str, tokens: dict) -> bytes:
    server, _, media = file.removeprefix("mxc://").partition("/")
    path = f"client/v1/media/download/{quote(server, safe='')}/{quote(media, safe='')}"
    return request(tokens["MATRIX_ACCESS_TOKEN"], "GET", path, most=MAX_FILE_BYTES + 1)


def new_events(token: str, room: str, timeline: dict, since: str) -> list[dict]:
    """A room's events since a position, oldest first. A sync holds only the last few, so the rest are paged in."""
    events = timeline.get("events", [])
    if not since:
        return [event for event in events if event.get("unsigned", {}).get("age", 0) < RECENT_MILLISECONDS]
    position = timeline.get("limited") and timeline.get("prev_batch")
    while position:
        span = {"from": position, "to": since, "dir": "b", "limit": 100}
        page = call_if_allowed(token, "GET", f"{path_of(room)}/messages", filter=json.dumps(EVENTS), **span)
        events = page.get("chunk", [])[::-1] + events
        position = page.get("chunk") and page.get("end")
    return events


def since_arrival(events: list[dict], me: str) -> list[dict]:
    """The events since this account was invited. What was said before then was not said to it."""
    start = 0
    for index, event in enumerate(events):
        was = event.get("unsigned", {}).get("prev_content", {}).get("membership")
        if event["type"] == "m.room.member" and event.get("state_key") == me and was not in ("invite", "join"):
            start = index
    return events[start:]


def read_event(room: str, event: dict) -> ChatMessage | None:
    """The message in an event, or None for an edit, another bot's notice and the like.

    Anyone can put anything in `content`, so none of its types is trusted.
    """
    message = ChatMessage(event["event_id"], room, event["sender"], name=event["sender"])
    content = event["content"]
    if event["type"] == "m.room.encrypted":
        message.problem = ENCRYPTED
        return message
    body = content.get("body")
    if event["type"] != "m.room.message" or not isinstance(body, str) or "m.new_content" in content:
        return None
    if content.get("msgtype") in ("m.image", "m.file", "m.audio", "m.video"):
        name = str(content.get("filename") or body)
        message.files = [ChatFile(str(content.get("url")), name)]
        if body != name:  # then it is a caption
            message.text = body
        return message
    if content.get("msgtype") == "m.notice":
        return None
    message.text = body
    return message


def send(token: str, room: str, id: str, content: dict) -> None:
    """Send a message once: the server ignores an id that it has seen. Empty mentions keep `@room` from alerting."""
    call(token, "PUT", f"{path_of(room)}/send/m.room.message/{id}", content | {"m.mentions": {}})


def what_next(error: MatrixError) -> float | str:
    """The seconds to wait, or why this can never be sent. Any other failure may pass, and is raised."""
    if error.retry_after:
        return error.retry_after
    if error.is_final:
        return str(error)
    raise error


def path_of(room: str) -> str:
    return f"rooms/{quote(room, safe='')}"


def call_if_allowed(token: str, method: str, path: str, body: dict | None = None, **query) -> dict:
    """Like `call`, but a final refusal gives nothing, so that one closed room does not hold up the others."""
    try:
        return call(token, method, path, body, **query)
    except MatrixError as error:
        if error.is_final:
            return {}
        raise


def call(token: str, method: str, path: str, body: dict | None = None, **query) -> dict:
    data = None if body is None else json.dumps(body).encode()
    return json.loads(request(token, method, f"{CLIENT}/{path}?{urlencode(query)}", data))


def request(
    token: str,
    method: str,
    path: str,
    data: bytes | None = None,
    kind: str = "application/json",
    most: int | None = None,
) -> bytes:
    """Send one request to the homeserver, and return at `most` so many bytes of its answer."""
    server = os.environ.get("MATRIX_HOMESERVER", "").rstrip("/")
    if not server.startswith(("https://", "http://")):
        raise AgentError("Set MATRIX_HOMESERVER to the homeserver's address, with its https://.")
    asked = Request(f"{server}/_matrix/{path}", data, {"Content-Type": kind}, method=method)
    asked.add_unredirected_header("Authorization", f"Bearer {token}")  # a download may lead to another host
    try:
        with urlopen(asked, timeout=POLL_SECONDS + 20) as response:
            return response.read(most)
    except HTTPError as error:
        raise MatrixError(error) from None
    except OSError as error:
        raise AgentError(f"{server} cannot be reached: {getattr(error, 'reason', error)}.") from None
