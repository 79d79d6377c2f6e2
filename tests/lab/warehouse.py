"""File-based Hive tables that any worker can read, as in production, with the names and row counts of tpch.tiny."""

SCHEMA = "hive.tiny"
NATION_COUNT, CUSTOMER_COUNT, ORDER_COUNT, LINE_ITEM_COUNT = 25, 1500, 15000, 60175
# Enough splits that each worker of a lab cluster gets some.
_FILES_PER_TABLE = 12
_TABLES = {
    "nation": ("nationkey bigint", NATION_COUNT, lambda index: [index]),
    "customer": ("custkey bigint, nationkey bigint", CUSTOMER_COUNT, lambda index: [index + 1, index % NATION_COUNT]),
    "orders": ("orderkey bigint, custkey bigint", ORDER_COUNT, lambda index: [index, index % CUSTOMER_COUNT + 1]),
    "lineitem": (
        "orderkey bigint, linenumber integer, comment varchar",
        LINE_ITEM_COUNT,
        lambda index: [index % ORDER_COUNT, index // ORDER_COUNT, f"{index:027}"],
    ),
}


def write_table_files(directory):
    for table, (_, row_count, build_row) in _TABLES.items():
        (directory / table).mkdir(parents=True)
        for part in range(_FILES_PER_TABLE):
            lines = (
                "\x01".join(map(str, build_row(row_index))) + "\n"
                for row_index in range(part, row_count, _FILES_PER_TABLE)
            )
            (directory / table / f"part-{part}").write_text("".join(lines))
    # Under systemd the coordinator runs as another user.
    (directory / "metastore").mkdir()
    (directory / "metastore").chmod(0o777)
    return directory


def build_catalog_files(engine, directory):
    metastore = f"hive.metastore=file\nhive.metastore.catalog.dir={(directory / 'metastore').as_uri()}\n"
    # Otherwise the scheduler assigns many of these small files to one worker.
    weights = "hive.size-based-split-weights-enabled=false\n"
    return {"catalog/hive.properties": f"connector.name={engine.hive_plugin}\n{metastore}{weights}"}


def create_tables(cluster):
    """Register the tables in the metastore and return their schema name."""
    cluster.execute_query(f"CREATE SCHEMA IF NOT EXISTS {SCHEMA}")
    for table, (columns, _, _) in _TABLES.items():
        table_properties = f"format = 'TEXTFILE', external_location = '{(cluster.warehouse / table).as_uri()}'"
        cluster.execute_query(f"CREATE TABLE IF NOT EXISTS {SCHEMA}.{table} ({columns}) WITH ({table_properties})")
    return SCHEMA
