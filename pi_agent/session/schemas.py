"""Writes a tool's schema in the plainest form, as many chat templates show the model nothing else."""

from typing import Any

from msgspec.structs import replace

from pi_agent.core.messages import Json, ToolSpec

_MOST_PARTS = 5_000  # references can multiply a small schema beyond any size
_DEEPEST = 40
_DEFINITIONS = ("$defs", "definitions")
_HOLD_ONE = ("items", "additionalProperties", "not")
_HOLD_LIST = ("anyOf", "oneOf", "allOf", "prefixItems")


class _TooLarge(Exception):
    """The rewritten schema would have too many parts, or be too deep."""


def plain_spec(spec: ToolSpec) -> ToolSpec:
    """The same tool, with its schema in the plainest form.

    References are inlined, `const` becomes `enum`, and an optional parameter has no second type for null. A schema that
    refers to itself keeps that reference, and one that would grow too large stays as it is.
    """
    try:
        return replace(spec, schema=_Rewriter(spec.schema).rewrite())
    except _TooLarge:
        return spec


class _Rewriter:
    """Rewrites one schema, and counts its parts on the way."""

    def __init__(self, root: Json) -> None:
        self._root = root
        self._parts = 0

    def rewrite(self) -> Json:
        schema: Json = self._plain({key: self._root[key] for key in self._root if key not in _DEFINITIONS}, ("#",), 0)
        if "'$ref'" in repr(schema):
            schema |= {key: self._root[key] for key in _DEFINITIONS if key in self._root}
        return schema

    def _plain(self, schema: Any, inside: tuple[str, ...], depth: int) -> Any:
        """Rewrite one part. `inside` holds the references that are being expanded."""
        if not isinstance(schema, dict):
            return schema
        self._parts += 1
        if self._parts > _MOST_PARTS or depth > _DEEPEST:
            raise _TooLarge
        reference = schema.get("$ref")
        if isinstance(reference, str) and reference not in inside:
            target = self._target(reference)
            if target:
                return self._plain(target | _without(schema, "$ref"), (*inside, reference), depth + 1)

        def plain(part: Any) -> Any:
            return self._plain(part, inside, depth + 1)

        result = dict(schema)
        for key, value in schema.items():
            if key in _HOLD_ONE:
                result[key] = plain(value)
            elif key in _HOLD_LIST and isinstance(value, list):
                result[key] = [plain(part) for part in value]
            elif key == "properties" and isinstance(value, dict):
                result[key] = {name: plain(part) for name, part in value.items()}
        if "const" in result:
            result["enum"] = [result.pop("const")]
        _drop_needless_nulls(result)
        return result

    def _target(self, reference: str) -> Json | None:
        if not reference.startswith("#/"):
            return None
        found: Any = self._root
        for step in reference[2:].split("/"):
            if not isinstance(found, dict):
                return None
            found = found.get(step.replace("~1", "/").replace("~0", "~"))
        return found if isinstance(found, dict) else None


def _drop_needless_nulls(schema: Json) -> None:
    """Remove null from the parameters for which it means the same as leaving them out."""
    properties = schema.get("properties")
    required = schema.get("required", [])
    if not isinstance(properties, dict) or not isinstance(required, list):
        return
    for name, part in properties.items():
        if isinstance(part, dict) and name not in required and part.get("default") is None:
            properties[name] = _without_null(_without(part, "default"))


def _without_null(schema: Json) -> Json:
    """The schema without null among its types or its choices."""
    kinds = schema.get("type")
    if isinstance(kinds, list):
        others = [kind for kind in kinds if kind != "null"]
        if others:
            return schema | {"type": others[0] if len(others) == 1 else others}
    choices = schema.get("anyOf")
    if not isinstance(choices, list):
        return schema
    others = [choice for choice in choices if choice != {"type": "null"}]
    if len(others) == 1 and isinstance(others[0], dict):
        return others[0] | _without(schema, "anyOf")
    return schema | {"anyOf": others or choices}


def _without(schema: Json, key: str) -> Json:
    return {other: value for other, value in schema.items() if other != key}
