"""Connection options. One table generates the module options, their documentation, the flags and the schema."""

from __future__ import annotations

import os
import re
import ssl
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, Literal, NamedTuple, TypedDict, cast
from urllib.parse import urlsplit

from .._common.errors import EbbtideError
from .._common.http import DEFAULT_PORTS


class ConnectionOptions(TypedDict, total=False):
    """The values of `CONNECTION_OPTIONS`. A missing key, None or an empty string selects the default."""

    coordinator_url: str | None
    user: str | None
    password: str | None
    jwt: str | None
    client_cert: str | None
    client_key: str | None
    ca_path: str | None
    validate_certs: bool | None
    worker_user: str | None
    worker_password: str | None
    worker_validate_certs: bool | None
    internal_secret: str | None
    request_timeout: float | None


class ConnectionOption(NamedTuple):
    type: Literal["str", "path", "bool", "float"]
    description: str
    default: str | bool | float | None = None
    secret: bool = False


CONNECTION_OPTIONS = {
    "coordinator_url": ConnectionOption("str", "The coordinator's URL, such as http://localhost:8080."),
    "user": ConnectionOption(
        "str", "The user on the coordinator. Drains are fast only if it can view all queries.", "ebbtide"
    ),
    "password": ConnectionOption(
        "str", "The password of user. It is sent only to the coordinator, over HTTPS.", secret=True
    ),
    "jwt": ConnectionOption("str", "A bearer token to send to the coordinator instead of a password.", secret=True),
    "client_cert": ConnectionOption(
        "path", "A PEM file with a client certificate for the coordinator, and optionally its key."
    ),
    "client_key": ConnectionOption("path", "A PEM file with the unencrypted key of client_cert."),
    "ca_path": ConnectionOption("path", "A PEM file of the certificate authorities to trust instead of the system's."),
    "validate_certs": ConnectionOption("bool", "Whether to verify the coordinator's certificate.", True),
    "worker_user": ConnectionOption(
        "str", "The user on workers. It needs permission to write system information.", "ebbtide"
    ),
    "worker_password": ConnectionOption(
        "str", "The password of worker_user, if workers require one. Requires HTTPS.", secret=True
    ),
    "worker_validate_certs": ConnectionOption("bool", "Whether to verify the workers' certificates.", True),
    "internal_secret": ConnectionOption(
        "str",
        "The cluster's shared secret, or its node.environment if it has none. Management requests then carry the "
        "cluster's internal token, which grants full access and needs no access rule.",
        secret=True,
    ),
    "request_timeout": ConnectionOption("float", "The timeout of each request to the engine, in seconds.", 10.0),
}
MAX_OPTION_LENGTH = 16384
MAX_REQUEST_TIMEOUT = 600


def get_environment_variable_name(name: str) -> str:
    """Return the variable that supplies the secret option `name` if it is not set."""
    return f"EBBTIDE_{name.upper()}"


class ConnectionConfig:
    """Validated connection options, with defaults and the secrets from the environment applied."""

    def __init__(self, options: ConnectionOptions) -> None:
        values = {
            name: _resolve_option_value(name, option, options.get(name)) for name, option in CONNECTION_OPTIONS.items()
        }
        self.coordinator_url = normalize_base_url(values["coordinator_url"]) if values["coordinator_url"] else ""
        self.user: str = values["user"]
        self.password: str | None = values["password"]
        self.jwt: str | None = values["jwt"]
        self.client_cert: str | None = values["client_cert"]
        self.client_key: str | None = values["client_key"]
        self.ca_path: str | None = values["ca_path"]
        self.validate_certs: bool = values["validate_certs"]
        self.worker_user: str = values["worker_user"]
        self.worker_password: str | None = values["worker_password"]
        self.worker_validate_certs: bool = values["worker_validate_certs"]
        self.internal_secret: str | None = values["internal_secret"]
        self.request_timeout = float(values["request_timeout"])
        self._tls_contexts: dict[bool, ssl.SSLContext] = {}
        self._validate_options()

    @classmethod
    def from_mapping(cls, values: Mapping[str, object]) -> ConnectionConfig:
        """Use the connection options among `values`, whose types an argument spec, a schema or argparse has checked."""
        return cls(cast(ConnectionOptions, {name: values[name] for name in CONNECTION_OPTIONS if name in values}))

    @property
    def credentials_include_user(self) -> bool:
        """Whether the credentials identify a principal, which `user` must then match."""
        return bool(self.jwt or self.client_cert)

    def _validate_options(self) -> None:
        if not 0 < self.request_timeout <= MAX_REQUEST_TIMEOUT:
            raise EbbtideError(f"request_timeout must be above 0 and at most {MAX_REQUEST_TIMEOUT} seconds.")
        if self.password and self.jwt:
            raise EbbtideError(
                "Both password and jwt are set, possibly through EBBTIDE_PASSWORD or EBBTIDE_JWT. Unset one."
            )
        if self.client_key and not self.client_cert:
            raise EbbtideError("client_key is set without client_cert. Set both.")
        for name, value in (("password", self.password), ("jwt", self.jwt), ("client_cert", self.client_cert)):
            if value and self.coordinator_url.startswith("http:"):
                raise EbbtideError(f"{name} needs HTTPS, but coordinator_url is {self.coordinator_url}. Use https://.")

    def get_tls_context(self, coordinator: bool) -> ssl.SSLContext:
        """Create the context on first use, as loading CAs is slow. Only the coordinator's has `client_cert`."""
        if coordinator not in self._tls_contexts:
            self._tls_contexts[coordinator] = self._create_tls_context(coordinator)
        return self._tls_contexts[coordinator]

    def _create_tls_context(self, coordinator: bool) -> ssl.SSLContext:
        ca_path, client_cert = self.ca_path, self.client_cert
        try:
            context = ssl.create_default_context(cafile=ca_path)
        except OSError as error:
            raise EbbtideError(f"Cannot use ca_path {ca_path}: {_describe_file_error(error)}") from None
        if not (self.validate_certs if coordinator else self.worker_validate_certs):
            context.check_hostname = False
            context.verify_mode = ssl.CERT_NONE
        if coordinator and client_cert:
            try:
                # An empty passphrase prevents OpenSSL from prompting.
                context.load_cert_chain(client_cert, self.client_key, password="")
            except OSError as error:
                raise EbbtideError(
                    f"Cannot use client_cert {client_cert} and its key: {_describe_file_error(error)}"
                ) from None
        return context


def _describe_file_error(error: OSError) -> str:
    if isinstance(error, ssl.SSLError):
        return "the content is not valid PEM, or a key is missing or encrypted. `openssl` converts other formats."
    return f"{error.strerror}. The file must be on the host that sends the requests."


def _resolve_option_value(name: str, option: ConnectionOption, value: Any) -> Any:
    if value is None or value == "":
        value = (option.secret and os.environ.get(get_environment_variable_name(name))) or option.default
    if value is None or option.type not in ("str", "path"):
        return value
    text = str(value) if name.endswith(("password", "secret")) else str(value).strip()
    if len(text) > MAX_OPTION_LENGTH:
        raise EbbtideError(f"{name} is longer than the limit of {MAX_OPTION_LENGTH} characters.")
    if name in ("user", "worker_user", "jwt") and not re.fullmatch("[ -~]+", text):
        raise EbbtideError(f"{name} is sent in an HTTP header, so it must contain only printable ASCII characters.")
    return os.path.expanduser(text) if option.type == "path" else text


@lru_cache(maxsize=4096)
def normalize_base_url(text: str) -> str:
    """Return `scheme://host:port` in canonical form, so that equal addresses compare equal. The path is dropped."""
    if "@" in text:
        raise EbbtideError("An engine URL must not contain credentials. Use the options user and password.")
    try:
        parts = urlsplit(text.strip())
        host, port = parts.hostname or "", parts.port or DEFAULT_PORTS[parts.scheme]
    except (ValueError, KeyError):
        host = ""
    if not re.fullmatch(r"[\w.:%-]+", host):
        raise EbbtideError(f"{text[:200]!r} is not a valid engine URL. Use the form http://host:8080 or https://host.")
    # With internal TLS, the engines encode an IP address as a host name that only they can resolve.
    if match := re.fullmatch(r"(\d+-\d+-\d+-\d+)\.ip|x([\da-f-]+)\.ip", host):
        host = match[1].replace("-", ".") if match[1] else match[2].replace("-", ":")
    return f"{parts.scheme}://{f'[{host}]' if ':' in host else host}:{port}"


def build_argument_spec(required: bool = True) -> dict[str, dict[str, Any]]:
    spec: dict[str, dict[str, Any]] = {
        name: {"type": option.type, "default": option.default, "no_log": option.secret}
        for name, option in CONNECTION_OPTIONS.items()
    }
    spec["coordinator_url"] = {"type": "str", "required": required}
    return spec


def build_json_schema() -> dict[str, Any]:
    """Return the content of schemas/connection.json. For agents, `coordinator_url` is a separate setting."""
    text = {"type": "string", "minLength": 1, "maxLength": MAX_OPTION_LENGTH}
    type_schemas: dict[str, dict[str, Any]] = {
        "str": text,
        "path": text,
        "bool": {"type": "boolean"},
        "float": {"type": "number", "exclusiveMinimum": 0, "maximum": MAX_REQUEST_TIMEOUT},
    }
    properties = {
        name: {
            "description": option.description,
            **type_schemas[option.type],
            **({} if option.default is None else {"default": option.default}),
            **({"writeOnly": True} if option.secret else {}),
        }
        for name, option in CONNECTION_OPTIONS.items()
        if name != "coordinator_url"
    }
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "Credentials and TLS for a cluster",
        "type": "object",
        "additionalProperties": False,
        "properties": properties,
    }
