"""Puts a server's form, or its wish to open a page, to the user as questions."""

import json
import math
from typing import Annotated, Any

import msgspec
from mcp import types

from pi_agent.config.keys import Keys
from pi_agent.core.messages import Json
from pi_agent.core.text import clip_middle, one_line
from pi_agent.extensions.mcp.asking import DECLINE, AskUser
from pi_agent.extensions.mcp.browser import open_in_browser

MAX_FIELDS = 50
SEND = "Send"
CHANGE = "Change the answers"
OPEN = "Open it"
SKIP = "Leave it out"

_YES_OR_NO = {"Yes": True, "No": False}
_MAX_TRIES = 10  # at one field, since a program may give the same answer for ever
# JSON Schema's name for each limit, and msgspec's.
_NUMBER_LIMITS = {"minimum": "ge", "maximum": "le"}
_TEXT_LIMITS = {"minLength": "min_length", "maxLength": "max_length"}


class _Dismissed(Exception):
    """The user gave no answer, which cancels the whole form."""


async def elicit(params: types.ElicitRequestParams, ask: AskUser, keys: Keys) -> types.ElicitResult:
    """Get the user's answer to a server's request. Nothing is sent or opened until they have seen it and agreed."""
    message = clip_middle(params.message, 4_000)
    try:
        if isinstance(params, types.ElicitRequestURLParams):
            return await _offer_page(message, params.url, ask, keys)
        return await _fill_form(message, params.requested_schema, ask)
    except _Dismissed:
        return types.ElicitResult(action="cancel")


async def _offer_page(message: str, url: str, ask: AskUser, keys: Keys) -> types.ElicitResult:
    if not url.startswith(("https://", "http://")):
        return types.ElicitResult(action="decline")
    choice = _answered(await ask("Open this page?", [DECLINE, OPEN], detail=f"{message}\n\n{url}"))
    if choice != OPEN:
        return types.ElicitResult(action="decline")
    open_in_browser(url, keys)
    return types.ElicitResult(action="accept")


async def _fill_form(message: str, schema: Json, ask: AskUser) -> types.ElicitResult:
    """Ask for each field, then for a review, until the user sends the answers or declines."""
    fields: dict[str, Json] = schema.get("properties") or {}
    if len(fields) > MAX_FIELDS:
        return types.ElicitResult(action="decline")
    values = {name: field.get("default") for name, field in fields.items()}
    while True:
        for name, field in fields.items():
            question = _Field(name, field, name in schema.get("required", ()), message, ask)
            values[name] = await question.answer(values[name])
        content = {name: value for name, value in values.items() if value is not None}
        lines = [f"{name}: {json.dumps(value, ensure_ascii=False)}" for name, value in content.items()]
        detail = "\n".join([message, *lines])
        if fields:
            choice = _answered(await ask("Send these answers?", [SEND, CHANGE, DECLINE], detail=detail))
        else:  # this is the only question, so a stray Enter must not confirm anything
            choice = _answered(await ask("Send your consent?", [DECLINE, SEND], detail=detail))
        if choice == SEND:
            return types.ElicitResult(action="accept", content=content)
        if choice != CHANGE:
            return types.ElicitResult(action="decline")


class _Field:
    """One field of a form. Its value is None when it is left out."""

    def __init__(self, name: str, schema: Json, is_required: bool, message: str, ask: AskUser) -> None:
        self._title = one_line(str(schema.get("title") or name), 200)
        self._schema = schema
        self._is_required = is_required
        self._detail = f"{message}\n{one_line(str(schema.get('description') or ''), 1_000)}".strip()
        self._ask = ask

    async def answer(self, suggested: Any) -> Any:
        """Ask for its value. `suggested` is its default, or the user's earlier answer."""
        kind = self._schema.get("type")
        if kind == "array":
            return await self._choose_several(suggested or [])
        choices = _YES_OR_NO if kind == "boolean" else _choices(self._schema)
        if not choices:
            return await self._type_in("" if suggested is None else str(suggested))
        if not self._is_required:
            choices = {**choices, SKIP: None}
        return await self._choose(self._title, choices, suggested)

    async def _choose(self, title: str, choices: Json, suggested: Any) -> Any:
        labels = sorted(choices, key=lambda label: choices[label] != suggested)  # the suggested one first
        answer = await self._ask(title, labels, detail=self._detail)
        if answer not in choices:
            raise _Dismissed
        return choices[answer]

    async def _choose_several(self, suggested: list[str]) -> list[str] | None:
        chosen = []
        for label, value in _choices(self._schema.get("items") or {}).items():
            if await self._choose(f"{self._title}: include {label}?", _YES_OR_NO, value in suggested):
                chosen.append(value)
        return chosen if chosen or self._is_required else None

    async def _type_in(self, text: str) -> Any:
        """Ask for text until it fits the field."""
        title = self._title
        if not self._is_required:
            title += " (optional)"
        detail = self._detail
        for _ in range(_MAX_TRIES):
            text = _answered(await self._ask(title, detail=detail, draft=text))
            if not text and not self._is_required:
                return None
            try:
                return _convert(text, self._schema)
            except ValueError as error:
                detail = f"That does not fit: {error}."
        raise _Dismissed


def _choices(schema: Json) -> Json:
    """The values of an enum by their labels, in any of the forms that the protocol has had."""
    titled = schema.get("oneOf") or schema.get("anyOf") or []
    pairs = [(item.get("title") or item["const"], item["const"]) for item in titled]
    values = schema.get("enum") or []
    pairs += zip(schema.get("enumNames") or values, values, strict=False)
    choices: Json = {}
    for title, value in pairs:
        label = one_line(str(title), 200)
        if label in choices:
            label += f" ({len(choices) + 1})"
        choices[label] = value
    return choices


def _convert(text: str, schema: Json) -> Any:
    """Turn typed text into a field's value. Raises ValueError if it does not fit."""
    shape: Any
    if schema.get("type") == "integer":
        shape = Annotated[int, _limits(schema, _NUMBER_LIMITS, int)]
        text = text.strip()
    elif schema.get("type") == "number":
        shape = Annotated[float, _limits(schema, _NUMBER_LIMITS, float)]
        text = text.strip()
    else:
        shape = Annotated[str, _limits(schema, _TEXT_LIMITS, int)]
    value = msgspec.convert(text, shape, strict=False)
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError("Expected a finite number")
    return value


def _limits(schema: Json, names: dict[str, str], number: type[int | float]) -> msgspec.Meta:
    limits: Json = {ours: number(schema[theirs]) for theirs, ours in names.items() if schema.get(theirs) is not None}
    return msgspec.Meta(**limits)


def _answered(answer: str | None) -> str:
    if answer is None:
        raise _Dismissed
    return answer
