"""The validation of exchange-manager.properties, against the real plugin and a real server."""

import subprocess
from pathlib import Path

import pytest

import ebbtide
from tests.lab.ansible import build_local_inventory, run_playbook
from tests.lab.cluster import Cluster
from tests.lab.engines import TRINO
from tests.lab.network import NamespaceNetwork
from tests.lab.sql import QueryFailedError

REGION_LINE = "exchange.s3.region=us-east-1"
# The value of exchange.base-directories, then other lines.
VALID_CASES = [
    ("s3://bucket/a,s3://other/b", REGION_LINE),
    ("s3://bucket", REGION_LINE, "exchange.s3.endpoint=http://127.0.0.1:9", "exchange.s3.upload.part-size=8MB"),
    ("s3://bucket", REGION_LINE, "exchange.s3.aws-access-key=a", "exchange.s3.aws-secret-key=b"),
    ("gs://bucket", REGION_LINE),
    ("/mnt/exchange",),
    ("file:///mnt/a,file:///mnt/b",),
    ("var/exchange",),
]
INVALID_CASES = [
    ("s3://bucket",),
    ("gs://bucket",),
    ("s3://bucket", "exchange.s3.region="),
    ("s3a://bucket", REGION_LINE),
    ("S3://bucket", REGION_LINE),
    ("hdfs://name/exchange",),
    ("s3://bucket,gs://bucket", REGION_LINE),
    ("/mnt/a,file:///mnt/b",),
    ("s3://bucket, s3://other", REGION_LINE),
    ("/mnt/exchange", REGION_LINE),
    ("abfs://box@account.example/a",),
    ("s3://bucket", REGION_LINE, "exchange.s3.aws-access-key=a"),
    ("s3://bucket", REGION_LINE, "exchange.s3.aws-secret-key=a"),
    ("s3://bucket", REGION_LINE, "exchange.s3.external-id=1"),
    ("s3://bucket", REGION_LINE, "exchange.s3.regoin=us-east-1"),
    ("s3://bucket", REGION_LINE, "exchange.s3.endpoint=s3.example"),
    ("s3://bucket", REGION_LINE, "exchange.s3.upload.part-size=1MB"),
    ("s3://bucket", REGION_LINE, "exchange.azure.block-size=4MB"),
    ("gs://bucket", REGION_LINE, "exchange.gcs.json-key=a", "exchange.gcs.json-key-file-path=/dev/null"),
]


@pytest.mark.root
def test_validation_agrees_with_plugin(tmp_path):
    paths = {}
    for index, (directories, *lines) in enumerate(VALID_CASES + INVALID_CASES):
        path = paths[(directories, *lines)] = tmp_path / f"{index}.properties"
        path.write_text(
            "\n".join(["exchange-manager.name=filesystem", f"exchange.base-directories={directories}", *lines])
        )
    class_path = f"{TRINO.install_dir}/plugin/exchange-filesystem/*:{TRINO.install_dir}/lib/*"
    program = Path(__file__).with_name("CreateExchangeManager.java")
    command = [TRINO.java, "-XX:TieredStopAtLevel=1", "-cp", class_path, program, *paths.values()]
    with NamespaceNetwork():  # The plugin's SDKs look for credentials.
        output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    start_results = [line == "result: starts" for line in output.splitlines() if line.startswith("result:")]
    assert [case for case, starts in zip(paths, start_results, strict=True) if starts] == VALID_CASES
    assert [case for case in paths if ebbtide.check_file(paths[case], install_dir=TRINO.install_dir).ok] == VALID_CASES


def run_configure(tmp_path, cluster, check=True, **node_failure):
    options = {"inventory": build_local_inventory(cluster), "variables": {"node_config_node_failure": node_failure}}
    return run_playbook(tmp_path, "ebbtide.trino.configure", check=check, **options)


def test_query_retries_get_local_exchange_manager_that_task_retries_reject(tmp_path):
    with Cluster(TRINO, workers=1, start=False) as cluster:
        run_configure(tmp_path, cluster, retry_policy="query")
        assert [(node.etc / "exchange-manager.properties").exists() for node in cluster.nodes] == [True, False]
        with pytest.raises(ebbtide.InvalidSettings, match=r"retry-policy=TASK.*exchange\.base-directories"):
            ebbtide.edit_trino_properties(cluster.coordinator.config, {"retry-policy": "TASK"})

        custom_settings = "exchange-manager.name=filesystem\nexchange.base-directories=/mnt/shared\n"
        (path := cluster.coordinator.etc / "exchange-manager.properties").write_text(custom_settings)
        assert run_configure(tmp_path, cluster, retry_policy="query").changed == []
        assert path.read_text() == custom_settings


def test_query_retries_are_rejected_if_no_exchange_manager_can_be_added(tmp_path):
    with Cluster(TRINO, workers=0, start=False) as cluster:
        with pytest.raises(ebbtide.InvalidSettings, match=r"retry-policy=QUERY.*32MB"):
            ebbtide.edit_trino_properties(cluster.coordinator.config, {}, node_failure={"retry_policy": "query"})
        (cluster.coordinator.home / "plugin/exchange-filesystem").unlink()
        run = run_configure(tmp_path, cluster, check=False, retry_policy="query")
        assert (run.status != 0, "retry-policy=QUERY" in run.output, "32MB" in run.output) == (True, True, True)
        assert not (cluster.coordinator.etc / "exchange-manager.properties").exists()


@pytest.mark.cluster
@pytest.mark.on_demand
def test_large_result_fails_under_query_retries_until_configure_has_run(tmp_path):
    query = "SELECT rpad(comment, 30000, comment) FROM tpch.tiny.customer"
    with Cluster(TRINO, workers=1, properties={"retry-policy": "QUERY"}) as cluster:
        with pytest.raises(QueryFailedError, match="Exchange manager must be configured"):
            cluster.execute_query(query)
        run_configure(tmp_path, cluster, retry_policy="query")
        cluster.coordinator.kill()
        cluster.coordinator.start()
        cluster.wait_until_active(*cluster.workers)
        assert len(cluster.execute_query(query)) == 1500
        assert (cluster.coordinator.home / "var/ebbtide-exchange").is_dir()
