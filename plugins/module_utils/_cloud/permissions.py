"""Checks whether the credentials may modify a pool, without modifying it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from urllib.parse import quote

from .options import CloudOptions
from .pool import Pool, PoolState

_READ_PERMISSION_PATTERN = re.compile(r":(Describe|Get|List)|\.(get|list)$")
_ASSUMED_ROLE_PATTERN = re.compile(r"arn:([\w-]+):sts::(\d+):assumed-role/([^/]+)/.*")


def find_missing_write_permissions(options: CloudOptions, pool: Pool, state: PoolState) -> list[str]:
    """Return the write permissions of `pool` that the credentials lack.

    Read permissions are not checked, because `state` was read with the same credentials.
    """
    permissions = [
        permission for permission in pool.required_permissions if not _READ_PERMISSION_PATTERN.search(permission)
    ]
    if options["provider"] == "dataproc":
        return _find_missing_google_permissions(options, permissions)
    if options["provider"] == "emr":
        permissions = [permission for permission in permissions if permission.endswith("Fleet") == state.all_or_nothing]
    return _find_missing_aws_permissions(options, state, permissions)


def _find_missing_google_permissions(options: CloudOptions, permissions: Sequence[str]) -> list[str]:
    from .google_client import GoogleClient

    google = GoogleClient(options)
    project, region, cluster = (
        quote(part, safe=":") for part in (google.project, options["region"] or "", options["cluster"] or "")
    )
    path = f"v1/projects/{project}/regions/{region}/clusters/{cluster}:testIamPermissions"
    granted_permissions = google.call_api("POST", "dataproc", path, body={"permissions": permissions}).get(
        "permissions", []
    )
    return [permission for permission in permissions if permission not in granted_permissions]


def _find_missing_aws_permissions(options: CloudOptions, state: PoolState, permissions: Sequence[str]) -> list[str]:
    from .aws_client import AwsClient

    aws = AwsClient(options)
    if options["provider"] == "emr":
        resource_arn = aws.call_api("emr", "describe_cluster", ClusterId=options["cluster"])["Cluster"].get(
            "ClusterArn"
        )
    else:
        resource_arn = state.provider_details.get("AutoScalingGroupARN")
    caller_arn = _ASSUMED_ROLE_PATTERN.sub(r"arn:\1:iam::\2:role/\3", aws.call_api("sts", "get_caller_identity")["Arn"])
    parameters = {"PolicySourceArn": caller_arn, "ActionNames": permissions, "ResourceArns": [resource_arn or "*"]}
    results = aws.list_items("iam", "simulate_principal_policy", "EvaluationResults", **parameters)
    # The IAM policy simulator has no tags or other context, so a denial that depends on them is inconclusive.
    return [
        result["EvalActionName"]
        for result in results
        if result["EvalDecision"] != "allowed" and not result.get("MissingContextValues")
    ]
