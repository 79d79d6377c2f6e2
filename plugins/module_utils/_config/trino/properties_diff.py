"""Render a properties file for a diff, with secrets masked."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping

from ..._common.properties_file import ENCODING, PropertiesDocument
from ..._common.secrets import MASK, is_secret, mask_changed_value, mask_value

_SECRET_WITHOUT_SEPARATOR = re.compile(
    r"[^=:]{1,256}?(?:password|secret|[.-]key(?!store|tab))(?![.-])[^=:]{6,256}={0,2}", re.IGNORECASE
)
_URL_DELIMITER = re.compile(r"[@?&]")
_COMMENT = re.compile(r"([#!][#! \t]*)([^\r\n]*)")
_COMMENTED_SETTING = re.compile(r"([a-z][\w-]*(?:\.[\w-]+)+)([ \t]*=[ \t]*)(\S*)[ \t]*")
# Values that cannot be a password: a boolean, a small integer, a duration or a data size.
_SAFE_COMMENTED_VALUE = re.compile(r"true|false|\d{1,3}|\d{1,6}(?:\.\d{1,3})?(?:[mun]?s|[mhd]|[kMGTP]?B)")


def render_masked_properties(
    document: PropertiesDocument, previous_values: Mapping[str, str], sensitive_keys: Collection[str]
) -> str:
    """`previous_values` are those before the edit. `sensitive_keys` are secret although `is_secret` may miss them."""
    pieces, position, fragment_labels = [], 0, find_secret_fragments(document)
    for entry in document.entries:
        key = get_masking_key(entry.key, sensitive_keys)
        pieces.append(_mask_comments(document.text[position : entry.start]))
        if entry.key in fragment_labels:
            pieces.append(MASK)
        elif mask_value(key, entry.value) == entry.value:
            pieces.append(document.text[entry.start : entry.end])
        else:
            previous_value = previous_values.get(entry.key) if entry.value == document.values[entry.key] else None
            pieces.append(
                entry.prefix + mask_changed_value(key, entry.value, previous_value).encode("unicode_escape").decode()
            )
        position = entry.end
    pieces.append(_mask_comments(document.text[position:]))
    return "".join(pieces).encode(ENCODING).decode("utf-8", "replace")


def get_masking_key(key: str, sensitive_keys: Collection[str]) -> str:
    """Return the key to pass to the masking functions, which recognize a secret by its key."""
    return "secret" if key in sensitive_keys else key


def find_secret_fragments(document: PropertiesDocument) -> dict[str, str]:
    """Return a label such as `line 2` for each key that is really part of a secret.

    A secret that is wrapped across lines, or whose `=` is missing, parses as a key.
    """
    fragment_labels, follows_secret = {}, False
    for entry in document.entries:
        is_continuation = follows_secret and entry.value in ("", "=") and "." not in entry.key
        # Continuations of a connection string, and URLs with no key, parse partly as a key.
        is_url_fragment = _URL_DELIMITER.search(entry.key) is not None
        lacks_separator = entry.value in ("", "=") and _SECRET_WITHOUT_SEPARATOR.fullmatch(
            document.text, entry.start, entry.end
        )
        if is_continuation or is_url_fragment or lacks_separator:
            fragment_labels[entry.key] = f"line {entry.line_number}"
        else:
            follows_secret = is_secret(entry.key) or mask_value(entry.key, entry.value) != entry.value
    return fragment_labels


def _mask_comments(text: str) -> str:
    """Mask all comment text. An old password is indistinguishable from prose, and an edit never changes a comment."""
    return _COMMENT.sub(lambda comment: comment[1] + _mask_comment_text(comment[2]), text)


def _mask_comment_text(text: str) -> str:
    setting = _COMMENTED_SETTING.fullmatch(text)
    if setting is None:
        return text if not text.strip("-=*#_ \t") else MASK
    key, separator, value = setting.groups()
    return text if _SAFE_COMMENTED_VALUE.fullmatch(value) and not is_secret(key) else key + separator + MASK
