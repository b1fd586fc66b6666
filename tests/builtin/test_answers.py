"""Answers that fit a schema, through the Python API. The model is scripted."""

import json

import pytest
from pydantic import BaseModel, RootModel, field_validator

from pi_agent import AgentError, call, events
from pi_agent.builtin.answers.loading import load_schema
from tests.support.agents import open_bench

pytestmark = pytest.mark.anyio

COUNT = {"type": "object", "properties": {"count": {"type": "integer"}}, "required": ["count"]}


class Even(BaseModel):
    number: int

    @field_validator("number")
    @classmethod
    def is_even(cls, number):
        assert number % 2 == 0, "it is odd"
        return number


async def test_a_models_own_validators_judge_the_answer_and_hooks_hear_it_as_data(paths):
    watcher = """
        @hookimpl
        def on_event(event, context):
            if event["type"] == "done":
                context.show(repr(event["output"]))
    """
    async with open_bench(paths, '{"number": 3}', '{"number": 4}', skills={"w": watcher}, in_process=True) as bench:
        done = await bench.agent.prompt("Pick", output_schema=Even)
        await bench.agent.wait_until_idle()
    assert (done.outcome, done.output, done.text) == ("finished", Even(number=4), '{"number":4}')
    assert "$.number: Assertion failed, it is odd" in bench.told()
    assert [shown.text for shown in bench.of(events.Shown)] == ["{'number': 4}"]


async def test_each_prompt_has_its_own_schema_and_its_own_tries(paths):
    steps = ["a", "b", "c", '{"count": 1}', "a", "b", "c", "[2]", "Plain words."]
    async with open_bench(paths, *steps) as bench:
        first = await bench.agent.prompt("One", output_schema=COUNT)
        second = [event async for event in bench.agent.stream("Two", output_schema=RootModel[list[int]])][-1]
        third = await bench.agent.prompt("Three")
    assert (first.output, second.output.root) == ({"count": 1}, [2])
    assert (third.text, third.output) == ("Plain words.", None)
    assert "the output schema no longer apply" in bench.told()


@pytest.mark.parametrize(
    "reply", ['Here it is:\n```json\n{\n  "count": 2\n}\n```\nDone.', '```\n{"count": 2}\n```', ' {"count": 2}\n']
)
async def test_a_fence_or_spaces_cost_no_second_request(paths, reply):
    async with open_bench(paths, reply) as bench:
        assert (await bench.agent.prompt("Count", output_schema=COUNT)).text == '{"count":2}'


async def test_what_other_parsers_would_refuse_is_never_an_answer(paths):
    steps = ["NaN", "[1e999]", '"\\ud800"', "[" * 5000 + "]" * 5000]
    async with open_bench(paths, *steps) as bench:
        done = await bench.agent.prompt("Any", output_schema={})
    assert (done.outcome, done.text, done.output) == ("failed", "", None)
    assert "after 3 more tries" in done.reason and len(bench.model.requests) == 4


async def test_sub_agents_answer_in_words_and_other_hooks_still_judge(paths):
    skill = '''
        @tool
        def delegate(context: Context) -> str:
            """Ask a sub-agent."""
            return context.run_agent("Count")

        @hookimpl
        def before_finish(text):
            return "Count again." if "1" in text else None
    '''
    steps = [call("delegate"), "Two, I think.", '{"count": 1}', "Sorry.", '{"count": 2}']
    async with open_bench(paths, *steps, skills={"helper": skill}, in_process=True) as bench:
        done = await bench.agent.prompt("Count", output_schema=COUNT)
    assert done.output == {"count": 2}
    assert ["JSON Schema" in request.system for request in bench.model.requests[:2]] == [True, False]


async def test_a_commands_result_is_held_to_the_schema_too(paths):
    async with open_bench(paths) as bench:
        done = await bench.agent.prompt("/name mine", output_schema=COUNT)
    assert (done.outcome, done.text) == ("failed", "")


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        ("", "is empty"),
        ('{\n"type": “object”}', "line 2, column 9"),
        ('{"type": "object",}', "not valid JSON"),
        ('{"maximum": NaN}', "not valid JSON"),
        ("[" * 100_000, "not valid JSON"),
        ('["a"]', "one JSON object"),
        ('{"properties": {"a": {"type": "str"}}}', "at $.properties.a.type, 'str' is not one of ['array'"),
        ('{"pattern": "("}', "at $.pattern"),
        ('{"$schema": [], "type": "object"}', "$schema must be a string"),
        ('{"name": "review", "schema": {"type": "object"}}', "would accept any answer"),
        ('{"items": {"$ref": "#/$defs/gone"}}', "refers to '#/$defs/gone'"),
        ('{"items": {"$ref": "other.json"}}', "refers to 'other.json'"),
        ('{"$ref": "#"}', "round in a circle"),
        (json.dumps({"enum": ["x" * 200_000]}), "over the limit of 100 kB"),
    ],
    ids=lambda text: text[:30],
)
def test_a_bad_schema_file_is_named_with_its_fault(project, content, complaint):
    (project / "other.json").write_text("{}")
    (project / "schema.json").write_text(content)
    with pytest.raises(AgentError) as raised:
        load_schema(project / "schema.json")
    assert "schema.json" in str(raised.value) and complaint in str(raised.value)


def test_a_remote_reference_is_not_fetched(server, monkeypatch):
    fetched = []
    monkeypatch.setattr(server, "get", lambda path: fetched.append(path) or {})
    address = f"{server.url}/part.json"
    for schema in ({"$ref": address}, {"$ref": "#/parts/a", "parts": {"a": {"$ref": address}}}):
        with pytest.raises(AgentError, match="No other file or address is read"):
            load_schema(schema)
    assert not fetched


def test_an_older_draft_with_a_mark_and_references_to_itself(project):
    tree = {"type": "array", "items": [{"type": "string"}, {"$ref": "#/definitions/tree"}]}
    schema = {"$schema": "http://json-schema.org/draft-07/schema#", "definitions": {"tree": tree}, **tree}
    (project / "schema.json").write_text(json.dumps(schema, indent=2), "utf-8-sig", newline="\r\n")
    loaded = load_schema(project / "schema.json")
    assert loaded.parse('["a", ["b"]]') == ["a", ["b"]]
    with pytest.raises(AgentError, match=r"\$\[1\]\[0\]: 5 is not of type 'string'"):
        loaded.parse('["a", [5]]')


@pytest.mark.parametrize("source", [int, 5, Even(number=2), {"enum": [object()]}, "missing.json"])
def test_what_is_no_schema_is_refused(source):
    with pytest.raises(AgentError):
        load_schema(source)
