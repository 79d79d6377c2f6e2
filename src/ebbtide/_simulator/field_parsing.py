"""Parses numbers, durations and timestamps in the formats of Trino's clients and event listeners."""

import re
from datetime import UTC, datetime, tzinfo
from functools import lru_cache
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from ansible_collections.ebbtide.trino.plugins.module_utils._common.parsing import try_parse_duration

MAX_NUMBER = 1e14
_NUMBER_PATTERN = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,3})?", re.ASCII)
_ISO_DURATION_PATTERN = re.compile(r"PT(?=\d)(?:(\d{1,9})H)?(?:(\d{1,9})M)?(?:(\d{1,9}(?:\.\d+)?)S)?", re.ASCII)
# Requires seconds, because `datetime.fromisoformat` would also accept a date or time that a spreadsheet truncated.
_TIMESTAMP_PATTERN = re.compile(
    r"(?P<date>\d{4}[-/]\d\d[-/]\d\d)[T ](?P<hour>\d\d?)(?P<rest>:\d\d:\d\d(?:[.,]\d+)?) ?"
    r"(?:(?P<offset>Z|[-+]\d\d(?::?[0-5]\d)?)|(?P<zone>\S*))",
    re.ASCII,
)
_EPOCH_SECONDS_RANGE = (1e9, 1e10)


class InvalidFieldError(ValueError):
    """An unparsable field. The message is a predicate, to be appended to the field's name and value."""


def parse_number(text: str) -> float:
    if not _NUMBER_PATTERN.fullmatch(text):
        raise InvalidFieldError("is not a number such as 1234.5")
    value = float(text)
    if not 0 <= value < MAX_NUMBER:
        raise InvalidFieldError("is negative" if value < 0 else "is too large")
    return value


def parse_seconds_field(text: str, unit: float | None) -> float:
    """Return a duration in seconds. `unit` is the seconds per unit of a bare number, from the column name."""
    if _NUMBER_PATTERN.fullmatch(text):
        if unit is None:
            raise InvalidFieldError("has no unit; end the column name with _s or _ms")
        return parse_number(text) * unit
    if match := _ISO_DURATION_PATTERN.fullmatch(text):
        return sum(
            float(part or 0) * part_seconds for part, part_seconds in zip(match.groups(), (3600, 60, 1), strict=True)
        )
    if (seconds := try_parse_duration(text)) is None:
        raise InvalidFieldError("is not a number such as 1234.5")
    return float(seconds)


def parse_timestamp(text: str, zone: tzinfo) -> float:
    """Return seconds since the epoch. `zone` applies to a timestamp without a time zone."""
    if _NUMBER_PATTERN.fullmatch(text):
        for value in (parse_number(text), parse_number(text) / 1000):
            if _EPOCH_SECONDS_RANGE[0] <= value < _EPOCH_SECONDS_RANGE[1]:
                return value
    if not (match := _TIMESTAMP_PATTERN.fullmatch(text)):
        raise InvalidFieldError("is not a timestamp such as 2026-03-01 14:05:09.250 UTC")
    iso_text = f"{match['date'].replace('/', '-')}T{match['hour']:0>2}{match['rest']}{match['offset'] or ''}"
    zone = _parse_time_zone(match["zone"]) if match["zone"] else zone
    try:
        parsed = datetime.fromisoformat(iso_text)
        return parsed.replace(tzinfo=parsed.tzinfo or zone).timestamp()
    except (ValueError, OverflowError) as error:
        raise InvalidFieldError(f"is not a valid date and time ({error})") from None


@lru_cache(maxsize=64)
def _parse_time_zone(name: str) -> tzinfo:
    if name == "UTC":  # Needs no time zone database.
        return UTC
    try:
        return ZoneInfo(name)
    except ZoneInfoNotFoundError, ValueError, OSError:
        raise InvalidFieldError(
            "has an unknown time zone; use UTC, an offset or a name such as Europe/Berlin"
        ) from None
