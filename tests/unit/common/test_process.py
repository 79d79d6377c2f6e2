import pytest

from ansible_collections.ebbtide.trino.plugins.module_utils._common.process import CommandError, run_command


@pytest.mark.parametrize("command", [["false"], ["sleep", "5"], ["/nonexistent"]])
def test_failure_raises_command_error(command):
    with pytest.raises(CommandError):
        run_command(command, timeout=0.5)


def test_without_check_the_status_and_output_are_returned():
    result = run_command(["sh", "-c", "echo $NAME; exit 3"], 10, check=False, environment={"NAME": "value"})
    assert (result.returncode, result.stdout) == (3, "value\n")
