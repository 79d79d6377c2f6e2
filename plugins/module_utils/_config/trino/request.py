"""The input and the result of a properties file edit.

`compile_request` builds a `PropertiesRequest` on the controller, and `plan_properties_edit` reads it on the node. It is
plain JSON and includes the rules from schemas/, so a node needs neither the schemas nor jsonschema. Boot bundles store
requests in plan.json, so the keys are a stored format.
"""

from __future__ import annotations

from typing import Literal, TypedDict

from ..._common.problems import ProblemFields, Severity


class VersionRange(TypedDict, total=False):
    """The versions of one engine that accept a property, as `parse_version_number` returns them."""

    since: int
    defunct_since: int


class _RequiredDeclarationFields(TypedDict):
    type: str


class DeclarationFields(_RequiredDeclarationFields, total=False):
    """Keyword arguments of `PropertyDeclaration`."""

    minimum: str
    maximum: str
    choices: list[str]


class PropertyRule(TypedDict):
    """One compiled entry of schemas/trino-properties.json."""

    declaration: DeclarationFields
    engines: dict[str, VersionRange]
    nodes: Literal["all", "coordinator", "coordinator only"]
    distribution: str | None
    use_instead: str | None


class RuleScope(TypedDict, total=False):
    """The engines and the minimum version that a rule of schemas/trino-rules.json applies to."""

    engines: list[str]
    since: int


class FeatureRule(RuleScope):
    """The engine reads properties that match the pattern `keys` only if a pattern in `needs` matches its property."""

    keys: str
    needs: dict[str, str]
    fix: str


class _OptionalRequirementFields(RuleScope, total=False):
    severity: Severity


class RequirementRule(_OptionalRequirementFields):
    """If the property `key` matches the pattern `value`, a pattern in `needs` must match its property."""

    key: str
    value: str
    needs: dict[str, str]
    cause: str
    fix: str


class ValidationRules(TypedDict):
    properties: dict[str, PropertyRule]
    features: list[FeatureRule]
    requirements: list[RequirementRule]


class NodeFailureOptions(TypedDict, total=False):
    """The option `node_failure`, validated against schemas/node-failure.json."""

    max_error_duration: str
    quick_terminate: bool
    terminate_on_connect_exception: bool
    shutdown_grace_period: str
    graceful_shutdown_timeout: str
    retries: int
    retry_policy: Literal["none", "query", "task"]
    retry_initial_delay: str
    retry_max_delay: str


class _OptionalRequestFields(TypedDict, total=False):
    diff: bool
    """Render the file's masked text before and after the edit."""
    is_default_exchange_manager: bool
    """This request writes the default exchange-manager.properties, and is skipped on a node that needs none."""
    gets_default_exchange_manager: bool
    """Validate config.properties as if the default exchange-manager.properties were written already."""


class PropertiesRequest(_OptionalRequestFields):
    """The options of the module `trino_properties`, parsed."""

    properties: dict[str, str | None]
    """None removes the key."""
    node_failure: NodeFailureOptions
    siblings: dict[str, dict[str, str | None]]
    """Changes to other files in the directory that validation treats as applied, by file name."""
    overrule: list[str]
    install_dir: str | None
    engine: str | None
    version: str | None
    distribution: str | None
    coordinator: bool | None
    """The node's role, for a file that does not set the property `coordinator`."""
    rules: ValidationRules
    problems: list[ProblemFields]
    """Problems that the controller found. The node reports them together with its own."""


class PropertiesFacts(TypedDict):
    """The result fields of `trino_properties` that describe the edit. The module's RETURN documents each."""

    engine: str | None
    version: str | None
    distribution: str | None
    install_dir: str | None
    role: str | None
    properties: dict[str, str | None]
    changed_keys: list[str]
    unchecked: list[str]
    notes: list[str]
