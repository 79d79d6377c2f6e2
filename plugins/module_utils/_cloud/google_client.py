"""The Google Cloud client: credentials, endpoints, timeouts, retries, pagination and error mapping."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from .._common.errors import EbbtideError
from .._common.secrets import mask_text
from .errors import CloudAccessDeniedError, CloudError, CloudNotFoundError, CloudUnavailableError
from .options import GOOGLE_OPTIONS, CloudOptions, get_option_or_environment, normalize_credential

try:
    import google.auth
    import requests
    from google.auth import compute_engine, exceptions
    from google.auth.transport.requests import AuthorizedSession
    from google.oauth2 import credentials, service_account
    from urllib3.util import Retry
except ImportError as import_error:
    raise EbbtideError(
        f"Google Cloud needs the Python package google-auth ({import_error}). Run: pip install 'google-auth[requests]'"
    ) from None

_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]
_CREDENTIAL_OPTIONS = ("service_account_file", "service_account_contents", "access_token")
_RETRYABLE_STATUSES = (429, 500, 502, 503, 504)


class GoogleClient:
    """Calls Google REST APIs. `path` is the URL path after the host, such as `compute/v1/projects/...`.

    Every request is retried with backoff, so a write must be idempotent or carry a request id.
    """

    def __init__(self, options: CloudOptions, timeout: float = 20, attempts: int = 5) -> None:
        resolved = {name: get_option_or_environment(options, name, f"GCP_{name.upper()}") for name in GOOGLE_OPTIONS}
        if any(map(options.get, _CREDENTIAL_OPTIONS)):
            # Do not combine a credential from the options with one from the environment.
            resolved.update({name: options.get(name) for name in ("auth_kind", *_CREDENTIAL_OPTIONS)})
        google_credentials, credentials_project = _load_credentials(resolved)
        self.project: str = resolved["project"] or credentials_project
        if not self.project:
            raise CloudError("No Google Cloud project is set. Set the option project, or GCP_PROJECT.")
        self._timeout = timeout
        self._session = AuthorizedSession(google_credentials)
        retry = Retry(
            attempts - 1,
            allowed_methods=None,
            status_forcelist=_RETRYABLE_STATUSES,
            backoff_factor=0.5,
            raise_on_status=False,
        )
        for scheme in ("http://", "https://"):
            self._session.mount(scheme, requests.adapters.HTTPAdapter(max_retries=retry))

    def call_api(
        self, method: str, service: str, path: str, query: Mapping[str, str] | None = None, body: Any = None
    ) -> Any:
        """Return the decoded JSON response. A `body` of bytes is sent unchanged, any other as JSON."""
        request_label = f"{method} {path} on {service}"
        content = {"data" if isinstance(body, bytes) else "json": body}
        try:
            response = self._session.request(
                method, _get_service_url(service) + path, params=query, timeout=self._timeout, **content
            )
            if response.ok:
                return response.json()
        except (requests.RequestException, exceptions.TransportError) as error:
            raise CloudUnavailableError(
                f"{request_label} received no valid response: {mask_text(str(error))}"
            ) from None
        except exceptions.GoogleAuthError as error:
            error_class = CloudUnavailableError if error.retryable else CloudAccessDeniedError
            raise error_class(f"Google rejected the credentials: {error.args[0]}") from None
        raise _build_cloud_error(request_label, response)

    def iterate_pages(self, service: str, path: str, query: Mapping[str, str] | None = None) -> Iterator[Any]:
        page = self.call_api("GET", service, path, query)
        yield page
        while page.get("nextPageToken"):
            page = self.call_api("GET", service, path, {**(query or {}), "pageToken": page["nextPageToken"]})
            yield page

    def list_items(self, service: str, path: str, key: str, query: Mapping[str, str] | None = None) -> list[Any]:
        return [item for page in self.iterate_pages(service, path, query) for item in page.get(key, [])]


def _get_service_url(service: str) -> str:
    root = os.environ.get(f"CLOUDSDK_API_ENDPOINT_OVERRIDES_{service.upper()}") or f"https://{service}.googleapis.com"
    # gcloud's endpoint overrides for Compute and Storage already include the API path.
    return root.rstrip("/").removesuffix(f"/{service}/v1") + "/"


def _load_credentials(resolved: Mapping[str, Any]) -> tuple[Any, Any]:
    """Return the credentials, and the project that they specify or None."""
    key = resolved["service_account_contents"] or resolved["service_account_file"]
    auth_kind = resolved["auth_kind"] or (
        "serviceaccount" if key else "accesstoken" if resolved["access_token"] else None
    )
    if auth_kind == "serviceaccount":
        return _load_service_account(resolved["service_account_contents"], resolved["service_account_file"])
    if auth_kind == "accesstoken":
        token = normalize_credential("access_token", resolved["access_token"])
        if not token:
            raise CloudAccessDeniedError("auth_kind=accesstoken requires access_token or GCP_ACCESS_TOKEN.")
        return credentials.Credentials(token), None
    if auth_kind == "machineaccount":
        return compute_engine.Credentials(resolved["service_account_email"] or "default"), None
    try:
        return google.auth.default(_SCOPES)
    except exceptions.GoogleAuthError as error:
        raise CloudAccessDeniedError(f"No usable Google credentials: {error} Or set service_account_file.") from None


def _load_service_account(contents: str | Mapping[str, str] | None, path: str | None) -> tuple[Any, Any]:
    if not contents and not path:
        raise CloudAccessDeniedError(
            "auth_kind=serviceaccount requires service_account_file or service_account_contents."
        )
    try:
        key = contents if isinstance(contents, Mapping) else json.loads(contents or Path(str(path)).read_bytes())
        return service_account.Credentials.from_service_account_info(key, scopes=_SCOPES), key.get("project_id")
    except OSError as error:
        raise CloudAccessDeniedError(f"Cannot read service_account_file {path}: {error.strerror}.") from None
    except (ValueError, TypeError, AttributeError, exceptions.GoogleAuthError):
        # The library's error message can contain the key.
        source = "service_account_contents" if contents else path
        raise CloudAccessDeniedError(
            f"{source} is not a service account key. Use the unmodified JSON key file."
        ) from None


def _build_cloud_error(request_label: str, response: requests.Response) -> CloudError:
    status = response.status_code
    try:
        error = response.json()["error"]
        code, detail = error.get("status") or str(status), error["message"].rstrip(".")
    except (ValueError, LookupError, TypeError, AttributeError):
        code, detail = str(status), response.reason
    message = f"{request_label} failed with {code}: {detail}."
    # Compute reports throttling as 403.
    if status in _RETRYABLE_STATUSES or "ratelimitexceeded" in response.text.lower():
        return CloudUnavailableError(message, code)
    if status in (401, 403):
        return CloudAccessDeniedError(f"{message} Check the credentials and their roles.", code)
    return (CloudNotFoundError if status == 404 else CloudError)(message, code)
