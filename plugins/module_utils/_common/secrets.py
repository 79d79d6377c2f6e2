"""Detect secret settings, and mask them in values, messages and diffs."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping

from .secret_spans import VARIABLE_REFERENCE, Span, find_spans_in_message, find_spans_in_value

MASK = "********"

# Matched against the end of a key, so that `password-file` and `token-url` stay readable.
_SECRET_KEY = re.compile(
    r"(password|passwd|pwd|passphrase|secret|token|credentials?|(^|[._-])(pass|pw)|[._-](key|sas)|"
    r"(access|secret|private|api|account)key"
    r"|(access|secret)[._-]?key[._-]?id|credentials?[._-]?(json|base64)|secret[._-].*|account\.key\..*"
    r"|\.sas\..*|\.user\.info|password[._-]?(old|new|\d+))$",
    re.IGNORECASE,
)
_MAX_KEY_LENGTH = 256
# The start of a comment in another format, or a merge marker, which a properties file reads as a key.
_INVALID_KEY_START = re.compile(r"[^\w$]")
_BOOLEAN_OR_SMALL_INTEGER = re.compile(r"true|false|\d{1,3}", re.IGNORECASE)
_LINE = re.compile(r"[^\r\n]+")
_DELIMITER = re.compile(r"[\s=:/]")


def is_secret(key: str) -> bool:
    return _SECRET_KEY.search(key.strip()[-_MAX_KEY_LENGTH:]) is not None


def mask_value(key: str, value: str) -> str:
    """Return `value` with its secret parts masked. A reference such as `${ENV:NAME}` is not a secret."""
    if not value or VARIABLE_REFERENCE.fullmatch(value):
        return value
    if is_secret(key) or _INVALID_KEY_START.match(key):
        return MASK
    if not _DELIMITER.search(value):
        return value
    return mask_spans(value, find_spans_in_value(key, value))


def contains_secret(key: str, value: str | None) -> bool:
    """Return whether any part of `value` would be masked. Booleans and small integers are not secrets."""
    return value is not None and not _BOOLEAN_OR_SMALL_INTEGER.fullmatch(value) and mask_value(key, value) != value


def find_secret_keys(settings: object, key: str = "") -> Iterator[str]:
    """Yield the keys whose values contain a secret, at any depth of mappings and lists."""
    if isinstance(settings, Mapping):
        for name, value in settings.items():
            yield from find_secret_keys(value, str(name))
    elif isinstance(settings, list):
        for item in settings:
            yield from find_secret_keys(item, key)
    elif settings is not None and contains_secret(key, str(settings)):
        yield key


def mask_text(text: str) -> str:
    """Mask credentials in a message: in URLs, and from a label such as `password=` to the end of its line."""
    return _LINE.sub(lambda line: mask_spans(line[0], find_spans_in_message(line[0])), text)


def mask_spans(text: str, spans: Iterable[Span]) -> str:
    """Replace each span of `text` with MASK. Spans that overlap or touch are merged."""
    pieces: list[str] = []
    position = 0
    for start, end in sorted(span for span in spans if span[0] < span[1]):
        if start > position or not pieces:
            pieces += [text[position:start], MASK]
        position = max(position, end)
    return "".join([*pieces, text[position:]])


def mask_values(settings: Mapping[str, str | None]) -> dict[str, str | None]:
    return {key: None if value is None else mask_value(key, value) for key, value in settings.items()}


def mask_changed_value(key: str, value: str, previous: str | None) -> str:
    """Mask `value` for the new side of a diff, adding `(changed)` if the mask hides a change from `previous`."""
    masked_value = mask_value(key, value)
    is_change_hidden = previous is not None and previous != value and mask_value(key, previous) == masked_value
    return f"{masked_value} (changed)" if is_change_hidden else masked_value
