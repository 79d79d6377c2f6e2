import ssl

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from ansible_collections.ebbtide.trino.plugins.module_utils._quick_terminate.endpoint import Endpoint
from ansible_collections.ebbtide.trino.plugins.module_utils._quick_terminate.fencing.automatic_tls import (
    SharedSecretCertificateProvider,
    _derive_private_key,
    derive_rsa_key,
)
from tests.fakes.server import FakeServer
from tests.integration.quick_terminate.waiting import wait_for_fence, wait_for_metric
from tests.lab.quick_terminate_harness import TASK_STATUS_PATH, fetch_url
from tests.lab.tls import CertificateAuthority

# From Java 17's KeyPairGenerator with a SHA1PRNG seeded with "secret-9", as Trino uses them.
JAVA_MODULUS = int(
    "b72cd13f6753a4df314efd5c4ba043a3f67c9b90de651d65ba91ad2244b3bdbc3baa5f391b4afe55552c2e7c4dce4cd43cafdb86"
    "74674b09920680c774615233a7e827bd386264c20ca71f02c5258a877503827ea1d16b2e956b48e1a9b2c120f7e72a5c44a3f09a"
    "89af1b07647c65bf7bf57cd1e2fb6c0fac82f151badf3971dfd8c7bc3b5d67ec61c1f4aefc0a2223c617ff40a51bb86127eecd3c"
    "e1eb37059663133128fa1549c27db68667eed35ca08631ba38c1c919bdad1d01d20ea7199571661c04beb59838feec6512088877"
    "4fc1ad9acdb4c58c910dd7b3305bab7c08e31a313d58230f868a8c5a5ae0b1788cffaeb69705c432c7d42d151450fcbf",
    16,
)
JAVA_POINT = ec.EllipticCurvePublicNumbers(
    0xF3090C104583C1A0AA35E642B215A037E8C35C6F5F1C7BBBA1894764F50DAD1F,
    0xEC3D2F09EDDA24FB625F4E1E21D752EEAC43D215A183E7D4C5AEF9AD260EBE44,
    ec.SECP256R1(),
)


def test_only_correct_shared_secret_derives_java_rsa_key():
    public_numbers = rsa.RSAPublicNumbers(65537, JAVA_MODULUS)
    assert derive_rsa_key("secret-9", public_numbers).private_numbers().public_numbers == public_numbers
    assert derive_rsa_key("secret-8", public_numbers) is None


def test_elliptic_curve_key_is_derived_for_worker_certificate():
    worker_provider, agent_provider = (
        SharedSecretCertificateProvider("secret-9"),
        SharedSecretCertificateProvider("secret-9"),
    )
    worker_provider._signer = (
        x509.Name.from_rfc4514_string("CN=lab"),
        _derive_private_key("secret-9", JAVA_POINT.public_key()),
    )
    with FakeServer(tls=worker_provider.get_tls_context([Endpoint("127.0.0.1", 0)])) as worker:
        agent_provider.initialize_from_worker(Endpoint(worker.address, worker.port))
    name, key = agent_provider._signer
    assert (name.rfc4514_string(), key.public_key().public_numbers()) == ("CN=lab", JAVA_POINT)
    assert _derive_private_key("secret-8", JAVA_POINT.public_key()) is None


@pytest.mark.root
@pytest.mark.parametrize("trusted", [True, False], ids=["trusted", "rejected"])
def test_rejected_certificate_falls_back_to_killing_queries(harness, tmp_path, trusted):
    authority, addresses = CertificateAuthority(tmp_path), [f"127.9.0.{number}" for number in range(3, 6)]
    worker, _ = harness.start(
        cluster={"tls": authority.create_server_context(*addresses), "subnet": "127.9"},
        connection={"ca_path": str(authority.path)},
        internal_tls={"certificate": str(authority.issue_certificate("stub", *(addresses if trusted else ())))},
    )
    query = harness.cluster.submit_query(60)
    harness.kill_worker_process(worker)
    wait_for_fence(harness.agent, worker, "refused")
    if trusted:
        assert fetch_url(worker.url + TASK_STATUS_PATH, authority.create_client_context())[0] == 410
        assert not query.is_done
        return
    for _ in range(3):
        with pytest.raises(OSError, match="verify failed"):
            fetch_url(worker.url + TASK_STATUS_PATH, authority.create_client_context())
    wait_for_metric(harness.agent, "queries_killed_total")
    assert "rejected the certificate" in harness.agent.get_health()["method_reason"]


@pytest.mark.root
@pytest.mark.parametrize(
    ("secret", "metric"), [("secret-9", "workers_lost_total"), ("secret-8", "queries_killed_total")]
)
def test_only_correct_shared_secret_enables_fence(harness, secret, metric):
    worker_provider = SharedSecretCertificateProvider("secret-9")
    worker_provider._signer = (
        x509.Name.from_rfc4514_string("CN=lab"),
        derive_rsa_key("secret-9", rsa.RSAPublicNumbers(65537, JAVA_MODULUS)),
    )
    tls = worker_provider.get_tls_context([Endpoint("127.9.0.3", 0)])
    worker, _ = harness.start(
        cluster={"tls": tls, "subnet": "127.9"},
        connection={"validate_certs": False},
        internal_tls={"shared_secret": secret},
    )
    harness.cluster.submit_query(60)
    harness.kill_worker_process(worker)
    wait_for_metric(harness.agent, metric)
    assert secret not in harness.agent.log
    if secret == "secret-9":
        assert fetch_url(worker.url + TASK_STATUS_PATH, ssl._create_unverified_context())[0] == 410
    else:
        assert "internal_tls.shared_secret" in harness.agent.get_health()["problems"]["internal_tls"]
