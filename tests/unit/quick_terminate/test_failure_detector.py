import pytest
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.ebbtide.trino.plugins.module_utils._quick_terminate.agent import build_detection_settings
from ansible_collections.ebbtide.trino.plugins.module_utils._quick_terminate.endpoint import Endpoint
from ansible_collections.ebbtide.trino.plugins.module_utils._quick_terminate.failure_detector import (
    PARTITION_GRACE_PERIOD_SECONDS,
    SERVING_RESULT,
    ProbeResult,
    detect_failures,
)

SLOW = ProbeResult()
REFUSED = ProbeResult(connection_refused=True)
BRIEFLY_UNREACHABLE = ProbeResult(unreachable_seconds=5)
UNREACHABLE = ProbeResult(unreachable_seconds=15)


def build_endpoint(index):
    return Endpoint(f"10.0.0.{index}", 8080)


def run_detection(
    *results,
    terminated=(),
    draining=(),
    terminate_on_connect_exception=True,
    now=100,
    suppressed_until=0,
    provisional=(),
    **settings,
):
    workers = {build_endpoint(index): result for index, result in enumerate(results)}
    termination_reports = {build_endpoint(index): "YARN reports that it is LOST" for index in terminated}
    detection_settings = build_detection_settings(
        {"terminate_on_connect_exception": terminate_on_connect_exception, **settings}
    )
    return detect_failures(
        workers,
        termination_reports,
        set(map(build_endpoint, draining)),
        detection_settings,
        now,
        suppressed_until,
        set(map(build_endpoint, provisional)),
    )


def list_failure_causes(*results, **options):
    diagnoses = run_detection(*results, **options).failed_workers
    return [
        diagnoses[build_endpoint(index)].cause if build_endpoint(index) in diagnoses else None
        for index in range(len(results))
    ]


@pytest.mark.parametrize(
    ("result", "is_reported_terminated", "cause"),
    [
        (REFUSED, False, "refused"),
        (UNREACHABLE, False, "silent"),
        (BRIEFLY_UNREACHABLE, True, "witnessed"),
        (BRIEFLY_UNREACHABLE, False, None),
        (ProbeResult(unreachable_seconds=14.9), False, None),
        (SLOW, True, None),
        (SERVING_RESULT, True, None),
    ],
)
def test_failure_cause_of_one_worker_among_healthy_workers(result, is_reported_terminated, cause):
    assert list_failure_causes(result, SERVING_RESULT, terminated=[0] if is_reported_terminated else []) == [
        cause,
        None,
    ]


@pytest.mark.parametrize(
    ("result", "options", "provisional"),
    [
        (ProbeResult(unreachable_seconds=15), {}, True),
        (ProbeResult(unreachable_seconds=59.9), {}, True),
        (ProbeResult(unreachable_seconds=60), {}, False),
        (ProbeResult(unreachable_seconds=15), {"give_up_after": 15}, False),
        (ProbeResult(unreachable_seconds=89), {"give_up_after": 90}, None),
        (ProbeResult(unreachable_seconds=90), {"give_up_after": 90}, False),
        (ProbeResult(unreachable_seconds=20), {"terminated": [0], "provisional": [0]}, False),
        (REFUSED, {"provisional": [0]}, False),
    ],
)
def test_timeout_is_provisional_until_60_seconds_unless_give_up_after_is_set(result, options, provisional):
    detection = run_detection(result, SERVING_RESULT, **options)
    diagnosis = detection.failed_workers.get(build_endpoint(0))
    assert (diagnosis and diagnosis.provisional) is provisional
    assert (build_endpoint(0) in detection.unreachable_workers) == (provisional is not False)


def test_retryable_timeout_is_extended_if_no_worker_is_serving():
    assert list_failure_causes(ProbeResult(unreachable_seconds=59)) == [None]
    assert list_failure_causes(ProbeResult(unreachable_seconds=60)) == ["silent"]


def test_provisional_failure_does_not_suppress_next_detection():
    assert list_failure_causes(ProbeResult(unreachable_seconds=40), UNREACHABLE, SERVING_RESULT, provisional=[0]) == [
        "silent",
        "silent",
        None,
    ]


def test_provisional_failure_is_not_confirmed_during_suspected_partition():
    assert list_failure_causes(
        ProbeResult(unreachable_seconds=60), BRIEFLY_UNREACHABLE, BRIEFLY_UNREACHABLE, provisional=[0]
    ) == [None, None, None]


def test_refused_connection_needs_termination_report_without_terminate_on_connect_exception():
    assert list_failure_causes(REFUSED, REFUSED, terminated=[1], terminate_on_connect_exception=False) == [
        None,
        "witnessed",
    ]


def test_unreachable_workers_exclude_responding_and_failed_workers():
    assert run_detection(
        SERVING_RESULT, SLOW, BRIEFLY_UNREACHABLE, ProbeResult(unreachable_seconds=60), SERVING_RESULT
    ).unreachable_workers == {build_endpoint(2)}


def test_unreachable_majority_suppresses_timeouts_regardless_of_duration():
    assert list_failure_causes(UNREACHABLE, BRIEFLY_UNREACHABLE, SERVING_RESULT) == [None, None, None]


def test_suppression_requires_several_workers_and_more_than_half():
    assert list_failure_causes(UNREACHABLE, UNREACHABLE, SERVING_RESULT, SERVING_RESULT) == [
        "silent",
        "silent",
        None,
        None,
    ]
    assert list_failure_causes(UNREACHABLE, give_up_after=15) == ["silent"]


def test_termination_reports_apply_to_all_workers_in_one_cycle():
    assert (
        list_failure_causes(BRIEFLY_UNREACHABLE, BRIEFLY_UNREACHABLE, BRIEFLY_UNREACHABLE, terminated=[0, 1, 2])
        == ["witnessed"] * 3
    )


def test_termination_report_does_not_end_suppression_for_other_workers():
    assert list_failure_causes(UNREACHABLE, UNREACHABLE, UNREACHABLE, terminated=[0], give_up_after=15) == [
        "witnessed",
        None,
        None,
    ]


def test_refused_connections_are_never_suppressed():
    assert list_failure_causes(REFUSED, REFUSED, REFUSED) == ["refused"] * 3


def test_large_scale_down_does_not_suppress_detection():
    assert list_failure_causes(UNREACHABLE, UNREACHABLE, UNREACHABLE, SERVING_RESULT, draining=[0, 1])[2] == "silent"


def test_suppression_lasts_for_grace_period_after_partition():
    suppressed_until = run_detection(UNREACHABLE, UNREACHABLE, UNREACHABLE).suppressed_until
    assert (
        list_failure_causes(UNREACHABLE, SERVING_RESULT, SERVING_RESULT, now=101, suppressed_until=suppressed_until)[0]
        is None
    )
    assert (
        list_failure_causes(
            UNREACHABLE,
            SERVING_RESULT,
            SERVING_RESULT,
            now=100 + PARTITION_GRACE_PERIOD_SECONDS,
            suppressed_until=suppressed_until,
        )[0]
        == "silent"
    )


@given(
    st.lists(st.sampled_from([SERVING_RESULT, SLOW, REFUSED, BRIEFLY_UNREACHABLE, UNREACHABLE])),
    st.sets(st.integers(0, 9)),
    st.booleans(),
)
def test_responding_worker_never_fails(results, terminated, terminate_on_connect_exception):
    for result, cause in zip(
        results,
        list_failure_causes(
            *results, terminated=terminated, terminate_on_connect_exception=terminate_on_connect_exception
        ),
        strict=True,
    ):
        assert cause is None or result not in (SERVING_RESULT, SLOW)
