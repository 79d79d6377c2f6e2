"""Real Trino with TLS throughout, passwords and access rules."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from ansible_collections.ebbtide.trino.plugins.module_utils._common.http import TlsError
from ansible_collections.ebbtide.trino.plugins.module_utils._drain.manager import DrainManager
from ansible_collections.ebbtide.trino.plugins.module_utils._drain.store import DrainStore
from ansible_collections.ebbtide.trino.plugins.module_utils._engine.api import AccessDeniedError
from ansible_collections.ebbtide.trino.plugins.module_utils._engine.client import EngineClient
from ansible_collections.ebbtide.trino.plugins.module_utils._engine.connection import ConnectionConfig
from tests.lab.ansible import run_tasks
from tests.lab.load import create_long_query
from tests.lab.tls import PASSWORDS, SHARED_SECRET, CertificateAuthority, create_secure_cluster
from tests.lab.waiting import wait_until

pytestmark = pytest.mark.cluster


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return CertificateAuthority(tmp_path_factory.mktemp("tls"))


@pytest.fixture(scope="module")
def cluster(authority):
    with create_secure_cluster(authority) as cluster:
        yield cluster


@pytest.fixture
def build_options(cluster, authority):
    def build_connection_options(user="ebbtide", **changes):
        shared = {"coordinator_url": cluster.url, "ca_path": str(authority.path)}
        return shared | {"user": user, "password": PASSWORDS[user], **changes}

    return build_connection_options


def test_certificates_and_passwords_are_checked(build_options):
    with pytest.raises(TlsError, match="ca_path"):
        EngineClient(ConnectionConfig(build_options(ca_path=None))).get_coordinator()
    with pytest.raises(AccessDeniedError, match=r"401.*password"):
        EngineClient(ConnectionConfig(build_options(password="wrong"))).list_queries()


def test_missing_permission_error_names_rule_and_internal_token_needs_none(build_options):
    engine = EngineClient(ConnectionConfig(build_options(worker_user="nobody")))
    worker = engine.list_workers()[0]
    with pytest.raises(AccessDeniedError, match=r'"user": "nobody", "allow": \["read", "write"\]'):
        engine.check_shutdown_permission(worker)
    EngineClient(
        ConnectionConfig(build_options(worker_user="nobody", internal_secret=SHARED_SECRET))
    ).check_shutdown_permission(worker)
    with pytest.raises(AccessDeniedError, match="internal_secret"):
        EngineClient(ConnectionConfig(build_options(internal_secret="wrong"))).check_shutdown_permission(worker)


def test_drain_by_user_with_hidden_queries_waits_for_busy_worker(cluster, build_options, tmp_path):
    query = create_long_query(cluster, 28)
    admin = EngineClient(ConnectionConfig(build_options()))
    watcher = DrainManager(admin, DrainStore(str(tmp_path / "watcher")), "watcher")
    worker = admin.probe_node(cluster.workers[0].url)
    drain = {"workers": [worker.node_id], "state": "drained", "state_dir": str(tmp_path), "return_after": 120}

    def is_worker_in_use():
        return any(
            placement.uses_node(worker.url) for placement in admin.get_task_placements(admin.list_queries()).values()
        )

    with ThreadPoolExecutor() as clients:
        rows = clients.submit(cluster.execute_query, query.sql)
        wait_until(is_worker_in_use, "the query to reach the worker")
        watcher.start_drains([worker])
        tasks = [
            {"name": "info", "ebbtide.trino.trino_cluster_info": build_options("restricted", state_dir=str(tmp_path))},
            {"name": "drain", "ebbtide.trino.trino_worker": build_options("restricted", **drain)},
        ]
        restricted_run = clients.submit(run_tasks, tmp_path, tasks, "-vvv")
        observed_phases = set()
        wait_until(
            lambda: observed_phases.add(watcher.poll_drains()[0].phase) or restricted_run.done(),
            "the drain",
            interval=0.5,
        )
        assert not is_worker_in_use()
        cluster.workers[0].kill()
        assert rows.result() == query.expected_result
    run = restricted_run.result()
    assert "queries" in observed_phases
    assert run.get_result("info")["queries"] == []
    assert not run.get_result("info")["sees_all_queries"]
    assert run.get_result("drain")["done"]
    assert PASSWORDS["restricted"] not in run.output
