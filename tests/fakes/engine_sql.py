"""The simulated cluster's results for the SQL statements that the client runs."""

import re

_IDENTIFIER_PATTERN = r'"((?:[^"]|"")*)"'
_CONNECTORS_WITH_TABLE_PROPERTIES = ("hive", "blackhole")


class StatementError(Exception):
    """The arguments are the engine's error name and message."""


def execute_statement(cluster, sql, statement_number):
    """Return the last page of the client protocol for `sql`."""
    try:
        return {"data": _select_rows(cluster, sql, statement_number), "stats": {"state": "FINISHED"}}
    except StatementError as error:
        return {"error": dict(zip(("errorName", "message"), error.args, strict=True)), "stats": {"state": "FAILED"}}


def _select_rows(cluster, sql, statement_number):
    if any(text in sql for text in cluster.denied_sql):
        raise StatementError("PERMISSION_DENIED", "Access Denied")
    if sql.endswith("system.runtime.nodes"):
        rows = [[node.url, node.node_id, False, state.lower()] for node, state in cluster.scheduler_states.items()]
        return [[cluster.url, "coordinator", True, "active"], *rows]
    if sql.endswith("system.runtime.transactions"):
        return [
            [f"statement-{statement_number}"],
            *([query.transaction_id] for query in cluster.list_unfinished_queries()),
        ]
    if sql.startswith("SHOW SESSION"):
        value = str(cluster.required_workers)
        return [] if cluster.is_presto else [["required_workers_count", value, value, "integer", ""]]
    return _select_catalog_rows(cluster, sql)


def _select_catalog_rows(cluster, sql):
    catalogs = {"system": "system", **cluster.catalogs}
    if sql.endswith("system.metadata.catalogs"):
        column_count = 3 if cluster.is_trino_at_least(400) else 2
        return [[name, name, connector][:column_count] for name, connector in catalogs.items()]
    if sql.endswith("system.metadata.table_properties"):
        return [[name] for name, connector in catalogs.items() if connector in _CONNECTORS_WITH_TABLE_PROPERTIES]
    name = tuple(identifier.replace('""', '"') for identifier in re.findall(_IDENTIFIER_PATTERN, sql))
    if name[0] not in catalogs:
        raise StatementError("CATALOG_NOT_FOUND", f"line 1:38: Catalog '{name[0]}' not found")
    if ".information_schema.tables" in sql:
        return [[schema, table] for catalog, schema, table in cluster.table_row_counts if catalog == name[0]]
    if sql.startswith("EXPLAIN"):
        connector = catalogs[name[0]]
        if cluster.is_presto:
            return [[f"ScanProject[table = TableHandle {{connectorHandle='{connector.title()}TableHandle{{}}'}}]"]]
        return [[f"ScanProject[table = {name[0]}:{0 if connector == 'memory' else ':'.join(name[1:])}]"]]
    return [[1]] * min(cluster.table_row_counts[name], 1)
