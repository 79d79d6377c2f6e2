"""Convert a value from YAML, JSON or Python to its text in a configuration file."""

from collections.abc import Mapping, Set


def format_config_value(value: object) -> str:
    """Return `value` as text. Booleans are lowercase, and a list is comma-separated."""
    if isinstance(value, (list, tuple)):
        return ",".join(map(format_config_value, value))
    return str(value).lower() if isinstance(value, bool) else str(value)


def is_scalar_or_scalar_list(value: object) -> bool:
    """Return whether `format_config_value` supports `value`. For other types it would return Python's `repr`."""
    items = value if isinstance(value, (list, tuple)) else [value]
    return not any(item is None or isinstance(item, (Mapping, list, tuple, Set, bytes)) for item in items)
