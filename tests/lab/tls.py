"""A private certificate authority, and a real Trino cluster with HTTPS only and password authentication."""

import base64
import datetime
import hashlib
import ipaddress
import json
import ssl

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.lab.cluster import Cluster
from tests.lab.engines import TRINO

SHARED_SECRET = "the-lab-internal-secret"
PASSWORDS = {"lab": "lab-password", "ebbtide": "ebbtide-password", "restricted": "restricted-password"}
# Each user can view their own queries. Only ebbtide can view all queries and drain workers.
ACCESS_CONTROL_RULES = {
    "queries": [{"user": "ebbtide", "allow": ["execute", "view", "kill"]}, {"allow": ["execute"]}],
    "system_information": [{"user": "ebbtide", "allow": ["read", "write"]}, {"allow": ["read"]}],
}


class CertificateAuthority:
    """A self-signed certificate authority, whose certificate is written to `path`."""

    def __init__(self, directory, name="authority"):
        self.directory, self.path = directory, directory / f"{name}.pem"
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = _build_x509_name(name)
        key_usage = x509.KeyUsage(*[False] * 5, True, True, False, False)
        self.path.write_bytes(
            self._sign_certificate(self._name, self._key, x509.BasicConstraints(True, None), key_usage)
        )

    def issue_certificate(self, name, *addresses):
        """Write a new private key and its certificate to one PEM file, and return the path."""
        key = ec.generate_private_key(ec.SECP256R1())
        names = [x509.DNSName(name), *(x509.IPAddress(ipaddress.ip_address(address)) for address in addresses)]
        private_key_pem = key.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        path = self.directory / f"{name}.pem"
        path.write_bytes(
            private_key_pem + self._sign_certificate(_build_x509_name(name), key, x509.SubjectAlternativeName(names))
        )
        return path

    def create_client_context(self):
        return ssl.create_default_context(cafile=self.path)

    def create_server_context(self, *addresses):
        """Return a server SSL context for `addresses`, in which a client certificate is optional."""
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=self.path)
        context.load_cert_chain(self.issue_certificate("server", *addresses))
        context.verify_mode = ssl.CERT_OPTIONAL
        return context

    def _sign_certificate(self, subject, key, *extensions):
        now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
        builder = x509.CertificateBuilder(
            self._name, subject, key.public_key(), x509.random_serial_number(), now - day, now + day
        )
        for extension in (
            *extensions,
            x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()),
        ):
            builder = builder.add_extension(extension, critical=isinstance(extension, x509.BasicConstraints))
        return builder.sign(self._key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)


def _build_x509_name(name):
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])


def _format_password_entry(user, password):
    salt, rounds = user.encode(), 1000
    return f"{user}:{rounds}:{salt.hex()}:{hashlib.pbkdf2_hmac('sha1', password.encode(), salt, rounds).hex()}\n"


def create_secure_cluster(authority, workers=2, *, properties=None, **options):
    """Return a Trino `Cluster` with `PASSWORDS` and `ACCESS_CONTROL_RULES`. `execute_query` runs as the user lab."""
    keystore = authority.directory / "nodes.pem"
    tls_properties = {
        "http-server.http.enabled": "false",
        "http-server.https.enabled": "true",
        "http-server.https.keystore.path": keystore,
        "internal-communication.https.required": "true",
        "internal-communication.https.keystore.path": keystore,
        "internal-communication.https.truststore.path": authority.path,
        "internal-communication.shared-secret": SHARED_SECRET,
    }
    files = {
        "access-control.properties": "access-control.name=file\nsecurity.config-file=etc/rules.json\n",
        "rules.json": json.dumps(ACCESS_CONTROL_RULES),
        "password-authenticator.properties": "password-authenticator.name=file\nfile.password-file=etc/passwords\n",
        "passwords": "".join(_format_password_entry(*login) for login in PASSWORDS.items()),
    }
    cluster = Cluster(
        TRINO,
        workers,
        properties=tls_properties | (properties or {}),
        coordinator_properties={"http-server.authentication.type": "PASSWORD"},
        files=files,
        plugins=["password-authenticators"],
        tls=authority.create_client_context(),
        **options,
    )
    authority.issue_certificate("nodes", *(node.host.address for node in cluster.nodes))
    cluster.query_headers = {"Authorization": "Basic " + base64.b64encode(f"lab:{PASSWORDS['lab']}".encode()).decode()}
    return cluster
