"""Checks answers against a JSON Schema. Nothing that a `$ref` names is ever fetched or opened."""

import json
from typing import Any

from jsonschema import Draft202012Validator
from jsonschema.exceptions import ValidationError, best_match
from jsonschema.validators import validator_for
from referencing import Registry, Resource
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from pi_agent.builtin.answers.schemas import Mismatch, as_text
from pi_agent.core.errors import AgentError
from pi_agent.core.text import clip_middle


class JsonSchema:
    """A schema of the draft that its `$schema` names, or else of 2020-12. `name` stands for it in errors."""

    def __init__(self, schema: object, name: str) -> None:
        self.text = as_text(schema, name)
        self._name = name
        schema = json.loads(self.text)  # what the model is shown, even if a caller's dict changes later
        if not isinstance(schema, dict):
            raise AgentError(f'{name} should hold one JSON object, such as {{"type": "array"}}.')
        draft = _checked_draft(schema, name)
        resource = Resource.from_contents(schema, default_specification=DRAFT202012)
        self._check_references(resource, Registry().resolver_with_root(resource))
        self._validator = draft(schema, registry=Registry())  # the default registry would download
        self._problems({})  # shows up a schema that only refers to itself

    def parse(self, answer: str) -> Any:
        value = json.loads(answer)
        problems = self._problems(value)
        if problems:
            raise Mismatch.listing(problems)
        return value

    def _problems(self, value: object) -> list[str]:
        try:
            errors = [best_match([error]) for error in self._validator.iter_errors(value)]
        except Unresolvable as error:
            raise self._unresolved(error.ref) from None
        except RecursionError:
            raise AgentError(f"{self._name} has references that go round in a circle.") from None
        return [f"{error.json_path}: {_explained(error)}" for error in errors]

    def _check_references(self, resource: Resource[Any], resolver: Any) -> None:
        """A reference that leads nowhere would otherwise show only when an answer reaches it."""
        reference = resource.contents.get("$ref") if isinstance(resource.contents, dict) else None
        if isinstance(reference, str):
            try:
                resolver.lookup(reference)
            except (Unresolvable, ValueError, TypeError):
                raise self._unresolved(reference) from None
        for part in resource.subresources():
            self._check_references(part, resolver.in_subresource(part))

    def _unresolved(self, reference: str) -> AgentError:
        return AgentError(
            f"{self._name} refers to {reference!r}, which is not in it. "
            "No other file or address is read, so put that part under $defs."
        )


def _explained(error: ValidationError) -> str:
    """What is wrong. Where the schema has alternatives, the library's own message only says that none fits."""
    alternatives = [alternative.message for alternative in error.context[:3]]
    return "; ".join(alternatives) or str(error.message)


def _checked_draft(schema: dict[str, Any], name: str) -> Any:
    """The validator's class for this schema. Raises AgentError if the schema breaks that draft's rules."""
    if not isinstance(schema.get("$schema", ""), str):
        raise AgentError(f"{name} is not a valid JSON Schema: $schema must be a string.")
    draft = validator_for(schema, default=Draft202012Validator)
    rules = draft(draft.META_SCHEMA, format_checker=draft.FORMAT_CHECKER, registry=Registry())
    try:
        fault = best_match(rules.iter_errors(schema))
    except RecursionError:
        raise AgentError(f"{name} is nested too deeply to be checked. Move its inner parts to $defs.") from None
    if fault:
        problem = clip_middle(_explained(fault), 300, " … ")
        raise AgentError(f"{name} is not a valid JSON Schema: at {fault.json_path}, {problem}.")
    if schema and not schema.keys() & draft.VALIDATORS.keys():
        raise AgentError(
            f'{name} would accept any answer, as it has no keyword such as "type" or "properties" at its top level. '
            "Give the JSON Schema itself, not an example or a wrapper around it."
        )
    return draft
