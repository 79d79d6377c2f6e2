"""The definition of every pool and cloud option. Names follow amazon.aws and google.cloud.

The argument specs, the documentation fragments and schemas/pool.json are derived from these tables.
"""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from typing import Any, NamedTuple, TypedDict

from .errors import CloudAccessDeniedError

CLOUD_PROVIDERS = ("emr", "dataproc", "auto_scaling_group")
POOL_IDENTITY_OPTIONS = ("provider", "cluster", "group", "region", "project")
"""The options that identify a pool. They contain no credentials."""


class CloudOptions(TypedDict, total=False):
    """Option values. Ansible passes None for an unset option, and the agents omit its key."""

    provider: str | None
    cluster: str | None
    group: str | None
    region: str | None
    profile: str | None
    access_key: str | None
    secret_key: str | None
    session_token: str | None
    endpoint_url: str | None
    aws_ca_bundle: str | None
    project: str | None
    auth_kind: str | None
    service_account_file: str | None
    service_account_contents: str | Mapping[str, str] | None
    service_account_email: str | None
    access_token: str | None


class OptionDefinition(NamedTuple):
    description: str
    details: str = ""
    """An additional paragraph in Ansible markup, for the module documentation only."""
    type: str = "str"
    aliases: tuple[str, ...] = ()
    choices: tuple[str, ...] = ()
    secret: bool = False
    pattern: str = ""
    """A regular expression that the value must match in an agent's settings."""

    def build_ansible_keywords(self) -> dict[str, Any]:
        """Return the keywords that an argument spec and its documentation must agree on."""
        keywords = {"type": self.type, "aliases": list(self.aliases), "choices": list(self.choices)}
        return {name: value for name, value in keywords.items() if value}


PROVIDER_DEFINITION = OptionDefinition("The pool type.", choices=CLOUD_PROVIDERS)

POOL_DEFINITIONS = {
    "cluster": OptionDefinition("The EMR cluster id, such as j-2AXXXXXXGAPLF, or the Dataproc cluster name."),
    "group": OptionDefinition(
        "The Auto Scaling group name, or the id or name of an EMR task instance group or fleet.",
        "On EMR it is required only if the cluster has several.",
    ),
}

AWS_DEFINITIONS = {
    "region": OptionDefinition(
        "The AWS or Dataproc region.",
        "On AWS the default is E(AWS_REGION), E(AWS_DEFAULT_REGION) or the profile's region.",
        aliases=("aws_region",),
    ),
    "profile": OptionDefinition("A named AWS profile.", "The default is E(AWS_PROFILE).", aliases=("aws_profile",)),
    "access_key": OptionDefinition(
        "An AWS access key id.",
        "The default is boto3's credential chain, which includes E(AWS_ACCESS_KEY_ID), as set by AWX's AWS "
        "credential, and the instance profile.",
        aliases=("aws_access_key_id", "aws_access_key"),
    ),
    "secret_key": OptionDefinition(
        "The AWS secret access key.", aliases=("aws_secret_access_key", "aws_secret_key"), secret=True
    ),
    "session_token": OptionDefinition(
        "The session token of temporary AWS credentials.", aliases=("aws_session_token",), secret=True
    ),
    "endpoint_url": OptionDefinition(
        "A URL that overrides the AWS endpoints.",
        "The default is E(AWS_URL) or E(AWS_ENDPOINT_URL).",
        aliases=("aws_endpoint_url",),
        pattern="^https?://",
    ),
    "aws_ca_bundle": OptionDefinition(
        "A file of CA certificates for AWS requests.", "The default is E(AWS_CA_BUNDLE).", type="path"
    ),
}

GOOGLE_DEFINITIONS = {
    "project": OptionDefinition(
        "The Google Cloud project.", "The default is E(GCP_PROJECT), or the project of the credentials."
    ),
    "auth_kind": OptionDefinition(
        "The type of Google credentials.",
        "The default is E(GCP_AUTH_KIND), then the type that the other options imply, then V(application).",
        choices=("application", "machineaccount", "serviceaccount", "accesstoken"),
    ),
    "service_account_file": OptionDefinition(
        "The path of a Google service account key.",
        "The default is E(GCP_SERVICE_ACCOUNT_FILE), as set by AWX's Google Compute Engine credential.",
        type="path",
    ),
    "service_account_contents": OptionDefinition(
        "A Google service account key, as JSON text.",
        "A mapping is also accepted. The default is E(GCP_SERVICE_ACCOUNT_CONTENTS).",
        type="raw",
        secret=True,
    ),
    "service_account_email": OptionDefinition(
        "The instance's service account to use when auth_kind is machineaccount.",
        "The default is E(GCP_SERVICE_ACCOUNT_EMAIL).",
    ),
    "access_token": OptionDefinition(
        "A Google OAuth 2 access token.", "The default is E(GCP_ACCESS_TOKEN).", secret=True
    ),
}


def _build_argument_spec(definitions: Mapping[str, OptionDefinition]) -> dict[str, dict[str, Any]]:
    return {name: {**option.build_ansible_keywords(), "no_log": option.secret} for name, option in definitions.items()}


AWS_OPTIONS = _build_argument_spec(AWS_DEFINITIONS)
GOOGLE_OPTIONS = _build_argument_spec(GOOGLE_DEFINITIONS)
POOL_OPTIONS = {
    # Only modules support a static pool, because only a playbook can stop its hosts.
    **_build_argument_spec({"provider": PROVIDER_DEFINITION._replace(choices=(*CLOUD_PROVIDERS, "static"))}),
    **_build_argument_spec(POOL_DEFINITIONS),
    **AWS_OPTIONS,
    **GOOGLE_OPTIONS,
}


def get_option_or_environment(options: Mapping[str, object], name: str, *variables: str) -> Any:
    """Return the option `name`, or else the first non-empty environment variable of `variables`, or else None."""
    return options.get(name) or next(filter(None, map(os.environ.get, variables)), None)


def normalize_credential(name: str, value: object) -> str | None:
    """Return `value` without surrounding whitespace, as left by YAML's `|` or a file, or None if it is blank.

    An HTTP client would quote an invalid header value in its error, so this rejects one and reports only `name`.
    """
    text = "" if value is None else str(value).strip()
    if not re.fullmatch("[!-~]*", text):
        raise CloudAccessDeniedError(
            f"{name} holds a line break, a space or a non-ASCII character. Set it to the unmodified credential."
        )
    return text or None
