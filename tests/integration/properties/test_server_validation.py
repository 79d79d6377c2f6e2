from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.integration.properties.corpus import CORPUS
from tests.integration.properties.harness import (
    create_node,
    find_misclassified_keys,
    get_validation_errors,
    try_start_server,
)
from tests.lab.engines import ENGINES


@pytest.mark.parametrize(
    ("engine", "case"), [pytest.param(e, case, id=f"{e}-{case.name}") for e in ENGINES for case in CORPUS[e]]
)
def test_validation_matches_corpus(engine, case, tmp_path):
    errors = get_validation_errors(create_node(engine, case, tmp_path), case)

    assert (not errors) == case.is_valid, errors


@pytest.mark.cluster
@pytest.mark.parametrize("engine", ENGINES, ids=str)
@pytest.mark.parametrize(
    "in_ci", [pytest.param(True, id="sample"), pytest.param(False, id="rest", marks=pytest.mark.on_demand)]
)
def test_server_starts_exactly_if_validation_passes(engine, in_ci, tmp_path):
    def find_disagreement(case):
        node = create_node(engine, case, tmp_path / case.name)
        errors = get_validation_errors(node, case)
        if not try_start_server(node) == (not errors) == case.is_valid:
            return f"{case.name}: validation reported {errors or 'no errors'}; see {node.log}"
        return case.is_valid and find_misclassified_keys(node)

    cases = [case for case in CORPUS[engine] if case.in_ci == in_ci]
    with ThreadPoolExecutor(2) as pool:
        assert list(filter(None, pool.map(find_disagreement, cases))) == []
