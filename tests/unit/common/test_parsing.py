import pytest

from ansible_collections.ebbtide.trino.plugins.module_utils._common import parsing


def test_durations_and_data_sizes_are_parsed():
    assert [parsing.parse_duration(text) for text in ("1.5m", " 250 ms ", "1d")] == [90, 0.25, 86400]
    assert parsing.parse_data_size("1.5kB") == 1536


@pytest.mark.parametrize("text", ["", "5", "5M", "-1s", ".5s", "1.s", "1e3s", "1m30s", "\u0665s"])
def test_duration_that_engines_reject_raises_unit_error(text):
    with pytest.raises(parsing.UnitError):
        parsing.parse_duration(text)
