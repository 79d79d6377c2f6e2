"""Clients that run queries with known results throughout a fault-injection run, and record every outcome."""

import threading
import time
from contextlib import ExitStack
from dataclasses import dataclass

from tests.lab.load import TPCH_QUERIES, QuerySpec

DISTRIBUTED_QUERY_SECONDS = 8


@dataclass
class QueryOutcome:
    query_name: str
    is_retryable: bool
    started_at: float
    ended_at: float | None = None
    error: str = ""
    result_mismatch: str = ""


class QueryClients(ExitStack):
    """The clients run in the coordinator's network namespace, so they still observe outcomes during a partition."""

    def __init__(self, cluster):
        super().__init__()
        self._cluster, self._stop_event, self.outcomes = cluster, threading.Event(), []

    def __enter__(self):
        sql = self._cluster.build_distributed_sql(DISTRIBUTED_QUERY_SECONDS)
        expected_rows = self._cluster.get_expected_rows(DISTRIBUTED_QUERY_SECONDS)
        query_specs = {
            "short": TPCH_QUERIES["short"],
            "join": TPCH_QUERIES["join"],
            "distributed": QuerySpec(sql, expected_rows),
        }
        for policy, session in self._cluster.build_retry_sessions("2s").items():
            query_specs[f"distributed, {policy} retries"] = QuerySpec(sql, expected_rows, options={"session": session})
        with self._cluster.coordinator.host.enter_namespace():
            for name, spec in query_specs.items():
                client = threading.Thread(target=self._run_client, args=(name, spec), daemon=True)
                client.start()
                self.callback(client.join, 90)
        self.callback(self._stop_event.set)
        return self

    def _run_client(self, name, spec):
        while not self._stop_event.is_set():
            outcome = QueryOutcome(name, "retries" in name, time.monotonic())
            self.outcomes.append(outcome)
            try:
                rows = self._cluster.execute_query(spec.sql, **spec.options)
                if rows != spec.expected_result:
                    outcome.result_mismatch = f"expected {spec.expected_result}, got {rows}"
            except Exception as error:
                outcome.error = f"{error!s:.300}"
            outcome.ended_at = time.monotonic()
            self._stop_event.wait(4 if name in TPCH_QUERIES else 1)
            if "does not exist" in outcome.error:  # Blackhole tables are lost when the coordinator restarts.
                self._cluster.recreate_tables()
