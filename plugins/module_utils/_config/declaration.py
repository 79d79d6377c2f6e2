"""How an engine declares and parses a property: the output of `jars`, and the input of validation in `trino`."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from .._common.properties_file import trim_whitespace

REFERENCE_PATTERN = re.compile(r"\$\{[A-Za-z][\w-]*:[^}]{1,1000}\}")


@dataclass(frozen=True)
class PropertyDeclaration:
    """One property's type and constraints, from the jars or the schemas. Limits use the syntax of values."""

    type: str = "text"
    """`boolean`, `int`, `long`, `number`, `duration`, `size`, `uri`, `enum` or `text`."""
    choices: Sequence[str] = ()
    minimum: str | None = None
    maximum: str | None = None
    pattern: str | None = None
    power_of_two: bool = False
    must_exist: bool = False
    secret: bool = False
    deprecated: bool = False
    defunct: bool = False
    renamed_to: str | None = None


@dataclass(frozen=True)
class Dialect:
    """The value parsing features of an engine's Airlift version. Presto's fork of Airlift predates all of them."""

    trims: bool = True
    expands_references: bool = True
    rejects_invalid_booleans: bool = True
    allows_dashes_in_enums: bool = True

    def normalize_value(self, value: str) -> str:
        return trim_whitespace(value) if self.trims else value

    def normalize_enum_name(self, value: str) -> str:
        return value.upper().replace("-", "_") if self.allows_dashes_in_enums else value.upper()

    def is_reference(self, value: str) -> bool:
        """Return whether `value` contains a reference, such as `${ENV:NAME}`, that the server expands at startup."""
        return self.expands_references and REFERENCE_PATTERN.search(value) is not None


PRESTO_DIALECT = Dialect(
    trims=False, expands_references=False, rejects_invalid_booleans=False, allows_dashes_in_enums=False
)
