"""The SDK must behave the same with most of its import deferred. Each test needs an interpreter of its own."""

import json

import pytest

from pi_agent.providers.lean_sdk import _DeferringLoader
from tests.support import Cut, Hangup, HttpError, StreamError, call

INSTALL = "from pi_agent.cli.startup import speed_up_imports; speed_up_imports()\n"
UNKNOWN_RELEASE = "from pi_agent.providers import lean_sdk; lean_sdk.KNOWN_RELEASES['anthropic'] = '0.0.'\n"
REQUEST = {"model": "claude-opus-5-5", "max_tokens": 100, "messages": [{"role": "user", "content": "go"}]}

POST = f"""
import asyncio, json, sys
import anthropic

async def post(client):
    body, events = json.dumps({REQUEST} | {{"stream": True}}).encode(), anthropic.AsyncStream[object]
    try:
        stream = await client.post("/v1/messages", content=body, cast_to=object, stream=True, stream_cls=events)
        return [event["type"] async for event in stream][-1]
    except anthropic.APIStatusError as error:
        return [type(error).__name__, error.status_code, error.type, error.api_message]
    except anthropic.APIConnectionError as error:
        return type(error).__name__

async def main(count):
    async with anthropic.AsyncAnthropic(max_retries=0) as client:
        outcomes = [await post(client) for _ in range(count)]
    print(json.dumps([outcomes, sum(name.startswith("anthropic") for name in sys.modules)]))
"""


def test_installing_imports_no_sdk(python):
    assert not {"anthropic", "httpx2", "pydantic"} & set(
        python(INSTALL + "import json, sys; print(json.dumps([*sys.modules]))")
    )


def test_a_streamed_request_needs_few_modules(python, server):
    server.script("Hello.")
    outcomes, modules = python(INSTALL + POST + "asyncio.run(main(1))")
    assert outcomes == ["message_stop"]
    assert modules < 100


def test_a_release_that_is_not_known_runs_all_but_its_lists_of_names(python, server):
    server.script(HttpError(401, "authentication_error", "No."), "Hello.")
    ran_its_own_code = "assert '__getattr__' not in vars(anthropic.lib.credentials) and '__all__' in vars(anthropic)\n"
    outcomes, modules = python(UNKNOWN_RELEASE + INSTALL + POST + ran_its_own_code + "asyncio.run(main(2))")
    assert outcomes == [["AuthenticationError", 401, "authentication_error", "No."], "message_stop"]
    assert modules > 100


@pytest.mark.parametrize(
    ("source", "is_deferred"),
    [
        ("# Generated.\nfrom .a import (\n    A as A,\n)\n__all__ = ['A']\n", True),
        ("from .a import A\nA.build()\n", False),
    ],
)
def test_in_such_a_release_a_package_that_does_more_than_re_export_is_run(tmp_path, source, is_deferred):
    (tmp_path / "__init__.py").write_text(source)
    assert _DeferringLoader("types", str(tmp_path / "__init__.py")).only_re_exports() == is_deferred


def test_the_python_api_defers_too_and_leaves_the_program_a_whole_sdk(python, server, project):
    server.script("Hello.", "Again.")
    code = f"""
import asyncio, json, sys
from pi_agent import Agent

async def main():
    async with Agent.open(cwd=sys.argv[1]) as agent:
        return (await agent.prompt("Hi")).text

answer = asyncio.run(main())
modules = sum(name.startswith("anthropic") for name in sys.modules)
import anthropic
print(json.dumps([answer, modules < 100, anthropic.Anthropic().messages.create(**{REQUEST}).content[-1].text]))
"""
    assert python(code, project) == ["Hello.", True, "Again."]


def test_errors_keep_their_classes(python, server):
    server.script(HttpError(401, "authentication_error", "No."), HttpError(429, "rate_limit_error", "Wait."))
    server.script(StreamError(), Cut(), Hangup(), "Hello.")
    outcomes, _ = python(INSTALL + POST + "asyncio.run(main(6))")
    assert outcomes == [
        ["AuthenticationError", 401, "authentication_error", "No."],
        ["RateLimitError", 429, "rate_limit_error", "Wait."],
        ["APIStatusError", 200, "overloaded_error", "Overloaded"],
        "APIConnectionError",
        "APIConnectionError",
        "message_stop",
    ]


def test_a_plugin_can_use_the_rest_of_the_sdk(python, server):
    server.script(call("add", a=1))
    code = f"""
import json, anthropic
with anthropic.Anthropic().beta.messages.stream(**{REQUEST}) as stream:
    block = stream.get_final_message().content[-1]
cloud = anthropic.AnthropicFoundry(api_key="unused", base_url="http://127.0.0.1:0")
print(json.dumps([isinstance(block, anthropic.types.beta.BetaToolUseBlock), block.input, hasattr(anthropic, "Nope")]))
"""
    assert python(INSTALL + code) == [True, {"a": 1}, False]


def test_tracing_still_ends_its_spans(python, server):
    server.script("Hello.")
    tracer = """
from opentelemetry import trace
ended = []

class Span(trace.NonRecordingSpan):
    def is_recording(self): return True
    def end(self, end_time=None): ended.append(self)

class Tracer(trace.NoOpTracer, trace.NoOpTracerProvider):
    def get_tracer(self, *args, **kwargs): return self
    def start_span(self, *args, **kwargs): return Span(trace.SpanContext(1, 1, False))

trace.set_tracer_provider(Tracer())
"""
    create = f"import anthropic; anthropic.Anthropic().messages.create(**{REQUEST}); print(len(ended))"
    assert python(INSTALL + tracer + create) == 1


@pytest.mark.parametrize("module", ["lib.threads", "lib.tools._beta_runner", "lib.bedrock", "resources.beta.messages"])
def test_a_module_in_an_import_cycle_can_come_first(python, module):
    assert python(INSTALL + f"import anthropic.{module} as module; print(len(dir(module)))") > 10


def test_the_debug_log_still_works(python):
    code = "import anthropic, logging; print(logging.getLogger('anthropic').level)"
    assert python(INSTALL + code, ANTHROPIC_LOG="debug") == 10


def test_every_name_means_what_it_means_after_a_plain_import(python, tmp_path):
    listing = """
import json, sys, anthropic.resources
sdk = {name: vars(module) for name, module in sys.modules.items() if name.startswith("anthropic")}
print(json.dumps({name: [key for key in sdk[name] if key[0] != "_"] for name in sdk if "__path__" in sdk[name]}))
"""
    (tmp_path / "names").write_text(json.dumps(python(listing)))
    compare = """
import importlib, json, pathlib, sys
names = json.loads(pathlib.Path(sys.argv[1]).read_text())
names["anthropic"].remove("resources")  # the SDK's own lazy stand-in
found = {(p, key): getattr(importlib.import_module(p), key) for p in sorted(names, reverse=True) for key in names[p]}
for package in names:
    dir(sys.modules[package])  # runs the package's own code, which binds each name again
    assert "__getattr__" not in vars(sys.modules[package])
print(json.dumps([len(found), [key for (p, key), value in found.items() if vars(sys.modules[p])[key] is not value]]))
"""
    count, different = python(INSTALL + compare, tmp_path / "names")
    assert count > 5000 and different == ["finish_api_call_span"]  # it forwards to the real one
