"""The literal keys and positions of ledger.json, which must not follow a renamed field."""

import json

import pytest

from ansible_collections.ebbtide.trino.plugins.module_utils._common.state_file import CorruptStateFileError
from ansible_collections.ebbtide.trino.plugins.module_utils._drain.store import (
    DrainRecord,
    DrainState,
    DrainStore,
    Lease,
)
from ansible_collections.ebbtide.trino.plugins.module_utils._engine.nodes import ProcessIdentity

URL = "http://127.0.0.1:8081"
STORED_RECORD = {
    "url": URL,
    "node_id": "worker-1",
    "cluster": "lab@127.0.0.2",
    "owner": "autoscaler",
    "began": 1.0,
    "process": ["worker-1", 2.0, 3.0],
    "version": "476",
    "state": "draining",
    "since": 4.0,
    "coordinator": ["coordinator", 5.0, 6.0],
    "noticed": 7.0,
    "cohort": {"query_1": None, "query_2": 8.0},
    "proof": "the worker reports DRAINED",
    "proven": 9.0,
    "doubt_signal": True,
    "removing": 10.0,
    "machine": "i-0a",
}
STORED_STATE = {
    "format_version": 1,
    "lease": {"token": "0f", "owner": "ansible", "expires": 11.0},
    "drains": [STORED_RECORD],
    "reactivated": {URL: 12.0},
}
RECORD = DrainRecord(
    url=URL,
    node_id="worker-1",
    cluster="lab@127.0.0.2",
    owner="autoscaler",
    created_at=1.0,
    process=ProcessIdentity(node_id="worker-1", start_time=2.0, start_time_tolerance=3.0),
    version="476",
    state="draining",
    verification_started_at=4.0,
    coordinator=ProcessIdentity(node_id="coordinator", start_time=5.0, start_time_tolerance=6.0),
    unschedulable_at=7.0,
    tracked_queries={"query_1": None, "query_2": 8.0},
    verification="the worker reports DRAINED",
    verified_at=9.0,
    is_drained_state_suspect=True,
    marked_for_removal_at=10.0,
    instance_name="i-0a",
)
STATE = DrainState(Lease(token="0f", owner="ansible", expires_at=11.0), {URL: RECORD}, {URL: 12.0})


def read_stored_state(state_directory, stored):
    (state_directory / "drains").mkdir()
    (state_directory / "drains" / "ledger.json").write_text(json.dumps(stored))
    return DrainStore(str(state_directory)).read_state()


def test_store_writes_literal_keys_and_positions(tmp_path):
    with DrainStore(str(tmp_path)).edit_state() as state:
        state.lease, state.records, state.reactivation_times = STATE.lease, STATE.records, STATE.reactivation_times
    assert (tmp_path / "drains" / "ledger.json").read_text() == json.dumps(STORED_STATE) + "\n"


def test_store_reads_literal_keys_and_positions(tmp_path):
    assert read_stored_state(tmp_path, STORED_STATE) == STATE


def test_every_field_has_a_stored_key():
    assert len(DrainRecord._fields) == len(STORED_RECORD)
    assert len(Lease._fields) == len(STORED_STATE["lease"])
    assert len(ProcessIdentity._fields) == len(STORED_RECORD["process"])


@pytest.mark.parametrize("change", [{"unknown_key": 1}, {"process": ["worker-1", 2.0]}, {"coordinator": [1, 2, 3, 4]}])
def test_store_rejects_malformed_record(tmp_path, change):
    with pytest.raises(CorruptStateFileError):
        read_stored_state(tmp_path, {**STORED_STATE, "drains": [{**STORED_RECORD, **change}]})
