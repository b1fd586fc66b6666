"""Checks answers against a pydantic model."""

from collections.abc import Iterable

import pydantic

from pi_agent.builtin.answers.schemas import Mismatch, as_text
from pi_agent.core.errors import AgentError


class ModelSchema:
    """The class's own validators judge the answer too, and their messages go back to the model."""

    def __init__(self, model: type) -> None:
        if not issubclass(model, pydantic.BaseModel):
            raise AgentError(f"output_schema cannot be {model.__name__}, which is not a pydantic model.")
        self._model = model
        try:
            self.text = as_text(model.model_json_schema(), f"The schema of {model.__name__}")
        except pydantic.PydanticUserError as error:
            raise AgentError(f"{model.__name__} has no JSON Schema: {error.message}") from None

    def parse(self, answer: str) -> pydantic.BaseModel:
        try:
            return self._model.model_validate_json(answer)
        except pydantic.ValidationError as error:
            problems = (f"{_json_path(problem['loc'])}: {problem['msg']}" for problem in error.errors())
            raise Mismatch.listing(problems) from None


def _json_path(steps: Iterable[int | str]) -> str:
    return "$" + "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps)
