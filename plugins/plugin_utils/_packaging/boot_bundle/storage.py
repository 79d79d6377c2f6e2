"""Upload a bundle to object storage, and format the cloud CLI flags that refer to it."""

import base64
import hashlib
import re
import shlex
from typing import NamedTuple
from urllib.parse import quote

from ....module_utils._cloud.errors import CloudAccessDeniedError, CloudNotFoundError
from ....module_utils._cloud.options import CloudOptions
from ....module_utils._common.errors import EbbtideError

_SCHEMES_BY_KIND = {"emr": ("s3",), "dataproc": ("gs",), "cloud_init": ("s3", "gs")}
_UPLOAD_TIMEOUT_SECONDS = 300


class ObjectLocation(NamedTuple):
    scheme: str
    bucket: str
    key: str

    @classmethod
    def parse_url(cls, url: str, kind: str, file_name: str) -> ObjectLocation:
        """Parse `url`. If it names only a bucket or ends in a slash, append `file_name`."""
        match = re.fullmatch(r"(\w+)://([a-z0-9._-]+)(?:/([^\s,]*))?", url.strip())
        if not match or match[1] not in _SCHEMES_BY_KIND[kind]:
            forms = " or ".join(f"{scheme}://bucket/prefix/" for scheme in _SCHEMES_BY_KIND[kind])
            raise EbbtideError(f"upload is {url[:200]!r}. For {kind}, write it as {forms}, with no space or comma.")
        key = match[3] or ""
        return cls(match[1], match[2], key + file_name if key == "" or key.endswith("/") else key)

    def __str__(self) -> str:
        return f"{self.scheme}://{self.bucket}/{self.key}"


def upload_bundle(location: ObjectLocation, content: bytes, credentials: CloudOptions, dry_run: bool) -> bool:
    """Upload `content`. Return False if the object already has that content."""
    return (_upload_to_s3 if location.scheme == "s3" else _upload_to_cloud_storage)(
        location, content, credentials, dry_run
    )


def _upload_to_s3(location: ObjectLocation, content: bytes, credentials: CloudOptions, dry_run: bool) -> bool:
    from ....module_utils._cloud.aws_client import AwsClient

    aws, object_parameters = (
        AwsClient(credentials, _UPLOAD_TIMEOUT_SECONDS),
        {"Bucket": location.bucket, "Key": location.key},
    )
    # The ETag is unusable: with KMS encryption it is not a digest of the content.
    metadata = {"sha256": hashlib.sha256(content).hexdigest()}
    try:
        if aws.call_api("s3", "head_object", **object_parameters)["Metadata"] == metadata:
            return False
    except CloudNotFoundError, CloudAccessDeniedError:
        pass  # Without permission to list the bucket, a missing object returns 403.
    if not dry_run:
        aws.call_api("s3", "put_object", Body=content, Metadata=metadata, **object_parameters)
    return True


def _upload_to_cloud_storage(
    location: ObjectLocation, content: bytes, credentials: CloudOptions, dry_run: bool
) -> bool:
    from ....module_utils._cloud.google_client import GoogleClient

    google, objects = GoogleClient(credentials, _UPLOAD_TIMEOUT_SECONDS), f"storage/v1/b/{location.bucket}/o"
    digest = base64.b64encode(hashlib.md5(content, usedforsecurity=False).digest()).decode()
    try:
        if google.call_api("GET", "storage", f"{objects}/{quote(location.key, safe='')}").get("md5Hash") == digest:
            return False
    except CloudNotFoundError, CloudAccessDeniedError:
        pass
    if not dry_run:
        google.call_api("POST", "storage", f"upload/{objects}", {"uploadType": "media", "name": location.key}, content)
    return True


def format_launch_flags(kind: str, location: ObjectLocation | None, file_name: str) -> str:
    """Return the flags for `aws emr create-cluster`, `gcloud dataproc clusters create` or an instance launch."""
    location = location or ObjectLocation(_SCHEMES_BY_KIND[kind][0], "BUCKET", file_name)
    if kind == "emr":
        return shlex.join(["--bootstrap-actions", f"Name=ebbtide,Path={location}"])
    if kind == "dataproc":
        return shlex.quote(f"--initialization-actions={location}")
    if location.scheme == "gs":
        return shlex.quote(f"--metadata=startup-script-url={location}")
    # EC2 limits user data to 16 kB, so the user data only downloads the bundle.
    return shlex.join(["--user-data", f"#!/bin/sh\naws s3 cp {shlex.quote(str(location))} - | sh"])
