"""The AWS client: credentials, endpoints, timeouts, retries, pagination and error mapping."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from .._common.errors import EbbtideError
from .._common.secrets import mask_text
from .errors import CloudAccessDeniedError, CloudError, CloudNotFoundError, CloudUnavailableError, PoolBusyError
from .options import CloudOptions, get_option_or_environment, normalize_credential

try:
    import boto3
    from botocore import exceptions
    from botocore.config import Config
except ImportError as import_error:
    raise EbbtideError(f"AWS needs the Python package boto3 ({import_error}). Run: pip install boto3") from None

_IAM_PREFIXES = {"emr": "elasticmapreduce"}
_ACCESS_DENIED_CODES = (
    "AccessDenied",
    "Unauthorized",
    "AuthFailure",
    "ExpiredToken",
    "InvalidClientTokenId",
    "UnrecognizedClient",
)
_THROTTLING_CODES = ("Throttling", "RequestLimitExceeded", "SlowDown", "ResourceContention")


class AwsClient:
    """Calls AWS by boto3's service and operation names. Unset options fall back to boto3's default lookup."""

    def __init__(self, options: CloudOptions, timeout: float = 20, attempts: int = 5) -> None:
        self._options, self._timeout, self._max_attempts = options, timeout, attempts
        self._clients: dict[tuple[str, int], Any] = {}
        self._lock = threading.Lock()
        access_key, secret_key, session_token = (
            normalize_credential(name, options.get(name)) for name in ("access_key", "secret_key", "session_token")
        )
        if options.get("profile") and access_key:
            raise CloudAccessDeniedError("Both profile and access_key are set. Set only one of them.")
        if bool(access_key) != bool(secret_key):
            # boto3 would silently fall back to other credentials.
            raise CloudAccessDeniedError("Only one of access_key and secret_key is set. Set both.")
        with _translate_errors("sts", "sign_in"):
            self._session = boto3.Session(
                aws_access_key_id=access_key,
                aws_secret_access_key=secret_key,
                aws_session_token=session_token,
                region_name=get_option_or_environment(options, "region", "AWS_REGION"),
                profile_name=options.get("profile"),
            )

    def call_api(self, service: str, operation: str, **parameters: Any) -> Any:
        """Call an idempotent operation, retrying with backoff."""
        with _translate_errors(service, operation):
            return getattr(self._get_client(service, self._max_attempts), operation)(**parameters)

    def call_api_once(self, service: str, operation: str, **parameters: Any) -> Any:
        """Call a non-idempotent operation without retries. After `CloudUnavailableError`, read before retrying."""
        with _translate_errors(service, operation):
            return getattr(self._get_client(service, 1), operation)(**parameters)

    def list_items(self, service: str, operation: str, path: str, **parameters: Any) -> list[Any]:
        """Return the matches of the JMESPath expression `path` on all pages."""
        with _translate_errors(service, operation):
            pages = self._get_client(service, self._max_attempts).get_paginator(operation).paginate(**parameters)
            return [item for item in pages.search(path) if item is not None]

    def _get_client(self, service: str, attempts: int) -> Any:
        # Clients are thread-safe, but the session that creates them is not.
        with self._lock:
            if (service, attempts) not in self._clients:
                retries = {"mode": "standard", "total_max_attempts": attempts}
                self._clients[service, attempts] = self._session.client(
                    service,
                    endpoint_url=get_option_or_environment(self._options, "endpoint_url", "AWS_URL"),
                    verify=self._options.get("aws_ca_bundle"),
                    config=Config(connect_timeout=self._timeout, read_timeout=self._timeout, retries=retries),
                )
            return self._clients[service, attempts]


@contextmanager
def _translate_errors(service: str, operation: str) -> Iterator[None]:
    action = f"{_IAM_PREFIXES.get(service, service)}:{operation.title().replace('_', '')}"
    try:
        yield
    except exceptions.ClientError as error:
        raise _build_cloud_error(action, error.response) from None
    except exceptions.NoRegionError:
        raise CloudError("No AWS region is set. Set the option region, or AWS_REGION.") from None
    except (exceptions.NoCredentialsError, exceptions.PartialCredentialsError, exceptions.ProfileNotFound) as error:
        fix = "Set profile, or access_key and secret_key, or run with an instance profile."
        raise CloudAccessDeniedError(f"No usable AWS credentials: {error}. {fix}") from None
    except (exceptions.ConnectionError, exceptions.HTTPClientError) as error:
        raise CloudUnavailableError(f"{action} received no response: {mask_text(str(error))}") from None
    except (exceptions.BotoCoreError, ValueError) as error:
        raise CloudError(f"{action} failed: {mask_text(str(error))}") from None


def _build_cloud_error(action: str, response: Any) -> CloudError:
    code, status = response["Error"].get("Code", ""), response["ResponseMetadata"]["HTTPStatusCode"]
    message = f"{action} failed with {code}: {response['Error'].get('Message', '').rstrip('.')}."
    if code.startswith(_THROTTLING_CODES) or status == 429 or status >= 500:
        return CloudUnavailableError(message, code)
    if code.startswith(_ACCESS_DENIED_CODES) or status in (401, 403):
        return CloudAccessDeniedError(f"{message} Check that the credentials are current and allow {action}.", code)
    if code.startswith("ScalingActivityInProgress"):
        return PoolBusyError(message, code)
    return (CloudNotFoundError if status == 404 or code.endswith("NotFound") else CloudError)(message, code)
