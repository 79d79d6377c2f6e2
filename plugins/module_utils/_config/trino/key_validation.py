"""Validate each key of config.properties: that the engine binds it on this node role, and accepts its value."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator

from ..._common.problems import Problem, find_closest_match
from ..._common.secrets import MASK, is_secret
from ..declaration import PropertyDeclaration
from ..jars.property_catalog import PropertyBinding, PropertyCatalog
from .request import PropertyRule, VersionRange
from .server_config import ServerConfig
from .value_validation import NON_ASCII_FIX, STARTUP_FAILURE_CLAUSE, validate_value

# A similarity search is slow, so a file with very many unknown keys gets suggestions only for the first ones.
_MAX_SUGGESTIONS = 30
_PROPERTY_NAME = re.compile(r"\w[\w.$-]*", re.ASCII)
_CATALOG_KEY = re.compile(r"(connector\.name|connection-(url|user|password)|(hive|iceberg|delta|hudi|fs|s3)\..*)")


class KeyValidator:
    """Validates against the installed jars if there are any, and otherwise against the schemas.

    `requested_keys` are the keys of the request, as opposed to those already in the file.
    """

    def __init__(self, config: ServerConfig, requested_keys: Collection[str]) -> None:
        self.config, self._target, self._requested_keys = config, config.target, requested_keys
        self._suggestion_count = 0
        self.unchecked_keys: list[str] = []

    def validate_keys(self) -> Iterator[Problem]:
        for key in self.config.raw_values:
            if not _PROPERTY_NAME.fullmatch(key):
                yield _describe_malformed_key(key)
            elif self._target.property_catalog:
                yield from self._validate_against_jars(key, self._target.property_catalog)
            else:
                yield from self._validate_against_schema(key)

    def validate_declared_values(self) -> Iterator[Problem]:
        """Validate only the values of known keys, for a file in which the server tolerates unknown keys."""
        for key in self.config.raw_values:
            declaration = self._target.get_declaration(key)
            if declaration is None:
                self.unchecked_keys.append(key)
            else:
                yield from self._validate_value(key, declaration)

    def _validate_value(self, key: str, declaration: PropertyDeclaration) -> Iterator[Problem]:
        dialect = self._target.dialect
        text = dialect.normalize_value(self.config.raw_values[key])
        if dialect.is_reference(text):
            self.unchecked_keys.append(key)
        elif value_problem := validate_value(declaration, text, dialect):
            yield self.config.create_problem(key, *value_problem)
        elif "${ENV:" in text and not dialect.expands_references:
            cause = f"{self._target.display_name} does not expand ${{ENV:...}}, and reads it as literal text"
            yield self.config.create_problem(key, cause, "Write the literal value.", "warning")

    def _validate_against_jars(self, key: str, catalog: PropertyCatalog) -> Iterator[Problem]:
        role, all_bindings = self.config.role, catalog.get_bindings(key)
        role_bindings = [binding for binding in all_bindings if role is None or binding.role in (None, role)]
        active_bindings = [binding for binding in role_bindings if not binding.declaration.defunct]
        if not all_bindings:
            yield self._describe_unknown_key(key, catalog)
        elif all(binding.declaration.defunct for binding in all_bindings) or (role_bindings and not active_bindings):
            yield self._describe_defunct_key(key)
        elif not role_bindings or (role is None and all(binding.role for binding in role_bindings)):
            yield self._describe_role_mismatch(key, {binding.role for binding in all_bindings if binding.role})
        else:
            yield from self._check_feature_conditions(key, active_bindings)
            for declaration in dict.fromkeys(binding.declaration for binding in active_bindings):
                yield from self._validate_value(key, declaration)
            yield from self._check_deprecation(key, active_bindings[0].declaration)

    def _check_feature_conditions(self, key: str, bindings: Collection[PropertyBinding]) -> Iterator[Problem]:
        if not all(binding.conditional for binding in bindings):
            return
        config = self.config
        rules = [rule for rule in config.rules["features"] if re.fullmatch(rule["keys"], key)]
        rules = list(filter(self._target.matches_rule, rules))
        unmet_rule = next((rule for rule in rules if not config.meets_any_condition(rule["needs"])), None)
        if unmet_rule:
            yield self._describe_startup_failure(key, "unused on this node", f"{unmet_rule['fix']}, or remove it.")
        elif not rules:
            cause = f"{self._target.display_name} reads it only under a condition that cannot be evaluated"
            fix = "Make sure that its feature is enabled; otherwise the server fails to start."
            yield config.create_problem(key, cause, fix, "warning")

    def _check_deprecation(self, key: str, declaration: PropertyDeclaration) -> Iterator[Problem]:
        config, new_key = self.config, declaration.renamed_to
        if new_key in config.values:
            yield self._describe_startup_failure(key, f"a legacy name of {new_key}, which is also set", "Remove it.")
        elif new_key:
            cause = "a legacy name that a later version may reject"
            yield config.create_problem(key, cause, f"Use {new_key}.", "warning")
        elif declaration.deprecated:
            cause = "deprecated, and may have no effect"
            yield config.create_problem(key, cause, self._format_removal_fix(key), "warning")

    def _describe_unknown_key(self, key: str, catalog: PropertyCatalog) -> Problem:
        config, engine_name = self.config, self._target.display_name
        suffixes = [key[match.end() :] for match in re.finditer(r"\.", key[:200])]
        # A vendor's module may bind a known class under a prefix that the scan did not find.
        may_have_unknown_prefix = self._target.is_vendor_build and any(
            suffix in catalog.unbound_keys or catalog.get_bindings(f"exchange.{suffix}")
            for suffix in suffixes
            if "." in suffix
        )
        if key in catalog.unbound_keys or may_have_unknown_prefix:
            cause = f"{engine_name} declares it, but no module that binds it was found"
            fix = "If it is unused, the server fails to start: test it on one node."
            return config.create_problem(key, cause, fix, "warning")
        cause = f"{engine_name} has no such property, {STARTUP_FAILURE_CLAUSE}"
        if key in self._target.schema:
            if self._target.schema[key]["distribution"] == "emr":
                cause = f"only some EMR builds have this property, {STARTUP_FAILURE_CLAUSE}"
            return config.create_problem(key, cause, self._format_removal_fix(key))
        if _CATALOG_KEY.fullmatch(key):
            return config.create_problem(key, cause, "Move it to a file in the catalog directory.")
        if key.startswith("exchange-manager.") or key == "exchange.base-directories":
            return config.create_problem(key, cause, "Move it to exchange-manager.properties.")
        if key.startswith("http-client."):
            return config.create_problem(key, cause, f"Prefix it with the client's name, as in exchange.{key[:100]}.")
        known_keys = (name for name, bindings in catalog.bindings_by_key.items() if not bindings[0].declaration.defunct)
        return self._suggest_known_key(key, cause, known_keys)

    def _suggest_known_key(self, key: str, cause: str, known_keys: Iterable[str]) -> Problem:
        self._suggestion_count += 1
        if self._suggestion_count > _MAX_SUGGESTIONS:
            return Problem(key, None, cause, "Remove it.")
        suggestion = find_closest_match(key, known_keys)
        value = self.config.raw_values[key]
        if suggestion is None:
            return Problem(key, value, cause, "Remove it." if value else "If it is a comment, start it with #.")
        return Problem(key, MASK if is_secret(suggestion) else value, cause, f"Did you mean {suggestion}?")

    def _validate_against_schema(self, key: str) -> Iterator[Problem]:
        rule = self._target.schema.get(key)
        if rule is None:
            self.unchecked_keys.append(key)
            yield from self._check_typo(key)
            return
        yield from self._check_availability(key, rule)
        if rule["nodes"] == "coordinator only" and self.config.role in (None, "worker"):
            yield self._describe_role_mismatch(key, ["coordinator"])
        yield from self._validate_value(key, PropertyDeclaration(**rule["declaration"]))

    def _check_typo(self, key: str) -> Iterator[Problem]:
        self._suggestion_count += 1
        if self._suggestion_count >= 10 * _MAX_SUGGESTIONS:
            return
        # The schema lists only some properties, so the cutoff is high enough that no other valid key matches.
        if suggestion := find_closest_match(key, self._target.schema, cutoff=0.94):
            yield self._describe_startup_failure(key, "unknown property", f"Did you mean {suggestion}?")

    def _check_availability(self, key: str, rule: PropertyRule) -> Iterator[Problem]:
        target = self._target
        versions = rule["engines"].get(target.engine) if target.engine else _get_common_version_range(rule)
        if versions is None:
            cause = f"{target.display_name} has no such property"
            yield self._describe_startup_failure(key, cause, "Use node_failure instead.")
        elif rule["distribution"]:
            yield from self._check_vendor_key(key, rule["distribution"])
        elif "defunct_since" in versions and target.is_version_at_least(versions["defunct_since"]):
            yield self._describe_defunct_key(key)
        elif rule["use_instead"]:
            cause = "it has no effect, and recent Trino versions reject it"
            yield self.config.create_problem(key, cause, self._format_removal_fix(key), "warning")
        elif not target.is_version_at_least(versions.get("since", 0)):
            cause = f"{target.display_name} predates this property"
            yield self._describe_startup_failure(key, cause, "Remove it, or upgrade the engine.")
        elif rule["nodes"] == "coordinator only" and target.engine == "trino" and (target.version_number or 0) >= 477:
            # From Trino 477, the failure detector is bound only under a condition.
            yield from self._check_feature_conditions(key, ())

    def _check_vendor_key(self, key: str, vendor: str) -> Iterator[Problem]:
        config, distribution = self.config, self._target.distribution
        if distribution == vendor:
            cause = "only some EMR releases and engines have this property, and the others fail to start with it"
            fix = "Validate it against the installed jars before a restart."
            yield config.create_problem(key, cause, fix, "warning")
        else:
            # If the distribution is unknown, a file that already contains the key may come from EMR.
            is_certain = distribution is not None or key in self._requested_keys
            cause = f"only EMR's build has this property, {STARTUP_FAILURE_CLAUSE}"
            fix = f"{self._format_removal_fix(key)} If this is for EMR, set distribution to emr."
            yield config.create_problem(key, cause, fix, "error" if is_certain else "warning")

    def _describe_defunct_key(self, key: str) -> Problem:
        cause = f"defunct in {self._target.display_name}"
        return self._describe_startup_failure(key, cause, self._format_removal_fix(key))

    def _describe_role_mismatch(self, key: str, roles: Collection[str]) -> Problem:
        config = self.config
        reader = "coordinator" if "coordinator" in roles else " or ".join(sorted(roles))
        fix = f"Set it only on the {reader}."
        if config.role is None:
            cause = f"only a {reader} reads it, and other nodes would fail to start"
            return config.create_problem(key, cause, fix, "warning")
        return self._describe_startup_failure(key, f"only a {reader} reads it and this node is a {config.role}", fix)

    def _describe_startup_failure(self, key: str, cause: str, fix: str) -> Problem:
        return self.config.create_problem(key, f"{cause}, {STARTUP_FAILURE_CLAUSE}", fix)

    def _format_removal_fix(self, key: str) -> str:
        alternative = self._target.schema[key]["use_instead"] if key in self._target.schema else None
        return f"Remove it, and use {alternative}." if alternative else "Remove it."


def _describe_malformed_key(key: str) -> Problem:
    """Omit the value, because a malformed key does not indicate whether it is secret."""
    fix = "Write KEY=VALUE with no whitespace in the key, or start a comment with #."
    cause = f"no property has such a name, {STARTUP_FAILURE_CLAUSE}"
    return Problem(key or "=", None, cause, fix if key.isascii() else NON_ASCII_FIX)


def _get_common_version_range(rule: PropertyRule) -> VersionRange:
    """Return the range for an unknown engine: the one that all engines share, else an unbounded one."""
    first, *others = rule["engines"].values()
    return first if all(versions == first for versions in others) else {}
