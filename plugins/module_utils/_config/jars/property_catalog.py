"""The properties that an installed engine accepts, and on which node roles, read from Airlift's annotations."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from ..declaration import Dialect, PropertyDeclaration
from .class_file import Annotations
from .class_path import THIRD_PARTY_PACKAGES, ClassPath
from .guice_bindings import GuiceBindingScanner

_VALUE_TYPE_BY_JAVA_TYPE = {
    **dict.fromkeys(["Z", "Boolean"], "boolean"),
    **dict.fromkeys(["I", "Integer"], "int"),
    **dict.fromkeys(["J", "Long"], "long"),
    **dict.fromkeys(["D", "F", "Double", "Float", "BigDecimal"], "number"),
    "Duration": "duration",
    "DataSize": "size",
    "URI": "uri",
}
_LIMIT_ANNOTATIONS = {
    "minimum": ("Min", "DecimalMin", "MinDuration", "MinDataSize"),
    "maximum": ("Max", "DecimalMax", "MaxDuration", "MaxDataSize"),
}
_PLUGIN_OR_TEST_PACKAGE = re.compile("/plugin/base/|/testing/")


class PropertyBinding(NamedTuple):
    declaration: PropertyDeclaration
    conditional: bool
    """Whether the binding depends on another setting."""
    role: str | None


class PropertyCatalog:
    def __init__(self, lib_dir: Path) -> None:
        self._lib_dir = lib_dir
        self.bindings_by_key: dict[str, list[PropertyBinding]] = defaultdict(list)
        self._bindings_with_unknown_prefix: dict[str, list[PropertyBinding]] = defaultdict(list)
        with ClassPath(lib_dir) as classes, classes.translate_read_errors():
            scanner = GuiceBindingScanner(classes)
            self.dialect = _detect_dialect(classes, scanner.airlift_package)
            self._bound_classes = {binding.config_class for binding in scanner.bindings}
            declarations_by_class = {name: list(read_declarations(classes, name)) for name in self._bound_classes}
        for binding in sorted(scanner.bindings, key=str):
            prefix = f"{binding.prefix}." if binding.prefix else ""
            for key, declaration in declarations_by_class[binding.config_class]:
                if declaration.renamed_to:
                    declaration = replace(declaration, renamed_to=prefix + declaration.renamed_to)
                if binding.prefix is None:
                    self._bindings_with_unknown_prefix[key].append(PropertyBinding(declaration, True, binding.role))
                else:
                    self.bindings_by_key[prefix + key].append(
                        PropertyBinding(declaration, binding.conditional, binding.role)
                    )

    def get_bindings(self, key: str) -> list[PropertyBinding]:
        if key in self.bindings_by_key:
            return self.bindings_by_key[key]
        return [
            binding
            for name, bindings in self._bindings_with_unknown_prefix.items()
            if f".{key}".endswith(f".{name}")
            for binding in bindings
        ]

    @cached_property
    def unbound_keys(self) -> frozenset[str]:
        """Keys that a server class declares but no scanned module binds. Slow, so used only for unknown keys."""
        with ClassPath(self._lib_dir) as classes, classes.translate_read_errors():
            names = {config_class.name for config_class in classes.list_config_classes()} - self._bound_classes
            declarations = (
                read_declarations(classes, name) for name in names if not _PLUGIN_OR_TEST_PACKAGE.search(name)
            )
            return frozenset(key for pairs in declarations for key, declaration in pairs if not declaration.defunct)


def _detect_dialect(classes: ClassPath, airlift_package: str) -> Dialect:
    def list_referenced_names(class_name: str, method_prefix: str) -> set[str]:
        owner = classes.load_class(f"{airlift_package}/{class_name}")
        if owner is None:
            return set()
        methods = [method for method in owner.methods if method.name.startswith(method_prefix)]
        return {
            instruction.name or instruction.operand
            for method in methods
            for instruction in owner.iterate_instructions(method)
        }

    coercion = list_referenced_names("configuration/ConfigurationFactory", "coerce")
    loading = list_referenced_names("configuration/ConfigurationLoader", "") | list_referenced_names(
        "bootstrap/Bootstrap", ""
    )
    return Dialect(
        trims=bool(loading & {"trim", "strip"}),
        expands_references=bool(loading & {"replaceEnvironmentVariables", "getResolvedConfiguration"}),
        # Only recent versions have no `coerce` method.
        rejects_invalid_booleans=not coercion or "false" in coercion,
        allows_dashes_in_enums=not coercion or "replace" in coercion,
    )


def read_declarations(classes: ClassPath, config_class: str) -> Iterator[tuple[str, PropertyDeclaration]]:
    """Yield each key that `config_class` declares. Neither the key nor `renamed_to` includes a binding's prefix."""
    for owner in classes.get_class_hierarchy(config_class):
        for key in owner.get_annotations().get("DefunctConfig", {}).get("value", ()):
            yield key, PropertyDeclaration(defunct=True)
        getters = {
            re.sub("^(get|is)", "set", method.name): method
            for method in owner.methods
            if method.descriptor.startswith("()") and not method.is_static
        }
        for setter in owner.methods:
            method_annotations = owner.get_annotations(setter)
            if "Config" not in method_annotations and "LegacyConfig" not in method_annotations:
                continue
            getter = getters.get(setter.name)
            declaration = replace(
                _build_typed_declaration(classes, setter.descriptor),
                secret="ConfigSecuritySensitive" in method_annotations,
                deprecated="Deprecated" in method_annotations,
                **_read_constraints(owner.get_return_annotations(getter) if getter else {}),
            )
            key = method_annotations.get("Config", {}).get("value")
            if key:
                yield key, declaration
            legacy = method_annotations.get("LegacyConfig", {})
            for old_key in legacy.get("value", ()):
                yield old_key, replace(declaration, renamed_to=legacy.get("replacedBy") or key)


def _build_typed_declaration(classes: ClassPath, descriptor: str) -> PropertyDeclaration:
    parameter = descriptor[1:].partition(")")[0].removeprefix("L").rstrip(";")
    value_type = _VALUE_TYPE_BY_JAVA_TYPE.get(parameter.rpartition("/")[2])
    if value_type:
        return PropertyDeclaration(value_type)
    enum_class = None if parameter.startswith(THIRD_PARTY_PACKAGES) else classes.load_class(parameter)
    if enum_class is None or not enum_class.enum_constants:
        return PropertyDeclaration()
    parser = next((method for method in enum_class.methods if method.name == "fromString"), None)
    if parser is None:
        return PropertyDeclaration("enum", tuple(enum_class.enum_constants))
    # A `fromString` method has its accepted spellings as string constants. Without those, any value may be valid.
    spellings = [
        instruction.operand
        for instruction in enum_class.iterate_instructions(parser)
        if re.fullmatch(r"[a-z-]+", instruction.operand)
    ]
    return (
        PropertyDeclaration("enum", (*spellings, *enum_class.enum_constants))
        if len(spellings) > 1
        else PropertyDeclaration()
    )


def _read_constraints(method_annotations: Annotations) -> dict[str, Any]:
    constraints: dict[str, Any] = {
        "power_of_two": "PowerOfTwo" in method_annotations,
        "must_exist": "FileExists" in method_annotations,
    }
    for limit_name, names in _LIMIT_ANNOTATIONS.items():
        constraints[limit_name] = next(
            (str(method_annotations[name]["value"]) for name in names if name in method_annotations), None
        )
    if "Pattern" in method_annotations and "flags" not in method_annotations["Pattern"]:
        constraints["pattern"] = _convert_java_pattern(method_annotations["Pattern"]["regexp"])
    elif "NotEmpty" in method_annotations:
        constraints["pattern"] = "(?s).+"
    return constraints


def _convert_java_pattern(java_pattern: str) -> str | None:
    """Return the pattern, or None if Python would interpret it differently or reject it."""
    if re.search(r"&&|\[\[|\\[pPQh]", java_pattern):
        return None
    try:
        return re.compile(java_pattern).pattern
    except re.error:
        return None
