import os
import time
from pathlib import Path

from ansible_collections.ebbtide.trino.plugins.module_utils._config.node_info import build_node_info
from ansible_collections.ebbtide.trino.plugins.module_utils._host.local_node import find_node


def get_node_info(config):
    return build_node_info(find_node(config_path=config))


def advance_mtime(path):
    os.utime(path, (time.time() + 1,) * 2)


def test_files_modified_after_process_start_are_listed(create_installation, start_engine_stub):
    control = "access-control.name=file\nsecurity.config-file=etc/rules.json\n"
    config = create_installation({"access-control.properties": control, "rules.json": "{}", "notes.txt": ""})
    process = start_engine_stub(f"-Dconfig={config}")
    assert (get_node_info(config)["pid"], get_node_info(config)["restart_needed"]) == (process.pid, False)
    for name in ("config.properties", "rules.json", "notes.txt"):
        advance_mtime(Path(config).with_name(name))
    assert [Path(path).name for path in get_node_info(config)["changed_since_start"]] == [
        "config.properties",
        "rules.json",
    ]


def test_stopped_engine_needs_no_restart(create_installation):
    config = create_installation()
    advance_mtime(config)
    assert (get_node_info(config)["pid"], get_node_info(config)["restart_needed"]) == (None, False)


def test_host_without_engine_has_same_keys(create_installation):
    assert build_node_info(None).keys() == get_node_info(create_installation()).keys()
