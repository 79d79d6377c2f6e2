"""Validates a complete set of EMRFS settings, and computes the worst-case wait of their retries."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping

from ..._common.problems import Problem, Severity, find_closest_match
from ..._common.secrets import MASK, is_secret
from .key_catalog import EmrfsKeyCatalog, KeyRule
from .values import (
    MAX_SUBSTITUTIONS,
    SubstitutionLimitError,
    expand_references,
    find_references,
    has_constraints,
    parse_boolean,
    parse_integer,
    validate_value,
)

_CONSISTENT_VIEW_KEY = "fs.s3.consistent"
_REGION_KEY_PREFIX = "fs.s3.region"
_FALLBACK_REGION_KEY = "fs.s3.region.fallback"
_CLIENT_SIDE_ENCRYPTION_KEY = "fs.s3.cse.enabled"
_MATERIALS_PROVIDER_KEY = "fs.s3.cse.encryptionMaterialsProvider"
_S3A_DEFAULT_SINCE_RELEASE = (7, 10, 0)
_PREFIXES_IGNORED_BY_S3A = (
    _CONSISTENT_VIEW_KEY,
    f"{_REGION_KEY_PREFIX}.",
    "fs.s3.retryPeriodSeconds",
    "fs.s3.multipart.clean.",
)
# AWS documents both (retry count, period in seconds) pairs as the default.
_CONSISTENT_VIEW_RETRY_DEFAULTS = ((5, 10), (10, 1))
_RETRY_WAIT_WARNING_SECONDS = 3600
_MAX_BACKOFF_EXPONENT = 64
_MAX_LISTED_KEYS = 20


class EmrfsValidator:
    """Validates `settings` for a cluster with the given `release` label and `region`, which are None if unknown.

    Problems never show the values of `masked_keys`. Validation adds each typo of a secret key to that set.
    """

    def __init__(
        self,
        settings: Mapping[str, str],
        key_catalog: EmrfsKeyCatalog,
        masked_keys: set[str],
        release: str | None,
        region: str | None,
    ) -> None:
        self._settings, self._key_catalog, self._masked_keys = settings, key_catalog, masked_keys
        self._release_label, self._region = release, region

    def validate_settings(self) -> Iterator[Problem]:
        rules = {key: rule for key in self._settings if (rule := self._key_catalog.get_rule(key)) is not None}
        yield from self._check_unknown_keys([key for key in self._settings if key not in rules])
        for key, rule in rules.items():
            yield from self._validate_value(key, rule)
        yield from self._check_disabled_features(rules)
        yield from self._check_release_support(rules)
        yield from self._check_recommendations()

    def compute_worst_case_waits(self) -> dict[str, int | None]:
        """Return the total seconds that one operation can sleep between retries, or None where that is unknown."""
        consistent_view_wait: int | None = 0
        if self._is_enabled(_CONSISTENT_VIEW_KEY):
            policy = self._get_expanded_value(f"{_CONSISTENT_VIEW_KEY}.retryPolicyType")
            waits = [
                self._compute_retry_wait(_CONSISTENT_VIEW_KEY, policy, *defaults)
                for defaults in _CONSISTENT_VIEW_RETRY_DEFAULTS
            ]
            consistent_view_wait = max(waits, key=lambda wait: wait or 0)
        return {
            "consistent_view": consistent_view_wait,
            "region": self._compute_retry_wait(_REGION_KEY_PREFIX, "exponential", None, None),
        }

    def create_problem(self, key: str, cause: str, fix: str, severity: Severity = "warning") -> Problem:
        return Problem(key, MASK if key in self._masked_keys else self._settings.get(key), cause, fix, severity)

    def _get_expanded_value(self, key: str) -> str | None:
        try:
            return expand_references(self._settings[key], self._settings) if key in self._settings else None
        except SubstitutionLimitError:  # _validate_value reports it.
            return None

    def _is_enabled(self, key: str) -> bool | None:
        """Return False if `key` is unset, and None if its value is invalid or cannot be expanded."""
        return parse_boolean(self._get_expanded_value(key) or "") if key in self._settings else False

    def _get_integer(self, key: str, default: int | None) -> int | None:
        return parse_integer(self._get_expanded_value(key) or "") if key in self._settings else default

    def _compute_retry_wait(
        self, prefix: str, policy: str | None, default_count: int | None, default_period: int | None
    ) -> int | None:
        if policy == "none":
            return 0
        retry_count = self._get_integer(f"{prefix}.retryCount", default_count)
        period = self._get_integer(f"{prefix}.retryPeriodSeconds", default_period)
        if retry_count is None or period is None or min(retry_count, period) < 0:
            return None
        return period * (retry_count if policy == "fixed" else (1 << min(retry_count, _MAX_BACKOFF_EXPONENT)) - 1)

    def _check_unknown_keys(self, keys: list[str]) -> Iterator[Problem]:
        referenced_keys = {name for value in self._settings.values() for name in find_references(value)}
        undocumented_keys = []
        for key in (key for key in keys if key not in referenced_keys):
            if suggestion := self._key_catalog.suggest_key(key):
                yield self._describe_unknown_key(
                    key, suggestion, "unknown key; EMRFS would silently ignore it", "error"
                )
            else:
                undocumented_keys.append(key)
        for key in undocumented_keys[:_MAX_LISTED_KEYS]:
            suggestion = find_closest_match(key, self._key_catalog.rules, cutoff=0.85)
            cause = "not a documented EMRFS key, so its value was not validated"
            yield self._describe_unknown_key(key, suggestion, cause, "warning")
        if omitted_count := len(undocumented_keys[_MAX_LISTED_KEYS:]):
            cause = f"{omitted_count} more keys are not documented"
            yield Problem("...", None, cause, "Check their spelling.", "warning")

    def _describe_unknown_key(self, key: str, suggestion: str | None, cause: str, severity: Severity) -> Problem:
        if suggestion and is_secret(suggestion):
            self._masked_keys.add(key)
        fix = f"Did you mean {suggestion}?" if suggestion else "Check its spelling."
        return self.create_problem(key, cause, fix, severity)

    def _validate_value(self, key: str, rule: KeyRule) -> Iterator[Problem]:
        try:
            value = expand_references(self._settings[key], self._settings)
        except SubstitutionLimitError:
            cause = (
                f"its references are circular or need {MAX_SUBSTITUTIONS} or more substitutions, which Hadoop rejects"
            )
            yield self.create_problem(key, cause, "Use a literal value.", "error")
            return
        if value is None and has_constraints(rule):
            cause = "it references a variable that this file does not define, so it was not validated"
            yield self.create_problem(key, cause, "Define the variable for every process that reads the file.")
        elif value is not None and (violation := validate_value(rule, value)):
            yield self.create_problem(key, *violation, "warning" if rule.get("x-inferred") else "error")

    def _check_disabled_features(self, rules: Mapping[str, KeyRule]) -> Iterator[Problem]:
        ineffective_keys_by_flag: dict[str, list[str]] = {}
        for key, rule in rules.items():
            if key in self._key_catalog.rules and "x-needs" in rule and self._is_enabled(rule["x-needs"]) is False:
                ineffective_keys_by_flag.setdefault(rule["x-needs"], []).append(key)
        for flag, keys in ineffective_keys_by_flag.items():
            cause = f"the feature is disabled, so {', '.join(keys)} {'has' if len(keys) == 1 else 'have'} no effect"
            yield self.create_problem(flag, cause, f"Set {flag} to true, or remove the dependent keys.")

    def _check_release_support(self, rules: Mapping[str, KeyRule]) -> Iterator[Problem]:
        release = parse_emr_release(self._release_label or "")
        if not release:
            return
        for key, rule in rules.items():
            if required_release := find_required_release(rule, release):
                fix = f"Use emr-{required_release} or later, or remove the key."
                yield self.create_problem(key, f"it has no effect on {self._release_label}", fix)
        ignored_keys = [
            key for key in rules if key.startswith(_PREFIXES_IGNORED_BY_S3A) and self._is_enabled(key) is not False
        ]
        if ignored_keys and release >= _S3A_DEFAULT_SINCE_RELEASE:
            cause = (
                "on this release all applications except Trino and Presto use S3A for s3://, "
                f"and S3A ignores {', '.join(ignored_keys[:_MAX_LISTED_KEYS])}"
            )
            fix = "If other applications need these keys, set fs.s3.impl in core-site to EMRFS."
            yield Problem("release", self._release_label, cause, fix, "warning")

    def _check_recommendations(self) -> Iterator[Problem]:
        if self._is_enabled(_CONSISTENT_VIEW_KEY):
            cause = "consistent view is out of support on releases after 1 June 2023, and S3 no longer needs it"
            yield self.create_problem(_CONSISTENT_VIEW_KEY, cause, "Disable it, and delete its DynamoDB table.")
        for prefix, wait in zip((_CONSISTENT_VIEW_KEY, _REGION_KEY_PREFIX), self.compute_worst_case_waits().values()):
            if wait and wait > _RETRY_WAIT_WARNING_SECONDS:
                cause = f"the retries of one operation can wait {wait / 3600:.3g} hours in total"
                yield self.create_problem(f"{prefix}.retryCount", cause, "Reduce retryCount or retryPeriodSeconds.")
        fallback_region = self._get_expanded_value(_FALLBACK_REGION_KEY)
        if fallback_region and self._region and fallback_region != self._region:
            cause = f"the cluster is in {self._region}"
            yield self.create_problem(_FALLBACK_REGION_KEY, cause, f"Use {self._region}.")
        if self._is_enabled(_CLIENT_SIDE_ENCRYPTION_KEY) and _MATERIALS_PROVIDER_KEY not in self._settings:
            cause = "client-side encryption has no key provider"
            yield self.create_problem(_CLIENT_SIDE_ENCRYPTION_KEY, cause, f"Set {_MATERIALS_PROVIDER_KEY}.")


def find_required_release(rule: KeyRule, release: tuple[int, ...]) -> str | None:
    """Return the first release that supports the key of `rule`, or None if `release` already supports it.

    `x-since` can list one first release for each major version.
    """
    first_releases = rule.get("x-since", [])
    candidates = [label for label in first_releases if parse_emr_release(label)[:1] <= release[:1]] or first_releases[
        :1
    ]
    return candidates[-1] if candidates and release < parse_emr_release(candidates[-1]) else None


def parse_emr_release(label: str) -> tuple[int, ...]:
    """Return (major, minor, patch) for a label such as emr-6.15.0, or an empty tuple if it has no version number."""
    match = re.search(r"(\d{1,3})\.(\d{1,3})(?:\.(\d{1,3}))?", label)
    return tuple(map(int, match.groups("0"))) if match else ()
