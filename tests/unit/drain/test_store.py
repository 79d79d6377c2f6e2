import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from ansible_collections.ebbtide.trino.plugins.module_utils._common.state_file import (
    CorruptStateFileError,
    UnsupportedFormatError,
)
from ansible_collections.ebbtide.trino.plugins.module_utils._drain.store import DrainRecord, DrainStore
from ansible_collections.ebbtide.trino.plugins.module_utils._engine.nodes import ProcessIdentity


def create_record(index):
    process = ProcessIdentity(f"worker-{index}", 100.0, 1.0)
    return DrainRecord(
        f"http://127.0.0.1:{index}", process.node_id, "lab", "me", 1.0, process, tracked_queries={"query": None}
    )


def add_record(state_directory, index):
    with DrainStore(str(state_directory)).edit_state() as state:
        state.records[create_record(index).url] = create_record(index)


def test_concurrent_writers_lose_no_record(tmp_path):
    with ThreadPoolExecutor(8) as writers:
        list(writers.map(add_record, [tmp_path] * 16, range(16)))
    assert DrainStore(str(tmp_path)).read_state().records == {
        create_record(index).url: create_record(index) for index in range(16)
    }


def test_read_state_creates_no_file(tmp_path):
    assert DrainStore(str(tmp_path)).read_state().records == {}
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("content", "error_type"),
    [
        (json.dumps({"format_version": 2}), UnsupportedFormatError),
        ("", CorruptStateFileError),
        ("[]", CorruptStateFileError),
        ("[" * 100_000, CorruptStateFileError),
    ],
    ids=["newer", "empty", "list", "deep"],
)
def test_unreadable_state_file_is_not_overwritten(tmp_path, content, error_type):
    add_record(tmp_path, 1)
    path = Path(DrainStore(str(tmp_path)).path)
    path.write_text(content)
    with pytest.raises(error_type):
        add_record(tmp_path, 2)
    assert path.read_text() == content
