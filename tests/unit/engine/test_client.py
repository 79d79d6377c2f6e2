import json

import pytest
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.hmac import HMAC
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from ansible_collections.ebbtide.trino.plugins.module_utils._common.http import InvalidResponseError, Response
from ansible_collections.ebbtide.trino.plugins.module_utils._engine.api import (
    AccessDeniedError,
    HttpStatusError,
    UnsupportedClusterError,
    _encode_base64url,
    create_internal_token,
)
from ansible_collections.ebbtide.trino.plugins.module_utils._engine.client import EngineClient
from ansible_collections.ebbtide.trino.plugins.module_utils._engine.connection import ConnectionConfig
from ansible_collections.ebbtide.trino.plugins.module_utils._engine.queries import parse_placement
from tests.fakes.clock import FakeClock
from tests.fakes.engine import SimulatedCluster
from tests.unit.drain.harness import ENGINE_VERSIONS


def create_client_with_overrides(cluster, responses, **options):
    """Return a client that receives `responses[part]` for each URL that contains `part`."""

    def send_request(request):
        response = next((response for part, response in responses.items() if part in request.url), None)
        if response is None:
            return cluster.transport(request)
        return response if isinstance(response, Response) else Response(200, json.dumps(response).encode())

    return EngineClient(
        ConnectionConfig({"coordinator_url": cluster.url, **options}), send_request, cluster.clock, threads=1
    )


@pytest.fixture
def cluster():
    return SimulatedCluster(FakeClock())


@pytest.mark.parametrize("version", ENGINE_VERSIONS)
def test_client_reads_every_version_without_sql(version):
    cluster = SimulatedCluster(FakeClock(), version)
    busy, idle = cluster.workers
    running, _ = (
        cluster.submit_query(60, workers=[busy], resource_group="etl.daily"),
        cluster.submit_query(60, is_held_in_queue=True),
    )
    engine = cluster.create_client()
    assert [(node.node_id, node.state, node.memory_bytes) for node in engine.list_workers()] == [
        ("worker-1", "active", 2**34),
        ("worker-2", "active", 2**34),
    ]
    queries = engine.list_queries()
    assert [(query.state, query.resource_group) for query in queries] == [
        ("QUEUED", "global"),
        ("RUNNING", "etl.daily"),
    ]
    (placement,) = engine.get_task_placements(queries).values()
    assert (placement.is_complete, placement.uses_node(busy.url), placement.uses_node(idle.url)) == (True, True, False)
    assert (engine.count_unfinished_queries(), engine.get_node_counts()) == (2, (3, 0))
    assert [engine.kill_query(running.query_id, "test") for _ in range(2)] == [True, False]
    assert cluster.transport.statement_count == 0


def test_query_counts_fall_back_to_legacy_jmx_domain(cluster):
    responses = {"/trino.": Response(500), "/presto.execution:name=QueryManager/Submitted": 7, "/presto.execution": 4}
    assert create_client_with_overrides(cluster, responses).count_unfinished_queries() == 3


@pytest.mark.parametrize("version", ["480", "custom"])
def test_counts_fall_back_to_metrics_without_jmx_endpoint(version):
    cluster = SimulatedCluster(FakeClock(), "480")
    cluster.version = version
    cluster.submit_query(60)
    engine = cluster.create_client()
    assert (engine.count_unfinished_queries(), engine.get_node_counts()) == (1, (3, 0))
    assert any("/v1/jmx" in request.url for request in cluster.transport.requests) == (version == "custom")


@pytest.mark.parametrize("sample", ["{} 12000000", '{}{{zone="a b"}} 1.2E7', "{}_total 12000000 1700000000"])
def test_metric_is_parsed_in_each_sample_format(sample):
    name = "trino_execution_name_QueryManager_SubmittedQueries"
    page = f"# TYPE {name} counter\n{name}_OneMinute 3.0\n{sample.format(name)}\n# EOF\n"
    engine = create_client_with_overrides(
        SimulatedCluster(FakeClock(), "483"), {"/metrics": Response(200, page.encode())}
    )
    assert engine.get_query_counter("Submitted") == 12_000_000


@pytest.mark.parametrize("workers", [0, 2])
def test_empty_announcement_list_falls_back_to_sql_if_workers_are_counted(workers):
    cluster = SimulatedCluster(FakeClock(), "481", workers, discovery="dns")
    assert len(cluster.create_client().list_workers()) == workers
    assert cluster.transport.statement_count == bool(workers)


@pytest.mark.parametrize("version", ENGINE_VERSIONS)
def test_list_members_excludes_coordinator(version):
    cluster = SimulatedCluster(FakeClock(), version)
    assert [member.url for member in cluster.create_client().list_members()] == [
        worker.url for worker in cluster.workers
    ]


def test_announcement_on_coordinator_host_is_a_worker_only_after_probe():
    cluster = SimulatedCluster(FakeClock(), "479", workers=0)
    cluster.port = 8081
    colocated_worker, engine = cluster.add_worker(address=cluster.coordinator.address), cluster.create_client()
    colocated_worker.unresponsive = True
    assert engine.list_members() == []
    colocated_worker.unresponsive = False
    assert [member.url for member in engine.list_members()] == [colocated_worker.url]
    colocated_worker.kill()
    assert [member.url for member in engine.list_members()] == [colocated_worker.url]


@pytest.mark.parametrize(
    ("address", "announced"),
    [
        ("10-0-0-1.ip", "https://10-0-0-1.ip:8443"),
        ("Main.Example", "http://Main.Example:1"),
        ("[::2]", "http://[::2]:1"),
    ],
)
def test_coordinator_announcement_is_recognized_in_any_address_format(address, announced):
    cluster = SimulatedCluster(FakeClock(), "479", workers=0)
    cluster.coordinator.address = address
    assert create_client_with_overrides(cluster, {"/v1/announce": [announced]}).list_members() == []


@pytest.mark.parametrize("native", [False, True])
def test_cpu_load_is_a_fraction_on_java_and_native_presto_workers(native):
    cluster = SimulatedCluster(FakeClock(), "0.295", workers=1)
    cluster.workers[0].native, cluster.workers[0].cpu_load = native, 0.25
    assert cluster.create_client().list_workers()[0].cpu_load == 0.25


def test_jwt_is_sent_without_user_header(monkeypatch):
    monkeypatch.setattr(SimulatedCluster, "scheme", "https")
    cluster = SimulatedCluster(FakeClock(), "476")
    cluster.login = "svc-scaler"
    assert len(cluster.create_client(jwt="token").list_members()) == 2
    cluster.may_read_system_information = False
    with pytest.raises(AccessDeniedError, match=r"user.*jwt"):
        cluster.create_client(jwt="token").list_members()


@pytest.mark.parametrize("version", ["442", "467"])
def test_request_drain_falls_back_to_shutting_down_on_400_or_500(version):
    engine = SimulatedCluster(FakeClock(), version).create_client()
    assert engine.request_drain(engine.list_workers()[0]) == "shutting_down"


@pytest.mark.parametrize("version", ["474", "480"])
def test_server_error_does_not_cause_shutdown_on_version_with_draining(version):
    cluster = SimulatedCluster(FakeClock(), version)
    engine = cluster.create_client()
    cluster.transport._change_state = lambda node, state: (500, "") if state == "DRAINING" else pytest.fail(state)
    with pytest.raises(HttpStatusError):
        engine.request_drain(engine.list_workers()[0])


def test_presto_query_list_is_not_truncated_at_1000():
    cluster = SimulatedCluster(FakeClock(), "0.284")
    for _ in range(1001):
        cluster.submit_query(1, is_held_in_queue=True)
    assert len(cluster.create_client().list_queries()) == 1001


@pytest.mark.parametrize("uptime", [12, 3599, 86400 * 1.234, 86400 * 400.006])
def test_process_identity_tolerates_rounded_uptime(cluster, uptime):
    worker, engine = cluster.add_worker(uptime=uptime), cluster.create_client()
    first = engine.probe_node(worker.url).process
    cluster.clock.sleep(1234)
    assert first.is_same_process(engine.probe_node(worker.url).process)
    assert not first.is_same_process(engine.probe_node(worker.restart().url).process)


def test_request_drain_tries_draining_on_unnumbered_version():
    cluster = SimulatedCluster(FakeClock(), "476")
    cluster.version = "custom"
    engine = cluster.create_client()
    assert engine.request_drain(engine.list_workers()[0]) == "draining"


def build_coordinator_service(address):
    return {"nodeId": address, "properties": {"coordinator": "true", "http": f"http://{address}:8080"}}


@pytest.mark.parametrize(
    ("responses", "name"),
    [
        ({"/api/public/backends": []}, "gateway"),
        ({"/v1/status": Response(404)}, "not a Trino or Presto coordinator"),
        ({"/v1/service": Response(401, headers={"www-authenticate": "Negotiate"})}, "Kerberos"),
        ({"/v1/service": {"services": list(map(build_coordinator_service, ["a", "b"]))}}, "several coordinators"),
    ],
)
def test_unsupported_cluster_error_names_cause(cluster, responses, name):
    with pytest.raises(UnsupportedClusterError, match=name):
        create_client_with_overrides(cluster, responses).list_workers()


def test_get_coordinator_rejects_worker_and_unsupported_version(cluster):
    with pytest.raises(UnsupportedClusterError, match="worker-1"):
        cluster.create_client(coordinator_url=cluster.workers[0].url).get_coordinator()
    with pytest.raises(UnsupportedClusterError, match="PrestoSQL 350"):
        SimulatedCluster(FakeClock(), "350").create_client().get_coordinator()


@pytest.mark.parametrize("response", [{}, [1], "text", Response(200, b"<html>"), Response(200, b"[" * 100_000)])
@pytest.mark.parametrize("path", ["/v1/status", "/v1/service", "/v1/query", "/v1/statement", "/v1/jmx"])
def test_malformed_response_raises_invalid_response_error(cluster, path, response):
    engine = create_client_with_overrides(cluster, {path: response})
    with pytest.raises(InvalidResponseError):
        (engine.list_workers(), engine.list_queries(), engine.get_node_states(), engine.count_unfinished_queries())


def test_member_url_uses_scheme_of_coordinator_heartbeats(cluster):
    service = {"nodeId": "w", "properties": {"http": "http://w:8080", "https": "https://w:8443"}}
    responses = {"/v1/service": {"services": [service]}, "/v1/node": [{"uri": "https://w:8443/v1/status"}]}
    assert [member.url for member in create_client_with_overrides(cluster, responses).list_members()] == [
        "https://w:8443"
    ]


@pytest.mark.parametrize("state", ["FAILED", "FAILING", "ABORTED", "ABORTING"])
def test_placement_is_incomplete_for_unknown_layout_or_failed_task(state):
    task = {"taskStatus": {"self": "http://w:8080/v1/task/1", "state": state}}
    for description in ({"phases": []}, {"outputStage": {"state": "RUNNING", "tasks": [task]}}):
        assert not parse_placement(json.dumps(description).encode()).is_complete


def test_access_denial_does_not_trigger_internal_token(cluster):
    cluster.workers[0].may_change_state = False
    engine = cluster.create_client()
    with pytest.raises(AccessDeniedError):
        engine.request_drain(engine.list_workers()[0])
    assert not any("Bearer" in name for request in cluster.transport.requests for name in request.headers)


def test_derived_token_key_matches_hkdf():
    signed, _, signature = create_internal_token("secret", True, 0).encode().rpartition(b".")
    signer = HMAC(HKDF(SHA256(), 32, None, b"internal-communication").derive(b"secret"), SHA256())
    signer.update(signed)
    assert signature == _encode_base64url(signer.finalize())
