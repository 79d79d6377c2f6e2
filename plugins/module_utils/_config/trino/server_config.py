"""The effective configuration of one node: config.properties, and the files in its directory that affect it."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from ..._common.errors import EbbtideError
from ..._common.files import read_file
from ..._common.problems import Problem, Severity
from ..._common.properties_file import ENCODING, parse_properties
from ..._common.secrets import MASK
from .request import ValidationRules
from .target_engine import TargetEngine

_MAX_HEAP_OPTION = re.compile(r"^\s*-(?:Xmx|XX:MaxHeapSize=)(\d{1,20})([kmgt]?)\s*$", re.IGNORECASE | re.MULTILINE)
_SYSTEM_PROPERTY = re.compile(r"^[ \t]*-D([^=\s]+)=(.*)$", re.MULTILINE)
_PRESTO_ROLES = {"resource-manager": "resource manager", "catalog-server": "catalog server"}


class SiblingFiles:
    """The other files in the directory of `path`, with `planned_changes` applied, as a dry run needs them."""

    def __init__(self, path: str | None, planned_changes: Mapping[str, Mapping[str, str | None]]) -> None:
        self.directory = None if path is None else os.path.dirname(os.path.abspath(path))
        self._planned_changes = planned_changes

    def read_settings(self, name: str) -> dict[str, str] | None:
        """Return the file's settings: empty if it does not exist, None if its content is unknown."""
        if self.directory is None and name not in self._planned_changes:
            return None
        try:
            merged = {**parse_properties(self._read_content(name)), **self._planned_changes.get(name, {})}
        except EbbtideError:
            return None
        return {key: value for key, value in merged.items() if value is not None}

    @cached_property
    def overrides(self) -> dict[str, tuple[str, str]]:
        """The system properties that override config.properties, as (value, source file name) by key."""
        jvm_overrides = {
            key: (value.strip(), "jvm.config") for key, value in _SYSTEM_PROPERTY.findall(self._jvm_config)
        }
        node_settings = self.read_settings("node.properties") or {}
        return jvm_overrides | {key: (value, "node.properties") for key, value in node_settings.items()}

    @property
    def heap_bytes(self) -> int | None:
        sizes = _MAX_HEAP_OPTION.findall(self._jvm_config)
        if not sizes:
            return None
        number, unit = sizes[-1]
        return int(number) << 10 * " kmgt".index(unit.lower() or " ")

    @cached_property
    def _jvm_config(self) -> str:
        try:
            return self._read_content("jvm.config").decode(ENCODING)
        except EbbtideError:
            return ""

    def _read_content(self, name: str) -> bytes:
        return (self.directory is not None and read_file(os.path.join(self.directory, name))) or b""


@dataclass(frozen=True)
class ServerConfig:
    raw_values: Mapping[str, str]
    """The file's values, untrimmed."""
    target: TargetEngine
    sibling_files: SiblingFiles
    rules: ValidationRules
    default_role: str | None
    """The role if the property `coordinator` is not set; None for a file that applies to every role."""

    @cached_property
    def values(self) -> dict[str, str]:
        file_values = {key: self.target.dialect.normalize_value(value) for key, value in self.raw_values.items()}
        return file_values | {key: value for key, (value, _) in self.sibling_files.overrides.items()}

    @cached_property
    def role(self) -> str | None:
        for key, role in _PRESTO_ROLES.items():
            if self.target.engine == "presto" and self.get_value(key).lower() == "true":
                return role
        if "coordinator" not in self.values:
            return self.default_role
        return {"true": "coordinator", "false": "worker"}.get(self.get_value("coordinator").strip().lower())

    @property
    def has_exchange_manager(self) -> bool | None:
        """Whether an exchange manager is configured; None if unknown."""
        if self.get_value("exchange-manager.config-file"):
            return True
        manager = self.sibling_files.read_settings("exchange-manager.properties")
        return None if manager is None else bool(manager.get("exchange-manager.name"))

    def get_value(self, key: str) -> str:
        return self.values.get(key, "")

    def is_resolved_at_startup(self, key: str) -> bool:
        """Return whether the value contains a reference that the server expands at startup."""
        return self.target.dialect.is_reference(self.get_value(key))

    def meets_any_condition(self, conditions: Mapping[str, str]) -> bool:
        """Return whether any key in `conditions` matches its pattern, or is unknown until startup."""
        return any(
            self.is_resolved_at_startup(key) or self.matches_pattern(key, pattern)
            for key, pattern in conditions.items()
        )

    def matches_pattern(self, key: str, pattern: str) -> bool:
        value = self.get_value(key)
        if key == "coordinator" and not value and self.role == "worker":
            value = "false"
        return re.fullmatch(pattern, value[:1000], re.IGNORECASE | re.DOTALL) is not None

    def create_problem(self, key: str, cause: str, fix: str, severity: Severity = "error") -> Problem:
        declaration = self.target.get_declaration(key)
        value = MASK if declaration and declaration.secret else self.raw_values.get(key, self.values.get(key))
        return Problem(key, value, cause, fix, severity)
