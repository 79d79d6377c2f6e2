import json
from pathlib import Path

import pytest

from ansible_collections.ebbtide.trino.plugins.module_utils._common.errors import EbbtideError
from ansible_collections.ebbtide.trino.plugins.module_utils._common.http import TlsError
from ansible_collections.ebbtide.trino.plugins.module_utils._engine.client import EngineClient
from ansible_collections.ebbtide.trino.plugins.module_utils._engine.connection import (
    CONNECTION_OPTIONS,
    ConnectionConfig,
    ConnectionOptions,
    build_json_schema,
    normalize_base_url,
)
from tests.fakes.engine_server import SimulatedHttpCluster
from tests.lab.tls import CertificateAuthority


def test_schema_file_matches_option_table():
    assert json.loads((Path(__file__).parents[3] / "schemas/connection.json").read_text()) == build_json_schema()


def test_every_option_has_a_typed_key_and_attribute():
    assert list(ConnectionOptions.__annotations__) == list(CONNECTION_OPTIONS)
    assert set(CONNECTION_OPTIONS) <= set(vars(ConnectionConfig({})))


def test_from_mapping_ignores_other_keys():
    config = ConnectionConfig.from_mapping({"user": "admin", "state": "drained"})
    assert (config.user, config.worker_user) == ("admin", "ebbtide")


@pytest.mark.parametrize(
    ("text", "url"),
    [
        (" HTTP://Host:8080/ui/ ", "http://host:8080"),
        ("https://host", "https://host:443"),
        ("https://10-0-0-7.ip:8443/v1/task", "https://10.0.0.7:8443"),
        ("https://xfd00--7.ip:8443", "https://[fd00::7]:8443"),
        ("http://[fd00::7]:8080", "http://[fd00::7]:8080"),
    ],
)
def test_normalize_base_url_returns_canonical_form(text, url):
    assert normalize_base_url(text) == url


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"coordinator_url": "host:8080"}, "'host:8080'.*http://host:8080"),
        ({"coordinator_url": "http://host:99999"}, "http://host:99999"),
        ({"coordinator_url": "https://me:hunter2@host"}, "user and password"),
        ({"coordinator_url": "http://host", "password": "hunter2"}, "password.*HTTPS"),
        ({"password": "hunter2", "jwt": "hunter2"}, "password and jwt"),
        ({"jwt": "hunter2\r\nX: y"}, "jwt.*ASCII"),
        ({"client_key": "key.pem"}, "client_key.*client_cert"),
        ({"request_timeout": 0}, "request_timeout"),
    ],
)
def test_invalid_option_error_contains_no_secret(options, message):
    with pytest.raises(EbbtideError, match=message) as error:
        ConnectionConfig(options)
    assert "hunter2" not in str(error.value)


def test_secret_option_defaults_to_environment_variable(monkeypatch):
    monkeypatch.setenv("EBBTIDE_PASSWORD", "from environment")
    assert ConnectionConfig({}).password == "from environment"
    assert ConnectionConfig({"password": "explicit"}).password == "explicit"


@pytest.fixture
def authority(tmp_path):
    return CertificateAuthority(tmp_path)


@pytest.fixture
def cluster(authority):
    with SimulatedHttpCluster(
        workers=1, subnet="127.1", tls=authority.create_server_context("127.1.0.3", "127.1.0.4")
    ) as cluster:
        yield cluster


def test_certificates_are_verified_by_default(cluster, authority):
    def create_engine(**options):
        return EngineClient(ConnectionConfig({"coordinator_url": cluster.url, **options}))

    with pytest.raises(TlsError, match="ca_path"):
        create_engine().get_coordinator()
    assert "certificate" in create_engine(validate_certs=False).list_workers()[0].error
    assert create_engine(validate_certs=False, worker_validate_certs=False).list_workers()[0].state == "active"
    assert create_engine(ca_path=str(authority.path)).list_workers()[0].state == "active"
    with pytest.raises(EbbtideError, match=r"ca_path.*PEM"):
        create_engine(ca_path=__file__).get_coordinator()


@pytest.mark.parametrize(("secret", "scheme"), [("password", "Basic"), ("jwt", "Bearer")])
def test_coordinator_credentials_are_not_sent_to_workers(cluster, authority, secret, scheme):
    files = {"ca_path": str(authority.path), "client_cert": str(authority.issue_certificate("client"))}
    engine = EngineClient(
        ConnectionConfig({"coordinator_url": cluster.url, "user": "admin", secret: "hunter2", **files})
    )
    certificates = {}
    for server in cluster.servers.values():

        def record_certificate(request, server=server, handle_request=server.handle_request):
            peers = [connection.getpeercert() for connection in list(server._connections) if connection.fileno() >= 0]
            certificates[server.node.node_id] = any(peers)
            return handle_request(request)

        server.handle_request = record_certificate
    engine.request_drain(engine.list_workers()[0])
    to_coordinator, to_worker = (server.requests for server in cluster.servers.values())
    assert to_coordinator[-1].headers["Authorization"].startswith(scheme)
    assert not any("Authorization" in request.headers for request in to_worker)
    assert to_worker[-1].headers["X-Trino-User"] == "ebbtide"
    assert certificates == {"coordinator": True, "worker-1": False}
