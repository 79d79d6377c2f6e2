"""Parse user-written JSON. A duplicate key is rejected, because one of its values would be lost."""

from __future__ import annotations

import json
from typing import Any

from .errors import EbbtideError


def load_json(text: str | bytes, label: str, *, numbers_as_text: bool = False) -> Any:
    """Parse `text`. `label` names the input in error messages."""
    parse_number = str if numbers_as_text else None
    try:
        return json.loads(
            text.removeprefix("\ufeff") if isinstance(text, str) else text,
            object_pairs_hook=_reject_duplicate_keys,
            parse_int=parse_number,
            parse_float=parse_number,
        )
    except UnicodeError:
        raise EbbtideError(f"{label} is not UTF-8. Save it in that encoding.") from None
    except RecursionError:
        raise EbbtideError(f"{label} is nested too deeply. Check that it is the intended input.") from None
    except json.JSONDecodeError as error:
        hint = "JSON allows no comments, trailing commas, ``` fences or YAML."
        raise EbbtideError(f"{label} is not valid JSON: {error}. {hint}") from None
    except ValueError as error:
        raise EbbtideError(f"{label} is not valid JSON: {error}.") from None


def _reject_duplicate_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for name, value in pairs:
        if name in members:
            raise ValueError(f"{name!r:.80} is set twice")
        members[name] = value
    return members
