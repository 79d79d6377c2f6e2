"""The engine that a file is validated for: the installed one, or else the one that the request describes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from ..._common.problems import Problem
from ..._host.installation import ENGINES, Installation, find_installation, parse_version_number
from ..declaration import PRESTO_DIALECT, Dialect, PropertyDeclaration
from ..jars.class_path import UnreadableJarError
from ..jars.property_catalog import PropertyCatalog
from .request import PropertiesRequest, PropertyRule, RuleScope


@dataclass(frozen=True)
class TargetEngine:
    schema: Mapping[str, PropertyRule]
    """The compiled entries of schemas/trino-properties.json, by key."""
    engine: str | None = None
    version: str | None = None
    distribution: str | None = None
    install_dir: str | None = None
    property_catalog: PropertyCatalog | None = None
    problems: list[Problem] = field(default_factory=list)

    @property
    def display_name(self) -> str:
        return " ".join(filter(None, [ENGINES.get(self.engine or "", "the engine"), self.version]))

    @property
    def version_number(self) -> int | None:
        return parse_version_number(self.version) if self.version else None

    @property
    def dialect(self) -> Dialect:
        if self.property_catalog:
            return self.property_catalog.dialect
        return PRESTO_DIALECT if self.engine == "presto" else Dialect()

    @property
    def is_vendor_build(self) -> bool:
        return "-" in (self.version or "")

    def get_declaration(self, key: str) -> PropertyDeclaration | None:
        if self.property_catalog:
            return next(
                (
                    binding.declaration
                    for binding in self.property_catalog.get_bindings(key)
                    if not binding.declaration.defunct
                ),
                None,
            )
        return PropertyDeclaration(**self.schema[key]["declaration"]) if key in self.schema else None

    def supports_property(self, key: str) -> bool:
        """Return whether `node_failure` may write the schema's `key` for this engine."""
        if self.property_catalog:
            return self.get_declaration(key) is not None
        entry = self.schema[key]
        if entry["distribution"]:
            # EMR documents its keys only for Presto.
            return (self.distribution, self.engine) == (entry["distribution"], "presto")
        if self.engine is None:
            return set(entry["engines"]) == set(ENGINES)
        version_range = entry["engines"].get(self.engine)
        return version_range is not None and self.is_version_at_least(version_range.get("since", 0))

    def is_version_at_least(self, min_version: int) -> bool:
        """An unknown version is assumed to be the latest."""
        return self.version_number is None or self.version_number >= min_version

    def matches_rule(self, rule: RuleScope) -> bool:
        matches_engine = "engines" not in rule or self.engine in rule["engines"]
        return matches_engine and self.is_version_at_least(rule.get("since", 0))


def find_target_engine(request: PropertiesRequest, path: str | None) -> TargetEngine:
    """If `path` is None, the file is for another host, so jars are read only if the request sets `install_dir`."""
    schema, install_dir = request["rules"]["properties"], request["install_dir"]
    engine, version = request["engine"], request["version"]
    installation = find_installation(install_dir, path, engine) if install_dir or path else None
    if installation is None:
        engine = engine or _infer_engine(version)
        distribution = request["distribution"] or ("emr" if "amzn" in (version or "") else None)
        return TargetEngine(
            schema, engine, version, distribution, problems=_check_version_matches_engine(engine, version)
        )
    problems, catalog = _check_request_matches_installation(request, installation), None
    try:
        catalog = PropertyCatalog(installation.lib_dir)
    except UnreadableJarError as error:
        fix = "Only the schemas were used. Repair the installation, or run as a user who can read it."
        problems.append(Problem("install_dir", str(installation.install_dir), str(error), fix, "warning"))
    return TargetEngine(
        schema,
        installation.engine,
        installation.version,
        installation.distribution,
        str(installation.install_dir),
        catalog,
        problems,
    )


def _infer_engine(version: str | None) -> str | None:
    if not version:
        return None
    if version.startswith("0."):
        return "presto"
    return "trino" if parse_version_number(version) > 350 else "prestosql"


def _check_version_matches_engine(engine: str | None, version: str | None) -> list[Problem]:
    inferred_engine = _infer_engine(version)
    if inferred_engine is None or inferred_engine == engine:
        return []
    fix = f"Set engine to {inferred_engine}, or correct the version."
    return [Problem("version", version, f"a version of {ENGINES[inferred_engine]}, but engine is {engine}", fix)]


def _check_request_matches_installation(request: PropertiesRequest, installation: Installation) -> list[Problem]:
    cause = f"{installation.install_dir} contains {ENGINES[installation.engine]} {installation.version}"
    engine, version = request["engine"], request["version"]
    if engine not in (None, installation.engine):
        return [Problem("engine", engine, cause, "Omit engine, or set install_dir to that engine.")]
    if version and parse_version_number(version) != parse_version_number(installation.version):
        return [Problem("version", version, cause, "The installed version is used. Omit version.", "warning")]
    return []
