"""Looks up the validation rule of an EMRFS key, and suggests the intended key for a typo."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import TypedDict

KeyRule = TypedDict(
    "KeyRule",
    {
        "type": str,
        "enum": list[str],
        "pattern": str,
        "format": str,
        "minimum": float,
        "maximum": float,
        "exclusiveMinimum": float,
        "x-form": str,
        "x-inferred": bool,
        "x-needs": str,
        "x-since": list[str],
    },
    total=False,
)
"""The constraints of one key in schemas/emrfs-site.json, with `$ref` resolved. The schema defines the `x-` keywords."""

_PREFIX = "fs.s3."
_PER_BUCKET_PREFIX = "fs.s3.bucket."
_MAX_BUCKET_NAME_LENGTH = 63
_MAX_EDIT_DISTANCE = 2
# Bounds the run time on a file with very many unknown keys. Later keys are only compared by their normalized name.
_MAX_TYPO_SEARCHES = 1000
_SEPARATORS = re.compile(r"[\s._-]")
_FILE_SYSTEM_PREFIX = re.compile(r"fs\.(s3[an]?)\.")


class EmrfsKeyCatalog:
    """The known EMRFS keys. A per-bucket key, `fs.s3.bucket.NAME.KEY`, has the rule of its base key `fs.s3.KEY`."""

    def __init__(self, rules: Mapping[str, KeyRule]) -> None:
        self.rules = rules
        self._keys_by_normalized_name = {_normalize_key(key): key for key in rules}
        self._typo_search_count = 0

    def get_rule(self, key: str) -> KeyRule | None:
        base_keys = (base_key for _, base_key in _split_bucket_prefixes(key))
        return next((self.rules[base_key] for base_key in base_keys if base_key in self.rules), None)

    def suggest_key(self, key: str) -> str | None:
        """Return the known key that differs from `key` only by case, separators, a typo or a missing last word."""
        if not re.match(r"fs|.{0,4}s3", _normalize_key(key[:20])):
            return None
        for bucket_prefix, base_key in _split_bucket_prefixes(key):
            normalized_name = _normalize_key(base_key)
            known_key = self._keys_by_normalized_name.get(normalized_name)
            if not known_key and self._typo_search_count < _MAX_TYPO_SEARCHES:
                self._typo_search_count += 1
                known_key = self._find_by_edit_distance(normalized_name) or self._find_by_prefix(base_key)
            if known_key and _is_same_file_system(base_key, known_key):
                return bucket_prefix + known_key.removeprefix(_PREFIX) if bucket_prefix else known_key
        return None

    def _find_by_edit_distance(self, normalized_name: str) -> str | None:
        for max_distance in range(1, _MAX_EDIT_DISTANCE + 1):
            for known_name, known_key in self._keys_by_normalized_name.items():
                if _is_within_edit_distance(max_distance, normalized_name, known_name):
                    return known_key
        return None

    def _find_by_prefix(self, prefix: str) -> str | None:
        return next((key for key in self.rules if key.startswith(prefix) and key[len(prefix) :].isalpha()), None)


def _split_bucket_prefixes(key: str) -> Iterator[tuple[str, str]]:
    """Yield each possible (bucket prefix, base key). A bucket name may contain dots, so there can be several."""
    if not key.startswith(_PER_BUCKET_PREFIX):
        yield "", key
        return
    name_start = len(_PER_BUCKET_PREFIX)
    for index in range(name_start + 1, min(len(key), name_start + _MAX_BUCKET_NAME_LENGTH + 1)):
        if key[index] == ".":
            yield key[: index + 1], _PREFIX + key[index + 1 :]


def _normalize_key(key: str) -> str:
    return _SEPARATORS.sub("", key).lower()


def _is_same_file_system(key: str, known_key: str) -> bool:
    """fs.s3a.buffer.dir is not a typo of fs.s3.buffer.dir: it configures another file system."""
    prefix = _FILE_SYSTEM_PREFIX.match(key)
    return not prefix or known_key.startswith(prefix[0])


def _is_within_edit_distance(max_distance: int, source: str, target: str) -> bool:
    """An edit is an insertion, a deletion, a substitution, or a transposition of adjacent characters."""
    if not max_distance or abs(len(source) - len(target)) > max_distance:
        return source == target
    mismatch_indexes = (index for index, (left, right) in enumerate(zip(source, target)) if left != right)
    common_length = next(mismatch_indexes, min(len(source), len(target)))
    source, target = source[common_length:], target[common_length:]
    edited_pairs = [
        (source[1:], target),
        (source, target[1:]),
        (source[1:], target[1:]),
        (source[1::-1] + source[2:], target),
    ]
    return any(_is_within_edit_distance(max_distance - 1, *pair) for pair in edited_pairs)
