import pytest

from ansible_collections.ebbtide.trino.plugins.module_utils._common.state_file import (
    CorruptStateFileError,
    StateFile,
    UnsupportedFormatError,
    resolve_state_directory,
)


@pytest.mark.parametrize(
    ("content", "expected_error"),
    [
        ('{"format_version": 2, "size": 1}', UnsupportedFormatError),
        ('{"format_version": 1}', CorruptStateFileError),
        ('{"size": 1}', CorruptStateFileError),
        ("[", CorruptStateFileError),
    ],
)
def test_newer_or_corrupt_file_is_rejected(tmp_path, content, expected_error):
    (path := tmp_path / "state.json").write_text(content)
    with pytest.raises(expected_error):
        StateFile(path).read(lambda fields: fields["size"])


def test_environment_variable_moves_the_drain_records_and_the_agents_state(tmp_path, monkeypatch):
    monkeypatch.setenv("EBBTIDE_STATE_DIR", str(tmp_path))
    assert (resolve_state_directory(), resolve_state_directory("autoscale")) == (tmp_path, tmp_path / "autoscale")
