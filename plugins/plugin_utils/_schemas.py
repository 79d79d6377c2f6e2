"""Validation with jsonschema, on the controller. A schema in schemas/ refers to another by its file name."""

import functools
import json
from collections.abc import Iterator, Mapping
from types import ModuleType
from typing import TYPE_CHECKING, Any

from ..module_utils._common.errors import EbbtideError
from ..module_utils._common.problems import Problem, find_closest_match
from ..module_utils._common.schema import SCHEMA_DIRECTORY
from ..module_utils._common.schema_validation import TYPE_DESCRIPTIONS, Schema, Violation
from ..module_utils._common.secrets import MASK

if TYPE_CHECKING:
    from jsonschema import ValidationError
    from jsonschema.protocols import Validator

_BOUND_MESSAGES = {
    "minimum": ("too small", "at least {}"),
    "maximum": ("too large", "at most {}"),
    "exclusiveMinimum": ("too small", "more than {}"),
    "exclusiveMaximum": ("too large", "less than {}"),
    "minLength": ("too short", "at least {} characters"),
    "maxLength": ("too long", "at most {} characters"),
    "minItems": ("too short", "at least {} items"),
    "maxItems": ("too long", "at most {} items"),
    "maxProperties": ("too long", "at most {} entries"),
}


@functools.cache
def load_schema(name: str) -> dict[str, Any]:
    """Return schemas/NAME.json with its `$ref`s unresolved. The result is cached, so callers must not modify it."""
    schema: dict[str, Any] = json.loads((SCHEMA_DIRECTORY / f"{name}.json").read_bytes())
    return schema


def validate_against_schema(name: str, instance: Any, prefix: str = "") -> list[Problem]:
    """Return every violation of the schema `name`, which may end in a JSON pointer: `pool#/$defs/text`.

    A schema's `x-fix` replaces the default fix, and `writeOnly` masks the value.
    """
    problems = (
        problem
        for error in _get_validator(name).iter_errors(instance)
        for problem in _convert_validation_error(error, prefix)
    )
    return list(dict.fromkeys(problems))


def find_violations_with_jsonschema(schema: Schema, value: Any) -> Iterator[Violation]:
    """The controller's `validator` for `validate_settings`."""
    for error in _import_jsonschema().Draft202012Validator(schema).iter_errors(value):
        yield Violation(tuple(error.absolute_path), error.validator, error.schema, error.instance)


def _import_jsonschema() -> ModuleType:
    """Import lazily, so that a controller without jsonschema gets a message instead of a plugin load error."""
    try:
        import jsonschema
        import referencing  # noqa: F401  # Absent with jsonschema before 4.18.
    except ImportError as error:
        raise EbbtideError("The controller's Python lacks jsonschema. Run `pip install -U jsonschema`.") from error
    return jsonschema


@functools.cache
def _get_validator(name: str) -> Validator:
    jsonschema = _import_jsonschema()
    import referencing

    @functools.cache
    def load_resource(file_name: str) -> referencing.Resource[Any]:
        return referencing.Resource.from_contents(load_schema(file_name.removesuffix(".json")))

    file_stem, _, pointer = name.partition("#")
    registry: referencing.Registry[Any] = referencing.Registry(retrieve=load_resource)  # type: ignore[call-arg]
    validator: Validator = jsonschema.Draft202012Validator({"$ref": f"{file_stem}.json#{pointer}"}, registry=registry)
    return validator


def _convert_validation_error(error: ValidationError, prefix: str) -> Iterator[Problem]:
    """Replace jsonschema's message, which quotes a possibly secret value and suggests no fix."""
    path = [prefix] * bool(prefix) + [str(step) for step in error.absolute_path]
    schema = error.schema if isinstance(error.schema, Mapping) else {}
    instance: Any = error.instance
    limit: Any = error.validator_value

    def build_problem(name: object, cause: str, fix: str) -> Problem:
        return Problem(key=".".join([*path, str(name)]), value=None, cause=cause, fix=fix)

    if error.validator == "additionalProperties" and "patternProperties" not in schema:
        known = list(schema.get("properties", ()))
        for name in (name for name in instance if name not in known):
            match = find_closest_match(str(name), known, cutoff=0.6)
            yield build_problem(
                name, "no such option", f"Did you mean {match}?" if match else f"Use {_format_alternatives(known)}."
            )
    elif error.validator == "required":
        for name in (name for name in limit if name not in instance):
            yield build_problem(name, "missing", schema.get("x-fix", "Set it."))
    else:
        key = ".".join(path) or "settings"
        cause, fix = _describe_violation(str(error.validator), limit, error)
        value_text = None if isinstance(instance, (Mapping, list)) else _format_scalar(instance)
        is_secret = value_text is not None and schema.get("writeOnly")
        yield Problem(key=key, value=MASK if is_secret else value_text, cause=cause, fix=schema.get("x-fix", fix))


def _describe_violation(keyword: str, limit: Any, error: ValidationError) -> tuple[str, str]:
    if keyword == "type":
        types = [limit] if isinstance(limit, str) else limit
        return "wrong type", f"Expected {_format_alternatives([TYPE_DESCRIPTIONS[name] for name in types])}."
    if keyword in ("enum", "const"):
        choices = limit if keyword == "enum" else [limit]
        return "not one of the choices", f"Use {_format_alternatives([_format_scalar(choice) for choice in choices])}."
    if keyword in _BOUND_MESSAGES:
        cause, bound = _BOUND_MESSAGES[keyword]
        return cause, f"Use {bound.format(limit)}."
    if keyword == "pattern":
        return "not in the expected form", f"Use a value that matches {limit}."
    if keyword == "dependentRequired":
        return error.message, "Set both or neither."
    return f"violates the schema keyword `{keyword}`", "See the documentation of this option."


def _format_scalar(value: object) -> str:
    return json.dumps(value) if value is None or isinstance(value, bool) else str(value)


def _format_alternatives(choices: list[str]) -> str:
    return " or ".join(filter(None, [", ".join(choices[:-1]), *choices[-1:]]))
