"""The engine's wire protocols: authenticated HTTP requests, SQL statements and JMX attributes, and their errors.

An `HttpError` may be transient. The other errors require action by the operator.
"""

from __future__ import annotations

import base64
import contextlib
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, Callable
from urllib.parse import quote, urlencode, urlsplit

from .._common.clock import Clock
from .._common.errors import EbbtideError
from .._common.http import BodyStream, HttpError, InvalidResponseError, Request, Response, TlsError, Transport
from .connection import ConnectionConfig
from .versions import EngineVersion

# A node's status is a few kilobytes, and up to a thousand nodes are probed per poll.
_MAX_WORKER_RESPONSE_BYTES = 16 * 2**20
# A streamed response may take this many times request_timeout in total, as long as it makes progress.
_STREAM_TIMEOUT_FACTOR = 10
_MANAGEMENT_PATHS = ("/metrics", "/v1/jmx/", "/v1/service", "/v1/node", "/v1/announce", "/v1/info/state")
_TOKEN_LIFETIME_SECONDS = 300
_SQL_QUEUE_TIMEOUT = 3.0
# The second domain of each pair is for clusters that keep older names through `jmx.base-name`.
_JMX_DOMAINS = {"trino": ("trino", "presto"), "presto": ("com.facebook.presto", "presto")}
_METRIC_SAMPLE_PATTERN = re.compile(r"^(\w+?)(?:_total)?(?:\{.*\})? (\S+)", re.MULTILINE)


class HttpStatusError(HttpError):
    """The response has an error status other than 401 or 403."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class QueryFailedError(HttpError):
    """A SQL statement failed. `error_name` is the engine's name for the error, such as PERMISSION_DENIED."""

    def __init__(self, message: str, error_name: str) -> None:
        super().__init__(message)
        self.error_name = error_name


class AccessDeniedError(EbbtideError):
    """Authentication failed, or a permission is missing. The message names the option or access rule to change."""


class UnsupportedClusterError(EbbtideError):
    """The cluster's version, topology or authentication type is not supported."""


@contextlib.contextmanager
def translate_parse_errors(description: str) -> Iterator[None]:
    """Raise `InvalidResponseError`, naming `description`, if the block fails on a response's structure."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise InvalidResponseError(f"{description} has an unexpected format ({error!r:.120})") from None


def create_internal_token(secret: str, derived_key: bool, now: float) -> str:
    """Return the HS256 JWT that nodes use among themselves. Its key is HKDF-SHA256 or SHA-256 of `secret`."""
    # Imported lazily: they add 2 MB to the worker's agent, and only internal_secret needs them.
    import hashlib
    import hmac

    if derived_key:
        extracted = hmac.digest(bytes(32), secret.encode(), "sha256")
        key = hmac.digest(extracted, b"internal-communication\x01", "sha256")
    else:
        key = hashlib.sha256(secret.encode()).digest()
    parts = ({"alg": "HS256"}, {"sub": "ebbtide", "exp": int(now) + _TOKEN_LIFETIME_SECONDS})
    signed = b".".join(_encode_base64url(json.dumps(part).encode()) for part in parts)
    return (signed + b"." + _encode_base64url(hmac.digest(key, signed, "sha256"))).decode()


def _encode_base64url(data: bytes) -> bytes:
    return base64.urlsafe_b64encode(data).rstrip(b"=")


class ApiClient:
    """Sends requests to the nodes of one cluster, with the credentials that each node may receive."""

    def __init__(self, connection: ConnectionConfig, transport: Transport, clock: Clock) -> None:
        self.connection, self.clock, self._transport = connection, clock, transport

    def call_endpoint(
        self,
        method: str,
        url: str,
        path: str,
        version: EngineVersion | None,
        body: str | None = None,
        consume: Callable[[bytes], None] | None = None,
    ) -> Response:
        """Return a 2xx response. `version` selects the header names; with None, no credentials are sent.

        With `consume`, the transport may pass it the body in chunks, and return an empty body.
        """
        connection = self.connection
        to_coordinator = url == connection.coordinator_url
        headers = self._build_auth_headers(url, version) if version else {}
        if body is not None:
            headers["Content-Type"] = "application/json" if path == "/v1/info/state" else "text/plain; charset=utf-8"
        request = Request(
            method,
            url + path,
            headers,
            None if body is None else body.encode(),
            connection.request_timeout,
            tls=connection.get_tls_context(to_coordinator) if url.startswith("https:") else None,
        )
        if not to_coordinator:
            request = request._replace(max_bytes=_MAX_WORKER_RESPONSE_BYTES)
        if consume:
            stream = BodyStream(consume, request.timeout)
            request = request._replace(stream=stream, timeout=_STREAM_TIMEOUT_FACTOR * request.timeout)
        try:
            if version and connection.internal_secret and path.startswith(_MANAGEMENT_PATHS):
                response = self._send_with_internal_token(request, version, connection.internal_secret)
            else:
                response = self._transport(request)
        except TlsError as error:
            raise TlsError(f"{error}. Check the URL's scheme and host; for a private CA, set ca_path.") from None
        if response.status in (401, 403):
            raise self._create_access_error(request, response, to_coordinator)
        if not 200 <= response.status < 300:
            raise HttpStatusError(
                f"{method} {request.url} returned HTTP {response.status}{_format_error_detail(response)}",
                response.status,
            )
        return response

    def _build_auth_headers(self, url: str, version: EngineVersion) -> dict[str, str]:
        connection = self.connection
        if url == connection.coordinator_url:
            user, password, jwt = connection.user, connection.password, connection.jwt
        else:
            user, password, jwt = connection.worker_user, connection.worker_password, None
        headers = {f"{version.header_prefix}-User": user, f"{version.header_prefix}-Source": "ebbtide"}
        if jwt:
            headers["Authorization"] = f"Bearer {jwt}"
            if version.engine == "trino":
                # The token identifies the user. Trino treats a different X-Trino-User as impersonation.
                del headers["X-Trino-User"]
        elif password and url.startswith("http:"):
            raise AccessDeniedError(f"worker_password needs HTTPS, but the worker is at {url}. Unset worker_password.")
        elif password:
            headers["Authorization"] = "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()
        return headers

    def _send_with_internal_token(self, request: Request, version: EngineVersion, secret: str) -> Response:
        # The version that changed the key derivation is not known exactly, so try both.
        for derived_key in (version.derives_token_key, not version.derives_token_key):
            token = {
                f"{version.header_prefix}-Internal-Bearer": create_internal_token(
                    secret, derived_key, self.clock.time()
                )
            }
            response = self._transport(request._replace(headers={**request.headers, **token}))
            if response.status != 401:
                return response
        raise AccessDeniedError(
            f"{request.url} rejected the internal token. Check internal_secret, and the hosts' clocks."
        )

    def _create_access_error(self, request: Request, response: Response, to_coordinator: bool) -> Exception:
        user = self.connection.user if to_coordinator else self.connection.worker_user
        summary = (
            f"{request.method} {request.url} as {user} returned HTTP {response.status}{_format_error_detail(response)}"
        )
        if response.status == 401:
            challenge = response.headers.get("www-authenticate", "").lower()
            if "negotiate" in challenge and not re.search("basic|bearer", challenge):
                return UnsupportedClusterError(
                    f"{request.url} requires Kerberos, which is not supported. Enable another authentication type."
                )
            options = "user and password, jwt or client_cert" if to_coordinator else "worker_user and worker_password"
            return AccessDeniedError(f"{summary}. Check {options}.")
        if "over HTTP" in response.text:
            return AccessDeniedError(f"{summary}. Authentication requires HTTPS: use the server's https:// URL.")
        user_hint = " The option user must match the principal of jwt or client_cert." * (
            to_coordinator and self.connection.credentials_include_user
        )
        return AccessDeniedError(f"{summary}. {_describe_missing_rule(request, user)}{user_hint}")


def _describe_missing_rule(request: Request, user: str) -> str:
    user_pattern = re.escape(user)
    if "/v1/query" in request.url or "/v1/statement" in request.url:
        permission = "kill" if request.url.endswith("/killed") else "view" if "/v1/query" in request.url else "execute"
        rule = json.dumps({"queries": [{"user": user_pattern, "allow": sorted({"execute", "view", permission})}]})
        return f"The user may not {permission} queries; with file-based access control, the coordinator needs {rule}."
    if request.method == "GET":
        rule = json.dumps({"system_information": [{"user": user_pattern, "allow": ["read"]}]})
        return f"The user may not read system information; with file-based access control, that node needs {rule}."
    rule = json.dumps({"system_information": [{"user": user_pattern, "allow": ["read", "write"]}]})
    return (
        f"The user may not write system information. With file-based access control each worker needs {rule}, "
        "which the role node_config can add; under Ranger, OPA or a plugin, allow WriteSystemInformation."
    )


def _format_error_detail(response: Response) -> str:
    """Return the HTML title or first line of the response, in parentheses."""
    title = re.search("<title>(.*)</title>", response.text[:1000])
    line = (title[1] if title else response.text[:200].partition("\n")[0]).strip()
    return f" ({line})" if line and line.isprintable() else ""


class CoordinatorApi:
    """The coordinator's protocols on top of HTTP: SQL statements, and JMX attributes from /v1/jmx or /metrics."""

    def __init__(self, api: ApiClient, version: EngineVersion) -> None:
        self._api, self._version = api, version

    def call_endpoint(
        self, method: str, path: str, body: str | None = None, consume: Callable[[bytes], None] | None = None
    ) -> Response:
        return self._api.call_endpoint(method, self._api.connection.coordinator_url, path, self._version, body, consume)

    def execute_statement(self, sql: str, is_blocked: Callable[[str], bool]) -> list[Any]:
        """Return all rows of `sql`. After 3 s, cancel the query if `is_blocked` is true for its state."""
        clock = self._api.clock
        start_time = clock.monotonic()
        with translate_parse_errors(f"the result of `{sql:.200}`"):
            page = self.call_endpoint("POST", "/v1/statement", sql).json()
            rows = list(page.get("data", ()))
            while "nextUri" in page and "error" not in page:
                # The URI's host is ignored, so that credentials go to no other address. Presto needs the query string.
                next_uri = urlsplit(page["nextUri"])
                path = next_uri.path + (f"?{next_uri.query}" if next_uri.query else "")
                if not path.startswith("/"):
                    raise ValueError("nextUri has no absolute path")
                state = page["stats"]["state"]
                elapsed, timeout = clock.monotonic() - start_time, self._api.connection.request_timeout
                if elapsed > _SQL_QUEUE_TIMEOUT and is_blocked(state):
                    timeout = _SQL_QUEUE_TIMEOUT
                if elapsed > timeout:
                    self.call_endpoint("DELETE", path)
                    raise HttpError(f"`{sql:.200}` was still {state:.40} after {timeout:g} s, and was canceled")
                page = self.call_endpoint("GET", path).json()
                rows += page.get("data", ())
            if "error" in page:
                error = page["error"]
                raise QueryFailedError(f"`{sql:.200}` failed: {error['message']:.300}", str(error.get("errorName")))
        return rows

    def qualify_bean_names(self, *beans: str) -> list[str]:
        return [f"{domain}.{bean}" for domain in _JMX_DOMAINS[self._version.engine] for bean in beans]

    def read_integer(self, bean: str, attribute: str, jmx_suffix: str = "") -> int | None:
        """Return an integer attribute of `bean`, or None if the coordinator has no such bean."""
        bean_names = self.qualify_bean_names(bean)
        for bean_name in bean_names:
            if (value := self._read_jmx(f"{bean_name}/{attribute}{jmx_suffix}")) is not None:
                with translate_parse_errors(f"{attribute} of {bean_name}"):
                    return int(value)
        return self._read_metrics(bean_names, [attribute]).get(attribute)

    def read_attributes(self, beans: Sequence[str], attributes: Sequence[str]) -> dict[str, Any]:
        """Return at least those of `attributes` that the first existing one of `beans` has; {} if none exists."""
        bean_names = self.qualify_bean_names(*beans)
        for bean_name in bean_names:
            if (bean := self._read_jmx(bean_name)) is not None:
                with translate_parse_errors(f"the bean {bean_name}"):
                    if values := {item["name"]: item.get("value") for item in bean["attributes"]}:
                        return values
        return self._read_metrics(bean_names, attributes)

    def _read_jmx(self, path: str) -> Any:
        if not self._version.has_jmx_endpoint:
            return None
        try:
            return self.call_endpoint("GET", f"/v1/jmx/mbean/{quote(path, safe=':=,/')}").json()
        except HttpStatusError as error:
            if error.status not in (404, 500):
                raise
            return None

    def _read_metrics(self, bean_names: Sequence[str], attributes: Sequence[str]) -> dict[str, int]:
        """Read `attributes` from /metrics, the only source from Trino 480. The unfiltered page would be 1 MB."""
        if self._version.engine != "trino":
            return {}
        by_metric = {re.sub(r"\W+", "_", f"{bean}_{name}"): name for bean in bean_names for name in attributes}
        try:
            page = self.call_endpoint("GET", "/metrics?" + urlencode({"name[]": list(by_metric)}, doseq=True)).text
        except HttpStatusError as error:
            if error.status != 404:
                raise
            return {}
        with translate_parse_errors("the coordinator's /metrics"):
            samples = _METRIC_SAMPLE_PATTERN.findall(page)
            return {by_metric[metric]: int(float(value)) for metric, value in samples if metric in by_metric}
