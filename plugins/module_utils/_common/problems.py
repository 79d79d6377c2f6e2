"""Validation errors and warnings, which are serializable and mask secret values."""

from __future__ import annotations

import difflib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, TypedDict

from .errors import EbbtideError
from .secrets import mask_value

Severity = Literal["error", "warning"]

_MAX_QUOTED_LENGTH = 200


class ProblemFields(TypedDict):
    """A `Problem` as JSON, in module results and in the requests that a boot bundle stores."""

    key: str
    value: str | None
    cause: str
    fix: str
    severity: Severity


@dataclass(frozen=True)
class Problem:
    """One validation finding. An error prevents the write; a warning does not.

    The constructor masks a secret `value`, so `cause` and `fix` must not quote it.
    """

    key: str
    value: str | None
    cause: str
    fix: str
    severity: Severity = "error"

    def __post_init__(self) -> None:
        if self.value is not None:
            object.__setattr__(self, "value", _truncate_text(mask_value(self.key, self.value)))
        object.__setattr__(self, "key", _truncate_text(self.key))

    @property
    def is_error(self) -> bool:
        return self.severity == "error"

    def to_dict(self) -> ProblemFields:
        """The inverse is `Problem(**fields)`."""
        return {"key": self.key, "value": self.value, "cause": self.cause, "fix": self.fix, "severity": self.severity}

    def __str__(self) -> str:
        subject = self.key if self.value is None else f"{self.key}={self.value}"
        text = f"{subject}: {self.cause.rstrip('.')}. {self.fix}".rstrip()
        return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


class InvalidSettings(EbbtideError):  # noqa: N818 - a documented name of the library
    """Validation failed. `problems` has all errors and warnings; the message lists only the errors."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = list(problems)
        super().__init__(self.problems)

    def __str__(self) -> str:
        errors = [str(problem) for problem in self.problems if problem.is_error]
        if len(errors) == 1:
            return errors[0]
        return "\n- ".join([f"{len(errors)} problems:", *errors])


def raise_on_errors(problems: Iterable[Problem]) -> list[Problem]:
    """Raise `InvalidSettings` if any of `problems` is an error; otherwise return them."""
    problems = list(problems)
    if any(problem.is_error for problem in problems):
        raise InvalidSettings(problems)
    return problems


def find_closest_match(word: str, known: Iterable[str], cutoff: float = 0.8) -> str | None:
    """Return the entry of `known` most similar to `word`, ignoring case; None if the similarity is below `cutoff`."""
    by_lower_case = {candidate.lower(): candidate for candidate in known}
    matches = difflib.get_close_matches(word[:_MAX_QUOTED_LENGTH].lower(), by_lower_case, n=1, cutoff=cutoff)
    return by_lower_case[matches[0]] if matches else None


def _truncate_text(text: str) -> str:
    return text if len(text) <= _MAX_QUOTED_LENGTH else text[: _MAX_QUOTED_LENGTH - 3] + "..."
