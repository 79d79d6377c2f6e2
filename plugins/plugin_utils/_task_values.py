"""Converts the values that Ansible passes to a plugin into built-in containers and decrypted strings."""

from typing import Any

from ansible.parsing.vault import EncryptedString

from ..module_utils._common.errors import EbbtideError

_MAX_DEPTH = 50


def to_native_types(value: Any, depth: int = 0) -> Any:
    """Copy `value` recursively, and decrypt vaulted strings. An undefined variable raises Ansible's own error."""
    if depth > _MAX_DEPTH:
        raise EbbtideError(f"The settings are nested more than {_MAX_DEPTH} levels deep. Check the variable.")
    match value:
        case dict():
            return {key: to_native_types(item, depth + 1) for key, item in value.items()}
        case list():
            return [to_native_types(item, depth + 1) for item in value]
        case EncryptedString():
            return str(value)
    return value
