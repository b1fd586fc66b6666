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
_NUMBER_LIMITS = {"minimum": "ge", "maximum": "le"}
_TEXT_LIMITS = {"minLength": "min_length", "maxLength": "max_length"}


class _Dismissed(Exception):
    pass


async def elicit(params: types.ElicitRequestParams, ask: AskUser, keys: Keys) -> types.ElicitResult:
    """Nothing is sent, or opened, until the user has seen it and agreed."""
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
    if _given(await ask("Open this page?", [DECLINE, OPEN], detail=f"{message}\n\n{url}")) != OPEN:
        return types.ElicitResult(action="decline")
    open_in_browser(url, keys)
    return types.ElicitResult(action="accept")


async def _fill_form(message: str, schema: Json, ask: AskUser) -> types.ElicitResult:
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
        options = [SEND, CHANGE, DECLINE] if fields else [DECLINE, SEND]  # a stray Enter must not confirm anything
        question_text = "Send these answers?" if fields else "Send your consent?"
        choice = _given(await ask(question_text, options, detail="\n".join([message, *lines])))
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

    async def answer(self, start: Any) -> Any:
        kind = self._schema.get("type")
        if kind == "array":
            return await self._choose_several(start or [])
        choices = _YES_OR_NO if kind == "boolean" else _choices(self._schema)
        if not choices:
            return await self._type_in("" if start is None else str(start))
        return await self._choose(self._title, choices if self._is_required else {**choices, SKIP: None}, start)

    async def _choose(self, title: str, choices: Json, start: Any) -> Any:
        labels = sorted(choices, key=lambda label: choices[label] != start)
        answer = await self._ask(title, labels, detail=self._detail)
        if answer not in choices:
            raise _Dismissed
        return choices[answer]

    async def _choose_several(self, start: list[str]) -> list[str] | None:
        chosen = []
        for label, value in _choices(self._schema.get("items") or {}).items():
            if await self._choose(f"{self._title}: include {label}?", _YES_OR_NO, value in start):
                chosen.append(value)
        return chosen if chosen or self._is_required else None

    async def _type_in(self, text: str) -> Any:
        title = self._title if self._is_required else f"{self._title} (optional)"
        detail = self._detail
        for _ in range(10):  # a program may give the same answer for ever
            text = _given(await self._ask(title, detail=detail, draft=text))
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
        choices[f"{label} ({len(choices) + 1})" if label in choices else label] = value
    return choices


def _convert(text: str, schema: Json) -> Any:
    """Raises ValueError if the text does not fit the field."""
    kind = {"integer": int, "number": float}.get(schema.get("type", ""), str)
    names = _TEXT_LIMITS if kind is str else _NUMBER_LIMITS
    bound = float if kind is float else int
    limits: Json = {ours: bound(schema[theirs]) for theirs, ours in names.items() if schema.get(theirs) is not None}
    shape: Any = Annotated[kind, msgspec.Meta(**limits)]
    value = msgspec.convert(text if kind is str else text.strip(), shape, strict=False)
    if kind is float and not math.isfinite(value):
        raise ValueError("Expected a finite number")
    return value


def _given(answer: str | None) -> str:
    if answer is None:
        raise _Dismissed
    return answer
