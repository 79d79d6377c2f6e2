"""Parse durations and data sizes in the syntax of Trino and Presto."""

from __future__ import annotations

import re
from collections.abc import Mapping
from fractions import Fraction

from .errors import EbbtideError

SECONDS_PER_UNIT: Mapping[str, Fraction] = {
    "ns": Fraction(1, 10**9),
    "us": Fraction(1, 10**6),
    "ms": Fraction(1, 10**3),
    "s": Fraction(1),
    "m": Fraction(60),
    "h": Fraction(3600),
    "d": Fraction(86400),
}
BYTES_PER_UNIT: Mapping[str, Fraction] = {
    unit: Fraction(1024**power) for power, unit in enumerate(("B", "kB", "MB", "GB", "TB", "PB"))
}

_QUANTITY = re.compile(r"\s*(\d{1,100}(?:\.\d{1,100})?)\s*([a-zA-Z]+)\s*", re.ASCII)


class UnitError(EbbtideError, ValueError):
    """The text is not a number followed by a known unit."""


def try_parse_duration(text: str) -> Fraction | None:
    """Return the exact number of seconds, or None if the engines would reject `text`."""
    return _parse_quantity(text, SECONDS_PER_UNIT)


def try_parse_data_size(text: str) -> Fraction | None:
    """Return the exact number of bytes, or None if the engines would reject `text`."""
    return _parse_quantity(text, BYTES_PER_UNIT)


def parse_duration(text: str) -> float:
    """Return the seconds in `text`, such as `90s` or `1.50m`, or raise `UnitError`."""
    seconds = try_parse_duration(text)
    if seconds is None:
        raise UnitError(
            f"{text!r} is not a duration. Write a number and one of {', '.join(SECONDS_PER_UNIT)}, as in 30s."
        )
    return float(seconds)


def parse_data_size(text: str) -> int:
    """Return the bytes in `text`, such as `512MB`, or raise `UnitError`."""
    size = try_parse_data_size(text)
    if size is None:
        raise UnitError(
            f"{text!r} is not a data size. Write a number and one of {', '.join(BYTES_PER_UNIT)}, as in 512MB."
        )
    return round(size)


def _parse_quantity(text: str, units: Mapping[str, Fraction]) -> Fraction | None:
    match = _QUANTITY.fullmatch(text)
    if match is None or match[2] not in units:
        return None
    return Fraction(match[1]) * units[match[2]]
