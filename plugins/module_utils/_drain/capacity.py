"""What the cluster needs its workers for: the required worker count, and the data of memory tables.

These are the inputs of the preconditions. Each is read from the coordinator's configuration files, for callers on its
host, and by SQL.
"""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from .._common.errors import EbbtideError
from .._common.files import FileError
from .._common.http import HttpError
from .._engine.api import AccessDeniedError, QueryFailedError, translate_parse_errors
from .._engine.client import EngineClient
from .._engine.nodes import ACTIVE, Node
from .._engine.queries import Query
from .._host.local_node import LocalNode, read_settings
from .._host.processes import list_engine_processes
from .verification import SchedulerView

REQUIRED_WORKERS_PROPERTY = "query-manager.required-workers"
_SESSION_PROPERTY = "required_workers_count"
_INCLUDE_COORDINATOR_PROPERTY = "node-scheduler.include-coordinator"
_MEMORY_CONNECTOR = "memory"
_CONNECTOR_NAME_INDEX = 2
# Presto reports a missing catalog or table as SYNTAX_ERROR, so the message is matched and not the error name.
_NOT_FOUND_PATTERN = re.compile(r"failed: (line \d+:\d+: )?(Catalog|Schema|Table) .* (does not exist|not found)")


class CoordinatorConfig(NamedTuple):
    """The location of the coordinator's config.properties. Methods raise `EbbtideError` if a file is unreadable."""

    path: Path
    system_properties: Mapping[str, str] = {}
    """The process's -D options, which include node.properties and override the file."""

    def read_properties(self) -> dict[str, str]:
        properties = read_settings(self.path)
        if not properties and not os.path.exists(self.path):
            raise FileError(f"{self.path} does not exist.")
        return {**properties, **self.system_properties}

    def read_catalog_connectors(self) -> dict[str, str]:
        """Return each catalog file's `connector.name`, by catalog name."""
        properties = self.read_properties()
        configured_path = properties.get("catalog.config-dir") or properties.get("plugin.config-dir") or "etc/catalog"
        directory = LocalNode(self.path, None, None, None, properties).resolve_path(configured_path)
        try:
            paths = [path for path in directory.iterdir() if path.suffix == ".properties"]
        except FileNotFoundError:
            return {}
        except OSError as error:
            raise FileError(f"Cannot list {directory}: {error.strerror}.") from None
        return {path.stem: read_settings(path).get("connector.name", "").strip() for path in paths}

    def is_modified_since(self, timestamp: float) -> bool:
        try:
            return self.path.stat().st_mtime > timestamp
        except OSError as error:
            raise FileError(f"Cannot read {self.path}: {error.strerror}.") from None


def find_coordinator_config(coordinator: Node, config_path: str | None) -> CoordinatorConfig | None:
    """Return the configuration of the local process that is `coordinator`, else the one at `config_path`, else None."""
    identity = {
        "node.id": coordinator.node_id,
        "node.environment": coordinator.environment,
        "node.internal-address": coordinator.address,
    }
    for process in list_engine_processes():
        properties = process.system_properties
        if "node.id" in properties and all(properties.get(key, value) == value for key, value in identity.items()):
            return CoordinatorConfig(Path(process.config_path), properties)
    return CoordinatorConfig(Path(config_path)) if config_path else None


def is_worker_usable(coordinator: Node, worker: Node, scheduler_states: Mapping[str, str] | None = None) -> bool:
    """Return whether `coordinator` schedules new work on `worker`. This makes no call.

    `scheduler_states` is the result of `SchedulerView.get_node_states`. With it, a worker is also unusable if the
    coordinator cannot reach it or has not noticed it yet.
    """
    is_scheduled = scheduler_states is None or scheduler_states.get(worker.url) == ACTIVE
    return (
        worker.state == ACTIVE
        and not worker.is_coordinator
        and not coordinator.is_incompatible_with(worker)
        and is_scheduled
    )


class WorkerRequirement(NamedTuple):
    worker_count: int
    """With fewer usable workers, queries wait for `required-workers-max-wait` and then fail."""
    source: str
    """The setting or query that requires `worker_count`."""
    error: str = ""
    """If set, why the configured value is unknown. `worker_count` is then only a lower bound."""


class _ConfiguredRequirement(NamedTuple):
    node_count: int
    includes_coordinator: bool = False
    error: str = ""


class WorkerRequirementReader:
    """Reads the required worker count of one coordinator process, and caches the configured value."""

    def __init__(
        self,
        engine: EngineClient,
        view: SchedulerView,
        coordinator: Node,
        config: CoordinatorConfig | None,
        fallback_count: int | None,
    ) -> None:
        """`fallback_count` is the value of query-manager.required-workers if neither `config` nor SQL gives it."""
        self.coordinator, self.config = coordinator, config
        self._engine, self._view, self._fallback_count = engine, view, fallback_count
        self._configured_requirement: _ConfiguredRequirement | None = None

    def read_requirement(self, queries: Iterable[Query]) -> WorkerRequirement:
        """Return the maximum that the configuration, one of `queries`, or a waiting query of any user requires."""
        configured = self._get_configured_requirement(self.coordinator, self.config)
        candidates = [(configured.node_count, REQUIRED_WORKERS_PROPERTY)]
        for query in queries:
            with contextlib.suppress(KeyError, ValueError):  # The engine fails a query whose value is invalid.
                candidates.append((int(query.session[_SESSION_PROPERTY]), f"{_SESSION_PROPERTY} of {query.query_id}"))
        with contextlib.suppress(AccessDeniedError):  # The visible waiting queries are counted above.
            candidates.append((self._engine.get_required_node_count(), f"{_SESSION_PROPERTY} of a waiting query"))
        node_count, source = max(candidates, key=lambda candidate: candidate[0])
        return WorkerRequirement(max(node_count - configured.includes_coordinator, 0), source, configured.error)

    def _get_configured_requirement(
        self, coordinator: Node, config: CoordinatorConfig | None
    ) -> _ConfiguredRequirement:
        if self._configured_requirement:
            return self._configured_requirement
        from_file, is_file_current, errors = None, False, []
        if config and (process := coordinator.process):
            try:
                from_file = _parse_requirement(config)
                is_file_current = not config.is_modified_since(process.start_time - process.start_time_tolerance)
            except EbbtideError as error:
                errors.append(str(error))
        configured = from_file if is_file_current else None
        if configured is None and coordinator.engine_version.engine == "trino":
            try:
                includes_coordinator = from_file is not None and from_file.includes_coordinator
                configured = _ConfiguredRequirement(self._query_session_default(), includes_coordinator)
            except (HttpError, AccessDeniedError) as error:
                errors.append(str(error))
        if configured:
            self._configured_requirement = configured
        elif self._fallback_count is not None:
            return from_file or _ConfiguredRequirement(self._fallback_count)
        return configured or from_file or _ConfiguredRequirement(1, error=" ".join(errors) if config else "")

    def _query_session_default(self) -> int:
        """Trino shows query-manager.required-workers as the default of a session property. Presto has none."""
        rows = self._view.run_sql(f"SHOW SESSION LIKE '{_SESSION_PROPERTY}'")
        with translate_parse_errors(f"the session property {_SESSION_PROPERTY}"):
            return int(rows[0][2])


def _parse_requirement(config: CoordinatorConfig) -> _ConfiguredRequirement:
    properties = config.read_properties()
    try:
        node_count = int(properties.get(REQUIRED_WORKERS_PROPERTY, "1"))
    except ValueError:
        raise EbbtideError(f"{REQUIRED_WORKERS_PROPERTY} in {config.path} is not a literal integer.") from None
    return _ConfiguredRequirement(
        node_count, properties.get(_INCLUDE_COORDINATOR_PROPERTY, "true").strip().lower() == "true"
    )


class MemoryTableFinder:
    """Finds data in catalogs of the memory connector, which is lost with the worker that stores it."""

    def __init__(self, engine: EngineClient, view: SchedulerView, config: CoordinatorConfig | None) -> None:
        self._engine, self._view, self._config = engine, view, config

    def describe_data_at_risk(self) -> str:
        """Return a message that names a memory table with rows, or one that cannot be checked; "" if there is none."""
        try:
            catalogs = self._list_memory_catalogs()
        except EbbtideError as error:
            return f"Cannot determine whether a memory catalog exists: {error}"
        for catalog in catalogs:
            try:
                if description := self._describe_catalog_data(catalog):
                    return description
            except (HttpError, AccessDeniedError) as error:
                return (
                    f"Cannot verify that the memory catalog {catalog} is empty: {str(error).rstrip('.')}. "
                    f"Grant {self._engine.api.connection.user} SELECT on its tables, or drop those that are unreadable."
                )
        return ""

    def _list_memory_catalogs(self) -> list[str]:
        """Combine both sources: SQL omits catalogs that the user may not access, and files omit dynamic catalogs."""
        connectors: dict[str, str] = {}
        file_error = None
        try:
            connectors = self._config.read_catalog_connectors() if self._config else {}
        except EbbtideError as error:
            file_error = error
        try:
            self._add_connectors_from_sql(connectors)
        except (HttpError, AccessDeniedError) as error:
            if file_error:
                raise EbbtideError(f"{file_error} {str(error).rstrip('.')}.") from None
        return sorted(catalog for catalog, connector in connectors.items() if connector == _MEMORY_CONNECTOR)

    def _add_connectors_from_sql(self, connectors: dict[str, str]) -> None:
        unidentified = set()
        with translate_parse_errors("system.metadata.catalogs"):
            for row in self._view.run_sql("SELECT * FROM system.metadata.catalogs"):
                if len(row) > _CONNECTOR_NAME_INDEX:
                    connectors[str(row[0])] = str(row[_CONNECTOR_NAME_INDEX])
                elif row[0] not in (*connectors, "system"):
                    unidentified.add(str(row[0]))
            if unidentified:
                # Older versions do not name the connector. The memory connector has no table properties.
                sql = "SELECT DISTINCT catalog_name FROM system.metadata.table_properties"
                unidentified -= {catalog for (catalog,) in self._view.run_sql(sql)}
        connectors.update(
            {catalog: _MEMORY_CONNECTOR for catalog in sorted(unidentified) if self._has_memory_plan(catalog)}
        )

    def _has_memory_plan(self, catalog: str) -> bool:
        """Identify the connector by the table handle in a plan: Presto prints its class, and Trino a numeric id."""
        try:
            tables = self._list_tables(catalog, " LIMIT 1")
            plan = str(self._view.run_sql(f"EXPLAIN SELECT 1 FROM {tables[0]}")) if tables else ""
        except QueryFailedError:
            # The data source is unavailable or access is denied, so only the catalog's name can be checked.
            return catalog == _MEMORY_CONNECTOR
        return bool(re.search(rf"MemoryTableHandle\{{|table = {re.escape(catalog)}:\d+[],]", plan))

    def _describe_catalog_data(self, catalog: str) -> str:
        tables = self._list_tables(catalog)
        for table in tables:
            if self._query_if_exists(f"SELECT 1 FROM {table} LIMIT 1"):
                return f"The memory table {table} holds rows. Drop it first."
        # The table of a running CREATE TABLE AS or INSERT is listed, and has no rows until the query commits.
        writers = [query for query in self._engine.list_queries() if query.query_type == "INSERT"] if tables else []
        for query_id, placement in self._engine.get_task_placements(writers).items():
            if placement.output_catalog == catalog:
                return f"Query {query_id} is writing to the memory catalog {catalog}."
        return ""

    def _list_tables(self, catalog: str, limit_clause: str = "") -> list[str]:
        """Return the quoted names of the catalog's tables, without views."""
        sql = (
            f"SELECT table_schema, table_name FROM {_quote_name(catalog)}.information_schema.tables "
            f"WHERE table_type = 'BASE TABLE' AND table_schema <> 'information_schema'{limit_clause}"
        )
        with translate_parse_errors(f"the tables of catalog {catalog}"):
            return [_quote_name(catalog, schema, table) for schema, table in self._query_if_exists(sql)]

    def _query_if_exists(self, sql: str) -> list[Any]:
        """Return the rows of `sql`, or no rows if its table was just dropped or its catalog is not loaded yet."""
        try:
            return self._view.run_sql(sql)
        except QueryFailedError as error:
            if not _NOT_FOUND_PATTERN.search(str(error)):
                raise
            return []


def _quote_name(*identifiers: str) -> str:
    return ".".join('"' + identifier.replace('"', '""') + '"' for identifier in identifiers)
