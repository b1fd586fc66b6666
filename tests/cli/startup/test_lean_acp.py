"""ACP's models must behave the same when they are built late. Each run needs an interpreter of its own."""

INSTALL = "from pi_agent.cli.startup import lean_acp; lean_acp.install()\n"
USE_A_MODEL = """
import json
from acp import schema
built = schema.PromptRequest.__pydantic_complete__
request = schema.PromptRequest.model_validate({"sessionId": "one", "prompt": [{"type": "text", "text": "go"}]})
print(json.dumps([built, request.model_dump(mode="json", by_alias=True, exclude_unset=True)]))
"""


def test_a_model_is_built_at_its_first_use_and_works_the_same(python):
    built_at_once, request = python(USE_A_MODEL)
    assert built_at_once
    assert python(INSTALL + USE_A_MODEL) == [False, request]
