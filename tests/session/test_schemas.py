"""A schema in its plainest form, as an MCP server or pydantic may have written it."""

import copy

import pytest

from pi_agent.core.messages import ToolSpec
from pi_agent.session.schemas import plain_spec

NULL = {"type": "null"}
TEXT = {"type": "string"}


def plain(schema):
    before = copy.deepcopy(schema)
    result = plain_spec(ToolSpec("t", "", schema)).schema
    assert schema == before
    return result


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ({"$ref": "#/definitions/a~1b", "description": "D."}, {**TEXT, "enum": ["x"], "description": "D."}),
        ({"anyOf": [{"$ref": "#/definitions/a~1b"}, NULL], "default": None}, {**TEXT, "enum": ["x"]}),
        ({"type": ["string", "null"]}, TEXT),
        ({"anyOf": [TEXT, NULL], "default": "x"}, None),
        ({"properties": {"const": TEXT}, "default": {"const": 1}}, None),
        ({"anyOf": 3, "items": True, "properties": [], "required": True}, None),
    ],
)
def test_a_parameter_is_written_plainly_with_the_same_meaning(given, shown):
    schema = {"type": "object", "properties": {"p": given}, "definitions": {"a/b": {**TEXT, "const": "x"}}}
    assert plain(schema) == {"type": "object", "properties": {"p": shown or given}}


def test_a_required_parameter_may_still_be_null():
    schema = {"properties": {"p": {"anyOf": [TEXT, NULL]}}, "required": ["p"]}
    assert plain(schema) == schema


def test_a_schema_that_refers_to_itself_keeps_its_definitions():
    node = {"properties": {"next": {"$ref": "#/$defs/node"}}}
    definitions = {"$defs": {"node": node}}
    assert plain(node | definitions) == {"properties": {"next": node}} | definitions


def test_a_schema_that_would_explode_stays_as_it_is():
    levels = {f"d{n}": {"anyOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 9} for n in range(15)}
    schema = {"properties": {"p": {"$ref": "#/$defs/d0"}}, "$defs": levels}
    assert plain(schema) == schema
