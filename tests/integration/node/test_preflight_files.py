import subprocess
import sys
import time

from tests.lab.ansible import LOCAL_CONNECTION, run_playbook
from tests.lab.engine_stub import build_engine_stub_command


def test_preflight_recommends_no_restart_with_invalid_files(tmp_path):
    config_path = tmp_path / "etc/config.properties"
    for path in (config_path, tmp_path / "lib/trino-main-434.jar"):
        path.parent.mkdir()
        path.touch()
    host = {**LOCAL_CONNECTION, "ebbtide_become": False, "ebbtide_config_path": str(config_path)}

    def get_findings(heap_size):
        config_path.write_text("coordinator=false\nquery.max-memory-per-node=600MB\n")
        config_path.with_name("jvm.config").write_text(f"-Xmx{heap_size}\n")
        hosts = {"trino_workers": {"hosts": {"worker-1": host}}}
        run = run_playbook(tmp_path, "ebbtide.trino.preflight", inventory=hosts, check=False)
        return " ".join(line for line in run.get_result("Show the result")["msg"] if "same_configuration" in line)

    with subprocess.Popen(build_engine_stub_command(sys.executable, config_path)) as engine:
        try:
            time.sleep(0.5)  # The files must be newer than the process.
            refused, accepted = get_findings("512M"), get_findings("2G")
        finally:
            engine.kill()
    assert ("query.max-memory-per-node=600MB" in refused, "rolling_restart" in refused) == (True, False)
    assert "rolling_restart" in accepted
