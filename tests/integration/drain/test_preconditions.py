"""Required workers, ignored workers and memory tables on real engines."""

import json
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from ansible_collections.ebbtide.trino.plugins.module_utils._drain.manager import DrainManager
from ansible_collections.ebbtide.trino.plugins.module_utils._drain.preconditions import (
    MemoryDataError,
    MinWorkersError,
    RequiredWorkersError,
)
from ansible_collections.ebbtide.trino.plugins.module_utils._drain.store import DrainStore
from ansible_collections.ebbtide.trino.plugins.module_utils._engine.client import EngineClient
from ansible_collections.ebbtide.trino.plugins.module_utils._engine.connection import ConnectionConfig
from tests.lab.cluster import Cluster
from tests.lab.engines import PRESTO, TRINO
from tests.lab.load import create_long_query
from tests.lab.waiting import wait_until

pytestmark = pytest.mark.cluster

ACCESS_RULES = {
    "catalogs": [{"user": "restricted", "catalog": "scratch", "allow": "none"}, {"allow": "all"}],
    "system_information": [{"allow": ["read", "write"]}],
    "queries": [{"user": "restricted", "queryOwner": "lab", "allow": []}, {"allow": ["execute", "view", "kill"]}],
}


def change_version(node):
    """Presto has a property for its version. Trino reads it from the manifest of the jar with its main class."""
    if node.engine is PRESTO:
        node.config.write_text(node.config.read_text() + "presto.version=0.283\n")
        return
    library_directory = node.home / "lib"
    jars = list(library_directory.resolve().iterdir())
    library_directory.unlink()
    library_directory.mkdir()
    for jar in jars:
        if "trino-server-main" not in jar.name:
            (library_directory / jar.name).symlink_to(jar)
            continue
        with zipfile.ZipFile(jar) as source, zipfile.ZipFile(library_directory / jar.name, "w") as target:
            target.writestr("META-INF/MANIFEST.MF", "Manifest-Version: 1.0\nImplementation-Version: 433\n")
            for name in set(source.namelist()) - {"META-INF/MANIFEST.MF"}:
                target.writestr(name, source.read(name))


@pytest.fixture(scope="module", params=[TRINO, pytest.param(PRESTO, marks=pytest.mark.on_demand)], ids=str)
def cluster(request):
    """Two usable workers, both required, and a third of another version."""
    engine = request.param
    rules = ACCESS_RULES if engine is TRINO else {"catalogs": ACCESS_RULES["catalogs"]}
    files = {
        "access-control.properties": "access-control.name=file\nsecurity.config-file=etc/rules.json\n",
        "rules.json": json.dumps(rules),
        "catalog/scratch.properties": "connector.name=memory\n",
    }
    required = {"query-manager.required-workers": 2}
    with Cluster(engine, 3, coordinator_properties=required, files=files, plugins=["memory"], start=False) as cluster:
        change_version(cluster.workers[2])
        for node in cluster.nodes:
            node.start()
        cluster.workers[2].wait_until_ready()
        cluster.wait_until_active(*cluster.workers[:2])
        yield cluster


@pytest.fixture(params=["on_coordinator_host", "on_other_host"])
def location(request, monkeypatch):
    if request.param == "on_other_host":
        monkeypatch.setattr(f"{DrainManager.__module__}.find_coordinator_config", lambda *_: None)
    return request.param


def check_drain(cluster, state_directory, workers, min_workers, user="ebbtide"):
    engine = EngineClient(ConnectionConfig({"coordinator_url": cluster.url, "user": user, "request_timeout": 60}))
    manager = DrainManager(engine, DrainStore(str(state_directory)), "test")
    manager.check_preconditions([engine.probe_node(worker.url) for worker in workers], min_workers)


def test_min_workers_excludes_worker_of_another_version(cluster, tmp_path):
    with pytest.raises(MinWorkersError) as error:
        check_drain(cluster, tmp_path, cluster.workers[:2], 1)
    assert (error.value.remaining_count, error.value.min_workers) == (0, 1)


def test_required_workers_refuses_drain(cluster, location, tmp_path):
    if cluster.engine is PRESTO and location == "on_other_host":
        pytest.skip("Presto's API does not expose query-manager.required-workers")
    with pytest.raises(RequiredWorkersError, match=r"\s1\s.*query-manager\.required-workers.*\b2\b"):
        check_drain(cluster, tmp_path, cluster.workers[:1], 1)


def test_memory_table_refuses_drain_while_it_holds_rows(cluster, location, tmp_path):
    table = f'scratch.default."a""{location}"'
    cluster.execute_query(f"CREATE TABLE {table} (x bigint)")
    cluster.execute_query(f"CREATE VIEW scratch.default.{location} AS SELECT 1 x")
    check_drain(cluster, tmp_path, cluster.workers, 0)
    cluster.execute_query(f"INSERT INTO {table} VALUES 1")
    try:
        with pytest.raises(MemoryDataError, match=f'"scratch"."default"."a""{location}"'):
            check_drain(cluster, tmp_path, cluster.workers, 0)
    finally:
        cluster.execute_query(f"DROP TABLE {table}")
    check_drain(cluster, tmp_path, cluster.workers, 0)


def test_inaccessible_memory_catalog_refuses_drain(cluster, tmp_path):
    with pytest.raises(MemoryDataError, match=r"scratch.*Access Denied"):
        check_drain(cluster, tmp_path, cluster.workers, 0, user="restricted")


def test_running_write_to_memory_table_refuses_drain_and_is_found_by_its_transaction(cluster, tmp_path):
    sql = f"CREATE TABLE scratch.default.copy AS SELECT * FROM ({create_long_query(cluster, 300).sql}) t (x)"
    engine = EngineClient(ConnectionConfig({"coordinator_url": cluster.url, "request_timeout": 60}))
    with ThreadPoolExecutor(1) as executor:
        executor.submit(cluster.execute_query, sql)
        wait_until(lambda: engine.list_queries(["RUNNING"]), "the query to run")
        (query,) = engine.list_queries(["RUNNING"])
        try:
            with pytest.raises(MemoryDataError, match=f"{query.query_id}.*scratch"):
                check_drain(cluster, tmp_path, cluster.workers, 0)
            restricted = EngineClient(ConnectionConfig({"coordinator_url": cluster.url, "user": "restricted"}))
            assert query.transaction_id in restricted.list_transaction_ids()
            assert (restricted.list_queries(["RUNNING"]) == []) == (cluster.engine is TRINO)
        finally:
            engine.call_coordinator("DELETE", f"/v1/query/{query.query_id}")
