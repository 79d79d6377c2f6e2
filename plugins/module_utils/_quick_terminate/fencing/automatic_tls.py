"""Certificates for a Trino cluster that generates its own from `internal-communication.shared-secret`.

Each node derives the same key from the secret, and trusts any certificate that this key signs. This module derives that
key too. It is an RSA key, or a P-256 key from Trino 477.
"""

from __future__ import annotations

import hashlib
import ipaddress
import secrets
import socket
import ssl
import tempfile
from collections.abc import Collection, Iterator
from datetime import datetime, timedelta, timezone
from functools import lru_cache
from itertools import islice

from ..._common.errors import EbbtideError
from ..endpoint import Endpoint
from .certificates import create_server_context

try:
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec, rsa
except ImportError as error:
    raise EbbtideError(
        f"internal_tls.shared_secret needs the Python package cryptography ({error}). Run: pip install cryptography"
    ) from None

_MAX_PRIME_CANDIDATES = 5000
_INEXACT_BITS = 128
_MAX_PRIME_GAP = 2**16
_P256_ORDER = 0xFFFFFFFF00000000FFFFFFFFFFFFFFFFBCE6FAADA7179E84F3B9CAC2FC632551
_P256_RANDOM_BYTES = 40


class SharedSecretCertificateProvider:
    def __init__(self, secret: str) -> None:
        self._secret = secret
        self._signer: tuple[x509.Name, rsa.RSAPrivateKey | ec.EllipticCurvePrivateKey] | None = None

    @property
    def is_ready(self) -> bool:
        return self._signer is not None

    def initialize_from_worker(self, endpoint: Endpoint) -> None:
        worker_certificate = _fetch_certificate(endpoint)
        key = _derive_private_key(self._secret, worker_certificate.public_key())
        if key is None:
            raise EbbtideError(
                "The key derived from internal_tls.shared_secret does not match the workers' certificate. Set it to "
                "the cluster's internal-communication.shared-secret or, if the nodes use a keystore, set "
                "internal_tls.certificate."
            )
        self._signer = worker_certificate.issuer, key

    def get_tls_context(self, endpoints: Collection[Endpoint]) -> ssl.SSLContext | None:
        if self._signer is None:
            return None
        issuer, key = self._signer
        now, margin = datetime.now(timezone.utc), timedelta(days=2)
        alternative_names: list[x509.GeneralName] = [
            x509.DNSName(_encode_address_as_hostname(endpoint)) for endpoint in endpoints
        ]
        alternative_names += [x509.IPAddress(ipaddress.ip_address(endpoint.address)) for endpoint in endpoints]
        certificate = (
            x509.CertificateBuilder(issuer, issuer, key.public_key(), x509.random_serial_number())
            .not_valid_before(now - margin)
            .not_valid_after(now + margin)
            .add_extension(x509.SubjectAlternativeName(alternative_names), critical=False)
            .sign(key, hashes.SHA256())
        )
        # The ssl module loads keys only from files. This file is unlinked, and its password is never stored.
        pem, password = serialization.Encoding.PEM, secrets.token_hex()
        encryption = serialization.BestAvailableEncryption(password.encode())
        with tempfile.TemporaryFile(buffering=0) as file:
            file.write(certificate.public_bytes(pem))
            file.write(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, encryption))
            return create_server_context(f"/proc/self/fd/{file.fileno()}", password=password)


def _derive_private_key(secret: str, public_key: object) -> rsa.RSAPrivateKey | ec.EllipticCurvePrivateKey | None:
    """Return the private key for `public_key`, or None if `secret` does not generate it."""
    if isinstance(public_key, rsa.RSAPublicKey):
        return derive_rsa_key(secret, public_key.public_numbers())
    if not isinstance(public_key, ec.EllipticCurvePublicKey):
        return None
    random_value = int.from_bytes(
        bytes(islice(_generate_sha1prng_bytes(secret.encode()), _P256_RANDOM_BYTES)), "little"
    )
    key = ec.derive_private_key(random_value % _P256_ORDER, ec.SECP256R1())
    return key if key.public_key().public_numbers() == public_key.public_numbers() else None


@lru_cache(maxsize=4)
def derive_rsa_key(secret: str, numbers: rsa.RSAPublicNumbers) -> rsa.RSAPrivateKey | None:
    """Return the private key for `numbers`, or None if `secret` does not generate it.

    Java uses the next prime after a random number, but its versions differ in which numbers they discard. This searches
    the secret's random sequence for two numbers whose product is close to the modulus.
    """
    stream, bits = _generate_sha1prng_bytes(secret.encode()), numbers.n.bit_length() // 2
    candidate_prefixes = set()
    for _ in range(_MAX_PRIME_CANDIDATES):
        start = int.from_bytes(bytes(islice(stream, bits // 8)), "big") | 1 << (bits - 1) | 1
        if (numbers.n // start) >> _INEXACT_BITS in candidate_prefixes:
            p = next(p for p in range(start, start + _MAX_PRIME_GAP, 2) if numbers.n % p == 0)
            q = numbers.n // p
            d = pow(numbers.e, -1, (p - 1) * (q - 1))
            return rsa.RSAPrivateNumbers(p, q, d, d % (p - 1), d % (q - 1), pow(q, -1, p), numbers).private_key()
        candidate_prefixes.add(start >> _INEXACT_BITS)
    return None


def _generate_sha1prng_bytes(seed: bytes) -> Iterator[int]:
    """Yield the output of Java's SHA1PRNG after `setSeed(seed)`. Its additions treat bytes as signed."""
    state = bytearray(hashlib.sha1(seed).digest())
    while True:
        output = hashlib.sha1(state).digest()
        yield from output
        carry = 1
        for index, (old, new) in enumerate(zip(memoryview(bytes(state)).cast("b"), memoryview(output).cast("b"))):
            carry, state[index] = divmod(old + new + carry, 256)


def _fetch_certificate(endpoint: Endpoint) -> x509.Certificate:
    """Return the worker's certificate unverified. It is only compared with the derived key, and no data is sent."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    host = _encode_address_as_hostname(endpoint)
    try:
        with (
            socket.create_connection(endpoint, 5) as tcp_socket,
            context.wrap_socket(tcp_socket, server_hostname=host) as tls_socket,
        ):
            return x509.load_der_x509_certificate(tls_socket.getpeercert(binary_form=True) or b"")
    except (OSError, ValueError) as error:
        raise EbbtideError(f"Cannot read the TLS certificate of {endpoint}: {error}") from None


def _encode_address_as_hostname(endpoint: Endpoint) -> str:
    """Return the host name that Trino generates for an IP address."""
    name = endpoint.address.replace(".", "-").replace(":", "-")
    return f"x{name}.ip" if endpoint.family == socket.AF_INET6 else f"{name}.ip"
