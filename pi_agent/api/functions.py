"""Turns a typed Python function into a tool: its schema, its validated call and its result."""

from __future__ import annotations

import copy
import inspect
import json
import re
import traceback
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, get_type_hints

from pi_agent.api.context import Context
from pi_agent.api.decorators import Draft, Prompt, ToolOptions
from pi_agent.api.plain import fits, plain_schema, plain_types, required_names
from pi_agent.api.tools import Call, CommandResult, Output
from pi_agent.core.dialects import as_list, parsed_if_json
from pi_agent.core.errors import AgentError, explain
from pi_agent.core.messages import Content, Image, Json, Text, ToolSpec
from pi_agent.core.text import TOO_DEEP, is_too_deep, well_formed

if TYPE_CHECKING:
    import pydantic

_INJECTED = (Context, Context | None, Call)


class Function:
    """A function whose parameters the model fills in, except those of type `Context` or `Call`."""

    def __init__(self, target: Callable[..., Any]) -> None:
        if not inspect.isroutine(target):
            raise AgentError(f"{target!r} is not a function, so it has no name and docstring to offer.")
        self.target = target
        self.options: ToolOptions = getattr(target, "pi_agent_tool", ToolOptions())
        self.name = self.options.name or target.__name__
        self.command_name: str = getattr(target, "pi_agent_command", None) or target.__name__
        self.hints = get_type_hints(target, include_extras=True)
        signature = inspect.signature(target).parameters
        self.injected = {name: self.hints[name] for name in signature if self.hints.get(name) in _INJECTED}
        self.parameters = {name: value for name, value in signature.items() if name not in self.injected}
        self.description, self.documented = _read_docstring(inspect.getdoc(target) or "")

    @property
    def summary(self) -> str:
        return self.description.partition("\n")[0]

    @cached_property
    def model(self) -> type[pydantic.BaseModel]:
        """The pydantic model of its parameters."""
        import pydantic

        fields: dict[str, Any] = {}
        # Fields get neutral names, so that a parameter may be called `schema`, `json` or `_private`.
        for index, (name, parameter) in enumerate(self.parameters.items()):
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise AgentError(f"{self.name}: the model passes arguments by name, so `{parameter}` cannot be used.")
            hint = Annotated[self.hints.get(name, Any), pydantic.Field(alias=name)]  # type: ignore[valid-type]
            fields[f"p{index}"] = (hint, ... if parameter.default is parameter.empty else parameter.default)
        return pydantic.create_model(self.name, __config__=pydantic.ConfigDict(extra="forbid"), **fields)

    @cached_property
    def plain_types(self) -> dict[str, list[str]] | None:
        """The names of each parameter's types, if all are strings, numbers, booleans or None."""
        return plain_types(self.parameters, self.hints)

    @cached_property
    def spec(self) -> ToolSpec:
        """What the model is told of the tool."""
        if self.plain_types is None:
            schema = _without_titles(self.model.model_json_schema())
        else:
            schema = plain_schema(self.parameters, self.plain_types)
        for name, field in schema["properties"].items():
            note = self.documented.get(name) or _annotated_text(self.hints.get(name))
            if note:
                field.setdefault("description", note)
        return ToolSpec(self.name, self.options.description or self.description or self.name, schema)

    def bind(self, arguments: Json) -> Json:
        """Turn the model's arguments into the function's. Raises AgentError if they do not fit."""
        if self._needs_no_check(arguments):
            return self._with_defaults(arguments)
        values = self._parse(arguments)
        return {name: getattr(values, f"p{index}") for index, name in enumerate(self.parameters)}

    def validate(self, arguments: Json) -> Json:
        """What `bind` would give the function, as JSON data."""
        if self._needs_no_check(arguments):
            return self._with_defaults(arguments)
        return self._parse(arguments).model_dump(mode="json", by_alias=True, warnings=False, fallback=str)

    def _needs_no_check(self, arguments: Json) -> bool:
        """Whether they are plain, and already have the right types. Then no model need be built."""
        return self.plain_types is not None and fits(arguments, self.plain_types, required_names(self.parameters))

    def _with_defaults(self, arguments: Json) -> Json:
        return {name: arguments.get(name, parameter.default) for name, parameter in self.parameters.items()}

    def _parse(self, arguments: Json) -> pydantic.BaseModel:
        """Validate the model's arguments. If that fails, mend the slips that can mean only one thing, and try again."""
        import pydantic

        try:
            return self.model.model_validate(arguments)
        except pydantic.ValidationError as error:
            try:
                return self.model.model_validate(self._mend(arguments, error))
            except pydantic.ValidationError as remaining:
                raise AgentError(self._complaint(remaining)) from None

    def bind_text(self, text: str) -> Json:
        """A command takes the text after its name as its one parameter, if it has one."""
        return dict.fromkeys(list(self.parameters)[:1], text)

    def _mend(self, arguments: Json, error: pydantic.ValidationError) -> Json:
        """Mend three slips: null for a parameter with a default, JSON given as text, and one item for a list."""
        mended = copy.copy(arguments)
        for problem in error.errors():
            name, *deeper = problem["loc"]
            if deeper or name not in self.parameters or name not in mended:
                continue
            value = mended[str(name)]
            if value is None and self.parameters[str(name)].default is not inspect.Parameter.empty:
                del mended[str(name)]
            elif problem["type"] == "list_type":
                mended[str(name)] = as_list(value)
            elif problem["type"] in ("dict_type", "model_type"):
                mended[str(name)] = parsed_if_json(value)
        return mended

    def _complaint(self, error: pydantic.ValidationError) -> str:
        problems = [f"- {'.'.join(map(str, item['loc']))}: {item['msg']}" for item in error.errors()[:10]]
        schema = json.dumps(self.spec.schema)
        return "\n".join([f"Invalid arguments for {self.name}:", *problems, f"Call it with: {schema}"])


def _without_titles(schema: Json) -> Json:
    """Remove pydantic's titles, which repeat the names and cost tokens in every request."""
    for table in (schema, *schema.get("$defs", {}).values()):
        for part in (table, *table.get("properties", {}).values()):
            part.pop("title", None)
    return schema


def _read_docstring(docstring: str) -> tuple[str, dict[str, str]]:
    """Split a docstring into the tool's description and its parameters' descriptions."""
    heading = re.search(r"^(Args:|Arguments:|Parameters:?$|:param |@param )", docstring, re.MULTILINE)
    if not heading:
        return docstring, {}
    import docstring_parser

    parsed = docstring_parser.parse(docstring)
    description = docstring[: heading.start()].strip()
    if parsed.returns and parsed.returns.description:
        description += f"\nReturns: {parsed.returns.description}"
    notes = {item.arg_name: " ".join(item.description.split()) for item in parsed.params if item.description}
    return description, notes


def _annotated_text(hint: object) -> str:
    return next((item for item in getattr(hint, "__metadata__", ()) if isinstance(item, str)), "")


async def resolved(result: Any) -> object:
    """Await a function's result if it is `async`. The items of an async generator come as a list."""
    if inspect.isasyncgen(result):
        return [item async for item in result]
    return await result if inspect.isawaitable(result) else result


def to_command_result(value: object) -> CommandResult:
    """Turn what a command returned into its result. Anything unexpected becomes text."""
    if value is None or isinstance(value, Prompt | Draft):
        return value
    return str(value)


def to_output(value: object) -> Output:
    """Turn what a tool returned into its output. A string or a picture stays as it is, and anything else is JSON."""
    if isinstance(value, Output):
        return value
    if isinstance(value, list | tuple) and any(isinstance(item, Image) for item in value):
        return Output([_to_content(item) for item in value])
    return Output([_to_content(value)])


def _to_content(value: object) -> Content:
    """One value as a block of a tool's output."""
    if isinstance(value, Image):
        return value
    if isinstance(value, str):
        return Text(well_formed(value))
    if value is None or type(value) in (int, bool):  # spares a worker the import below
        return Text(json.dumps(value))
    if is_too_deep(value):
        raise AgentError(f"The tool ran, but its result is {TOO_DEEP}.")
    import pydantic_core

    return Text(pydantic_core.to_json(value, fallback=str).decode())


def describe_exception(error: BaseException) -> str:
    """The message of an AgentError; for any other, a traceback of the author's own frames."""
    if isinstance(error, AgentError):
        return well_formed(explain(error))
    report = traceback.TracebackException.from_exception(error)
    ours = re.compile(
        r"/pi_agent/(api|core|engine|extensions)/|threading.py$|/asyncio/|/concurrent/futures/|/pluggy/|^<frozen "
    )
    report.stack[:] = [frame for frame in report.stack if not ours.search(frame.filename)]
    return well_formed("".join(report.format()).strip())
