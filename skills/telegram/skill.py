# /// script
# [tool.pi-agent]
# env = ["TELEGRAM_BOT_TOKEN", "TELEGRAM_BASE_URL"]
# ///
"""A channel for `pi-agent serve`: a Telegram bot. It polls, so it needs no public address."""

import json
import os
import re
from contextlib import suppress
from urllib.error import HTTPError
from urllib.parse import quote
from urllib.request import Request, urlopen

from pi_agent import AgentError, ChatFile, ChatMessage, Received, hookimpl

POLL_SECONDS = 50
FILE_KINDS = {
    "document": "file",
    "photo": "photo.jpg",
    "video": "video.mp4",
    "video_note": "video.mp4",
    "audio": "audio.mp3",
    "voice": "voice.ogg",
}
UNREADABLE_KINDS = ("sticker", "location", "contact", "poll", "dice")
# After a quiet week Telegram numbers its updates afresh, and an old offset would confirm them unseen. So a cursor
# counts only in the process that made it. What is then delivered twice is dropped by its id.
THIS_PROCESS = os.urandom(4).hex()


class TelegramError(AgentError):
    """A refusal from Telegram, with the seconds to wait if it named any."""

    def __init__(self, status: int, answer: dict):
        advice = " Check TELEGRAM_BOT_TOKEN." if status in (401, 404) else ""
        super().__init__(f"Telegram answered {status}: {answer.get('description', 'no reason given')}.{advice}")
        self.status = status
        self.retry_after = answer.get("parameters", {}).get("retry_after")


@hookimpl
def channel_receive(cursor: str, tokens: dict) -> Received:
    """Wait for new messages and button presses. Asking with an offset confirms all that came before it."""
    process, _, offset = cursor.partition(":")
    when = {"offset": int(offset)} if process == THIS_PROCESS else {"timeout": POLL_SECONDS}
    updates = call(tokens, "getUpdates", allowed_updates=["message", "callback_query"], **when)
    if not updates:
        return Received()
    messages = []
    for update in updates:
        message = None
        if "callback_query" in update:
            message = read_press(update["callback_query"])
            with suppress(AgentError):  # it only stops the button's spinner
                call(tokens, "answerCallbackQuery", callback_query_id=update["callback_query"]["id"])
        elif "message" in update:
            message = read_message(update["message"])
        if message:
            message.id += f"-{update['update_id']}"  # with a new bot, a chat's own numbers start again
            messages.append(message)
    return Received(messages, f"{THIS_PROCESS}:{updates[-1]['update_id'] + 1}")


@hookimpl
def channel_send(chat: str, text: str, buttons: dict, tokens: dict) -> float | str | None:
    # With a preview, Telegram would fetch any address that a web page has talked the model into writing.
    message = {"chat_id": int(chat), "text": text, "link_preview_options": {"is_disabled": True}}
    if buttons:
        rows = [[{"text": label, "callback_data": reply}] for label, reply in buttons.items()]
        message["reply_markup"] = {"inline_keyboard": rows}
    try:
        call(tokens, "sendMessage", **message)
    except TelegramError as error:
        return what_next(error)
    return None


@hookimpl
def channel_send_file(chat: str, name: str, data: bytes, tokens: dict) -> float | str | None:
    try:
        if name.lower().endswith((".png", ".jpg", ".jpeg")):
            with suppress(TelegramError):  # a picture that is too large or too narrow can still go as a document
                return upload(tokens, "photo", chat, name, data)
        return upload(tokens, "document", chat, name, data)
    except TelegramError as error:
        return what_next(error)


@hookimpl
def channel_fetch(file: str, tokens: dict) -> bytes:
    path = call(tokens, "getFile", file_id=file)["file_path"]
    return request(f"file/bot{tokens['TELEGRAM_BOT_TOKEN']}/{quote(path)}")


def read_message(message: dict) -> ChatMessage | None:
    """The text and files of a message, or None if no person wrote it, as with the news that someone has joined."""
    if "from" not in message or message["from"].get("is_bot") or "sender_chat" in message:
        return None
    text = message.get("text") or message.get("caption", "")
    found = from_user(message["message_id"], message["chat"], message["from"])
    found.text = re.sub(r"^(/\w+)@\w+", r"\1", text)  # in a group, a command carries the bot's name
    if "forward_origin" in message:  # someone else's words, which must not count as a command
        found.text = f"Forwarded:\n{text}"
    for kind, usual_name in FILE_KINDS.items():
        if kind in message:
            file = message[kind]
            if kind == "photo":
                file = file[-1]  # the largest of its sizes
            found.files.append(ChatFile(file["file_id"], file.get("file_name", usual_name), file.get("file_size", 0)))
    if any(kind in message for kind in UNREADABLE_KINDS):
        found.problem = "I can read only text, pictures and files."
    if found.text or found.files or found.problem:
        return found
    return None


def read_press(query: dict) -> ChatMessage | None:
    if "message" not in query or "data" not in query:
        return None
    found = from_user(f"press-{query['id']}", query["message"]["chat"], query["from"])
    found.text = query["data"]
    return found


def from_user(id: int | str, chat: dict, user: dict) -> ChatMessage:
    name = user.get("username") or user.get("first_name", "")
    return ChatMessage(str(id), str(chat["id"]), str(user["id"]), name=name, group=chat["type"] != "private")


def what_next(error: TelegramError) -> float | str:
    """The seconds to wait, or why this can never be sent. Any other failure may pass, and is raised."""
    if error.retry_after:
        return error.retry_after
    if error.status in (400, 403, 413):
        return str(error)
    raise error


def upload(tokens: dict, kind: str, chat: str, name: str, data: bytes) -> None:
    boundary = os.urandom(16).hex()
    name = re.sub(r'["\\\r\n]', "_", name)
    head = (
        f'--{boundary}\r\nContent-Disposition: form-data; name="chat_id"\r\n\r\n{chat}\r\n'
        f'--{boundary}\r\nContent-Disposition: form-data; name="{kind}"; filename="{name}"\r\n\r\n'
    )
    body = head.encode() + data + f"\r\n--{boundary}--\r\n".encode()
    request(f"bot{tokens['TELEGRAM_BOT_TOKEN']}/send{kind.title()}", body, f"multipart/form-data; boundary={boundary}")


def call(tokens: dict, method: str, **parameters):
    answer = request(f"bot{tokens['TELEGRAM_BOT_TOKEN']}/{method}", json.dumps(parameters).encode())
    return json.loads(answer)["result"]


def request(path: str, body: bytes | None = None, kind: str = "application/json") -> bytes:
    """Send one request to the Bot API. No error quotes the path, as it holds the token."""
    base = os.environ.get("TELEGRAM_BASE_URL") or "https://api.telegram.org"
    try:
        asked = Request(f"{base.rstrip('/')}/{path}", body, {"Content-Type": kind})
        with urlopen(asked, timeout=POLL_SECONDS + 20) as response:
            return response.read()
    except HTTPError as error:
        is_json = error.headers.get_content_type() == "application/json"
        raise TelegramError(error.code, json.load(error) if is_json else {}) from None
    except OSError as error:
        raise AgentError(f"{base} cannot be reached: {getattr(error, 'reason', error)}.") from None
