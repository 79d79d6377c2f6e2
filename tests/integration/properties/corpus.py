"""Valid and invalid configurations, each added to a valid base file. Real servers confirm every `is_valid`."""

from dataclasses import dataclass, field

from tests.lab.engines import PRESTO, TRINO

COORDINATOR, WORKER = "coordinator", "worker"
SHARED_SECRET_LINE = "internal-communication.shared-secret=" + "s3cr3t" * 8
EXCHANGE_MANAGER_FILES = {
    "exchange-manager.properties": "exchange-manager.name=filesystem\nexchange.base-directories=spool\n"
}
NODE_FAILURE_OPTIONS = {
    "max_error_duration": "45s",
    "quick_terminate": True,
    "terminate_on_connect_exception": True,
    "shutdown_grace_period": "20s",
    "graceful_shutdown_timeout": "30m",
    "retry_policy": "query",
    "retries": 2,
    "retry_initial_delay": "1s",
    "retry_max_delay": "20s",
}


@dataclass(frozen=True)
class ConfigCase:
    name: str
    role: str
    is_valid: bool
    lines: str = ""
    options: dict = field(default_factory=dict)
    """If given, the server gets what `trino_properties` renders from them."""
    files: dict = field(default_factory=dict)
    in_ci: bool = False


def create_valid_case(name, role, *lines, **case_fields):
    return ConfigCase(name, role, True, "\n".join(lines), **case_fields)


def create_invalid_case(name, role, *lines, **case_fields):
    return ConfigCase(name, role, False, "\n".join(lines), **case_fields)


COMMON_CASES = [
    create_valid_case(
        "rendered",
        COORDINATOR,
        options={"node_failure": NODE_FAILURE_OPTIONS, "properties": {"query.max-run-time": "2h"}},
        files=EXCHANGE_MANAGER_FILES,
        in_ci=True,
    ),
    create_valid_case("rendered-worker", WORKER, options={"node_failure": NODE_FAILURE_OPTIONS}, in_ci=True),
    create_valid_case(
        "failure-detector", COORDINATOR, "failure-detector.threshold=1", "failure-detector.heartbeat-interval=1ms"
    ),
    create_valid_case(
        "http-clients", COORDINATOR, "scheduler.http-client.max-connections=99", "discovery.http-client.idle-timeout=9s"
    ),
    create_valid_case(
        "http-client-worker", WORKER, "exchange.http-client.request-timeout=1.5m", "query.max-memory=2.5TB"
    ),
    create_valid_case(
        "spellings", WORKER, "task.concurrency : +4", "query.client.timeout 5 m", "  task.max-worker-threads\t=\t007"
    ),
    create_valid_case(
        "escapes", WORKER, "query.max-\\\r\n  history=\\u0031\\\r\n  0\r", "! a comment \\", "query.min-expire-age=1m"
    ),
    create_valid_case("last-duplicate-counts", WORKER, "task.concurrency=3", "task.concurrency=4"),
    create_valid_case(
        "letter-case", COORDINATOR, "join-distribution-type=broadcast", "optimizer.dictionary-aggregation=TRUE"
    ),
    create_valid_case("memory-fits", WORKER, "query.max-memory-per-node=400MB", "memory.heap-headroom-per-node=650MB"),
    create_valid_case("coordinator-key-that-workers-accept", WORKER, "query.remote-task.max-error-duration=1s"),
    create_valid_case(
        "unknown-key-in-node-properties", WORKER, files={"node.properties": "node.environment=lab\nour.rack=7\n"}
    ),
    create_invalid_case("emr-backoff", COORDINATOR, "query.remote-task.max-backoff-duration=10m"),
    create_invalid_case(
        "emr-quick-terminate", COORDINATOR, "query.remote-task.quick-terminate-node-failure=true", in_ci=True
    ),
    create_invalid_case("emr-connect-exception", WORKER, "query.remote-task.terminate-on-connect-exception=false"),
    create_invalid_case("emr-graceful-shutdown", WORKER, "graceful-shutdown-timeout=30m"),
    create_invalid_case("typo", COORDINATOR, "query.max-memroy=1GB"),
    create_invalid_case("key-in-uppercase", WORKER, "Query.Max-Memory=1GB"),
    create_invalid_case("catalog-key", WORKER, "hive.metastore.uri=thrift://localhost:9083"),
    create_invalid_case("plugin-toolkit-key", COORDINATOR, "security.refresh-period=1m"),
    create_invalid_case("title-line", WORKER, "Worker settings"),
    create_invalid_case("defunct", COORDINATOR, "query.remote-task.max-consecutive-error-count=10"),
    create_invalid_case("failure-detector-on-worker", WORKER, "failure-detector.threshold=0.2", in_ci=True),
    create_invalid_case("scheduler-client-on-worker", WORKER, "scheduler.http-client.max-connections=99"),
    create_invalid_case("discovery-server-on-worker", WORKER, "discovery-server.enabled=false"),
    create_invalid_case("client-without-prefix", COORDINATOR, "http-client.request-timeout=10s"),
    create_invalid_case("client-with-unknown-prefix", COORDINATOR, "exchanges.http-client.request-timeout=10s"),
    create_invalid_case("client-limit", WORKER, "exchange.http-client.max-connections=0"),
    create_invalid_case("duration-without-unit", COORDINATOR, "query.remote-task.max-error-duration=60"),
    create_invalid_case("duration-in-uppercase", WORKER, "shutdown.grace-period=2M"),
    create_invalid_case("duration-too-short", COORDINATOR, "query.remote-task.max-error-duration=999ms"),
    create_invalid_case("size-unit", WORKER, "query.max-memory=10G"),
    create_invalid_case("ratio-too-large", COORDINATOR, "failure-detector.threshold=1.01"),
    create_invalid_case("integer-with-point", WORKER, "query.max-history=10.0"),
    create_invalid_case("integer-overflow", WORKER, "query.max-history=2147483648"),
    create_invalid_case("not-a-power-of-two", WORKER, "task.concurrency=6"),
    create_invalid_case("enum", COORDINATOR, "join-distribution-type=sideways"),
    create_invalid_case("comment-after-value", WORKER, "query.max-history=10 # plenty"),
    create_invalid_case("quotes", WORKER, 'query.max-memory="1GB"'),
    create_invalid_case("empty-value", WORKER, "query.max-history="),
    create_invalid_case("bad-unicode-escape", WORKER, "query.max-history=\\u12"),
    create_invalid_case("byte-order-mark", WORKER, "\ufeff"),
    create_invalid_case("memory-beyond-heap", WORKER, "memory.heap-headroom-per-node=1300MB"),
    create_invalid_case("jwt-key-without-jwt", COORDINATOR, "http.authentication.jwt.required-issuer=us"),
    create_invalid_case("https-without-certificate", WORKER, "http-server.https.enabled=true"),
    create_invalid_case(
        "missing-keystore", WORKER, "http-server.https.enabled=true", "http-server.https.keystore.path=/no/such.jks"
    ),
    create_invalid_case("port-out-of-range", WORKER, files={"node.properties": "http-server.http.port=65536\n"}),
    create_invalid_case("environment-pattern", WORKER, files={"node.properties": "node.environment=Prod-1\n"}),
]
CORPUS = {
    TRINO: [
        *COMMON_CASES,
        create_valid_case(
            "task-retries",
            COORDINATOR,
            options={"node_failure": {"retry_policy": "task", "retries": 126}},
            files=EXCHANGE_MANAGER_FILES,
        ),
        create_valid_case("legacy-name", WORKER, "retry-attempts=2"),
        create_valid_case(
            "trailing-whitespace", WORKER, "query.max-history=10  ", "query.low-memory-killer.policy=total-reservation"
        ),
        create_valid_case("environment-variable", WORKER, "node.location=${ENV:PATH}"),
        create_valid_case("dynamic-catalogs", COORDINATOR, "catalog.management=dynamic", "catalog.store=memory"),
        create_valid_case(
            "certificates", COORDINATOR, "http-server.authentication.type=certificate", SHARED_SECRET_LINE
        ),
        create_invalid_case("defunct-min-error-duration", COORDINATOR, "query.remote-task.min-error-duration=1m"),
        create_invalid_case("boolean", WORKER, "exchange.compression-enabled=yes"),
        create_invalid_case("legacy-and-current-name", WORKER, "retry-attempts=2", "query-retry-attempts=2"),
        create_invalid_case("too-many-task-retries", COORDINATOR, "task-retry-attempts-per-task=127"),
        create_invalid_case("shrinking-retry-delay", COORDINATOR, "retry-delay-scale-factor=0.5"),
        create_invalid_case("presto-key", COORDINATOR, "per-query-retry-limit=2"),
        create_invalid_case("https-port-without-https", WORKER, "http-server.https.port=8443"),
        create_invalid_case(
            "authentication-without-secret", COORDINATOR, "http-server.authentication.type=certificate"
        ),
        create_invalid_case("web-ui-on-worker", WORKER, "web-ui.enabled=false"),
        create_invalid_case("transactions-on-worker", WORKER, "transaction.idle-timeout=1m"),
        create_invalid_case("store-without-dynamic-catalogs", COORDINATOR, "catalog.store=memory"),
        create_invalid_case("own-enum-parser", COORDINATOR, "query.low-memory-killer.policy=biggest"),
        create_invalid_case("missing-file", WORKER, "access-control.config-files=/no/such/rules.properties"),
    ],
    PRESTO: [
        *COMMON_CASES,
        create_valid_case("ignored-min-error-duration", COORDINATOR, "query.remote-task.min-error-duration=1m"),
        create_valid_case("https-port-without-https", WORKER, "http-server.https.port=8443"),
        create_valid_case("boolean-no", WORKER, "exchange.compression-enabled=no"),
        create_valid_case(
            "memory-totals", WORKER, "query.max-memory-per-node=600MB", "query.max-total-memory-per-node=700MB"
        ),
        create_valid_case("transactions-on-worker", WORKER, "transaction.idle-timeout=1m"),
        create_invalid_case("trailing-whitespace", WORKER, "query.max-history=10  "),
        create_invalid_case("environment-variable", WORKER, "query.max-history=${ENV:HISTORY}"),
        create_invalid_case("authentication-in-lower-case", COORDINATOR, "http-server.authentication.type=certificate"),
        create_invalid_case("dash-in-enum", COORDINATOR, "join-reordering-strategy=eliminate-cross-joins"),
        create_invalid_case("trino-key", COORDINATOR, "retry-policy=QUERY"),
        create_invalid_case(
            "user-memory-beyond-total", WORKER, "query.max-memory-per-node=9MB", "query.max-total-memory-per-node=8MB"
        ),
        create_invalid_case("default-total-beyond-heap", WORKER, "query.max-memory-per-node=600MB"),
        create_invalid_case("spill-without-directory", WORKER, "experimental.spill-enabled=true"),
        create_invalid_case("jwt-without-secret", WORKER, "internal-communication.jwt.enabled=true"),
        create_invalid_case("resource-manager-key", COORDINATOR, "resource-manager.heartbeat-threads=2"),
        create_invalid_case(
            "legacy-and-current-name", WORKER, "plugin.config-dir=etc/catalog", "catalog.config-dir=etc/catalog"
        ),
    ],
}
