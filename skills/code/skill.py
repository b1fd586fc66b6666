"""Lets the model call tools from Python, so that only what a script prints enters the conversation."""

import io
import itertools
import linecache
import sys
import threading
import traceback
from collections.abc import Callable
from typing import Any

from pi_agent import AgentError, Context, hookimpl, tool

MAX_PRINTED = 1_000_000  # characters
LOST = "[Python has restarted, so the names from earlier calls are gone.]\n"

namespaces: dict[str, dict[str, Any]] = {}  # by session, as each sub-agent has its own
script_numbers = itertools.count(1)


class Tools:
    """`tools.NAME(...)`, or `tools["NAME"](...)`, calls a tool through the same guards as the model."""

    def __init__(self, context: Context) -> None:
        self._context = context

    def __getitem__(self, name: str) -> Callable[..., str]:
        def call(*values: Any, **arguments: Any) -> str:
            return self._context.call_tool(name, **self._by_name(name, values), **arguments)

        return call

    def __getattr__(self, name: str) -> Callable[..., str]:
        if name.startswith("_"):
            raise AttributeError(name)
        return self[name]

    def __dir__(self) -> list[str]:
        return [item["name"] for item in self._context.tools()]

    def _by_name(self, name: str, values: tuple[Any, ...]) -> dict[str, Any]:
        """Give positional arguments the names of the tool's parameters."""
        if not values:
            return {}
        schemas = {item["name"]: item["schema"] for item in self._context.tools()}
        parameters = list(schemas.get(name, {}).get("properties", ()))
        if name in schemas and len(values) > len(parameters):
            raise TypeError(f"tools.{name} takes only: {', '.join(parameters) or 'no arguments'}")
        return dict(zip(parameters, values, strict=False))


class Printed(io.TextIOBase):
    """Stands in for stdout and stderr. Calls can overlap, so each has its own text, which its thread writes to."""

    encoding = "utf-8"

    def __init__(self) -> None:
        self.by_thread: dict[int, list[io.StringIO]] = {}

    def writable(self) -> bool:
        return True

    def write(self, text: str) -> int:
        running = [calls[-1] for calls in list(self.by_thread.values()) if calls]
        # A thread that a script has started prints to the newest call.
        for target in (self.by_thread.get(threading.get_ident()) or running)[-1:]:
            room = MAX_PRINTED - target.tell()
            if len(text) <= room:
                target.write(text)
            elif room >= 0:
                target.write(f"{text[:room]}\n[The rest was not kept.]")
        return len(text)


printed = Printed()


@tool(timeout=600)
def python(code: str, context: Context) -> str:
    """Run Python, and get only what it prints. Variables and functions last from call to call.

    In it, tools.NAME(argument=...) calls any other tool and returns its text, or raises AgentError.
    Use it for loops over many calls, and to filter or count results that you need not see whole.
    """
    output = io.StringIO()
    if context.session_id not in namespaces:
        namespaces[context.session_id] = {"__name__": "__main__", "AgentError": AgentError, "tools": Tools(context)}
        if context.state.get("used_in") == context.session_id:
            output.write(LOST)
    namespace = namespaces[context.session_id]
    if isinstance(namespace.get("tools"), Tools):
        namespace["tools"]._context = context  # also for `read = tools.read` of an earlier call
    else:
        namespace["tools"] = Tools(context)
    calls = printed.by_thread.setdefault(threading.get_ident(), [])
    calls.append(output)
    sys.stdout = sys.stderr = printed
    try:
        error = run(code, namespace)
    finally:
        calls.pop()
        if not calls:
            del printed.by_thread[threading.get_ident()]
    if error:
        raise AgentError(output.getvalue() + error)
    context.state["used_in"] = context.session_id
    return output.getvalue() or "(It printed nothing.)"


def run(code: str, namespace: dict[str, Any]) -> str:
    """Run a script. If it fails, return the traceback of its own lines."""
    name = f"<script {next(script_numbers)}>"
    linecache.cache[name] = (len(code), None, code.splitlines(keepends=True), name)
    try:
        exec(compile(code, name, "exec"), namespace)
    except (Exception, SystemExit) as error:
        if isinstance(error, SystemExit) and not error.code:
            return ""
        report = traceback.TracebackException.from_exception(error)
        report.stack[:] = [frame for frame in report.stack if frame.filename.startswith("<script ")]
        return "".join(report.format())
    return ""


@hookimpl
def on_end(context: Context) -> None:
    namespaces.pop(context.session_id, None)
