"""Format a list of names for a message, truncated to a maximum count."""

from __future__ import annotations

from collections.abc import Iterable


def format_name_list(names: Iterable[str], max_count: int = 10) -> str:
    names = list(names)
    return ", ".join(names[:max_count]) + (f" and {len(names) - max_count} more" if len(names) > max_count else "")
