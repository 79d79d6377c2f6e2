"""For any mutated response, each reader returns a result or raises an `EbbtideError`."""

from random import Random

import pytest

from ansible_collections.ebbtide.trino.plugins.module_utils._common.errors import EbbtideError
from ansible_collections.ebbtide.trino.plugins.module_utils._engine.client import EngineClient
from ansible_collections.ebbtide.trino.plugins.module_utils._engine.connection import ConnectionConfig
from tests.fakes.clock import FakeClock
from tests.fakes.engine import SimulatedCluster
from tests.fakes.fuzzing import assert_memory_limit, mutate_body

ITERATION_COUNT = 400


def read_placements(engine):
    queries = engine.list_queries(["RUNNING"])
    return [str(query) for query in queries], [
        placement.uses_node(engine.url) for placement in engine.get_task_placements(queries).values()
    ]


READERS = {
    "workers": lambda engine: [node.process and engine.is_starting(node) for node in engine.list_workers()],
    "placements": read_placements,
    "counts": lambda engine: (engine.count_unfinished_queries(), engine.get_node_counts()),
    "states": EngineClient.get_node_states,
}


@pytest.mark.parametrize("version", ["434", "481", "0.284"])
@pytest.mark.parametrize("reader", READERS)
@pytest.mark.slow
def test_mutated_response_yields_result_or_ebbtide_error(reader, version):
    cluster = SimulatedCluster(FakeClock(), version, workers=1)
    cluster.submit_query(60)
    random, errors = Random(f"{reader} {version}"), []

    def send_request(request):
        response = cluster.transport(request)
        return response._replace(body=mutate_body(response.body, random)) if random.random() < 0.3 else response

    with assert_memory_limit():
        for _ in range(ITERATION_COUNT):
            engine = EngineClient(
                ConnectionConfig({"coordinator_url": cluster.url}), send_request, cluster.clock, threads=1
            )
            try:
                READERS[reader](engine)
            except EbbtideError as error:
                errors.append(str(error))
    assert 0 < len(errors) < ITERATION_COUNT
    assert all(0 < len(error) < 1000 for error in errors)
