"""The stub server's certificate, for a coordinator that connects to its workers with TLS."""

from __future__ import annotations

import ssl
from collections.abc import Collection
from typing import Protocol

from ..._common.errors import EbbtideError
from ..endpoint import Endpoint


class CertificateProvider(Protocol):
    @property
    def is_ready(self) -> bool: ...

    def initialize_from_worker(self, endpoint: Endpoint) -> None:
        """Called with a reachable worker until `is_ready`. May block."""

    def get_tls_context(self, endpoints: Collection[Endpoint]) -> ssl.SSLContext | None:
        """Return a server context that is valid for `endpoints`, or None until `is_ready`."""


def create_server_context(certificate: str, key: str | None = None, password: str | None = None) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.set_alpn_protocols(["h2", "http/1.1"])
    context.load_cert_chain(certificate, key, password or "")  # With None, OpenSSL prompts for a password.
    return context


class StaticCertificateProvider:
    """A configured certificate that the coordinator trusts and that names all workers, such as a wildcard."""

    is_ready = True

    def __init__(self, certificate: str, key: str | None, password: str | None) -> None:
        try:
            self._context = create_server_context(certificate, key, password)
        except OSError as error:
            raise EbbtideError(
                f"Cannot load internal_tls.certificate={certificate} with the key in {key or 'the same file'}: "
                f"{error.strerror}. Both must be PEM, match each other and be readable by the agent."
            ) from None

    def initialize_from_worker(self, endpoint: Endpoint) -> None:
        pass

    def get_tls_context(self, endpoints: Collection[Endpoint]) -> ssl.SSLContext:
        return self._context
