import pytest

from ansible_collections.ebbtide.trino.plugins.module_utils._common.errors import EbbtideError
from ansible_collections.ebbtide.trino.plugins.module_utils._host.installation import AmbiguousEngineError
from ansible_collections.ebbtide.trino.plugins.module_utils._host.local_node import find_node, require_configured_node


def test_config_path_is_read_from_running_process(create_installation, start_engine_stub, tmp_path):
    create_installation({"elsewhere/config.properties": "coordinator=true\n"})
    start_engine_stub("-cp", f"{tmp_path}/lib/*", "-Dconfig=etc/elsewhere/config.properties", cwd=tmp_path)
    assert find_node(install_dir=str(tmp_path)).config_path == tmp_path / "etc/elsewhere/config.properties"


def test_two_processes_of_one_installation_are_ambiguous(create_installation, start_engine_stub, tmp_path):
    create_installation()
    for name in "ab":
        start_engine_stub("-cp", f"{tmp_path}/lib/*", f"-Dconfig={tmp_path}/{name}/config.properties")
    with pytest.raises(AmbiguousEngineError):
        find_node(install_dir=str(tmp_path))


@pytest.mark.parametrize(
    ("config", "url", "coordinator_url"),
    [
        ("", "http://127.0.0.1:8080", "http://127.0.0.1:8080"),
        (
            "coordinator=FALSE\nhttp-server.http.port=8889\ndiscovery.uri=http://m:8889/",
            "http://127.0.0.1:8889",
            "http://m:8889",
        ),
        ("coordinator=false\nnode.bind-ip=::1\ndiscovery.uri=${ENV:URI}", "http://[::1]:8080", None),
        ("coordinator=false\nhttp-server.http.enabled=false\nnode.internal-address=w", "https://w:8443", None),
    ],
)
def test_urls_are_derived_from_settings(create_installation, config, url, coordinator_url):
    node = find_node(config_path=create_installation(config=config))
    assert (node.url, node.coordinator_url) == (url, coordinator_url)


def test_unit_name_that_looks_like_an_option_is_rejected(create_installation):
    with pytest.raises(EbbtideError, match="--host=elsewhere"):
        find_node(config_path=create_installation(), service="--host=elsewhere")


def test_missing_config_file_is_rejected(tmp_path):
    with pytest.raises(EbbtideError, match=r"confg\.properties"):
        require_configured_node(find_node(config_path=str(tmp_path / "confg.properties")))
