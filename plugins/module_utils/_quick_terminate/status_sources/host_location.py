"""Finds this host's AWS region or Dataproc cluster in local files, without network access."""

from __future__ import annotations

import json
import re
import socket
from contextlib import suppress
from pathlib import Path

from ..._host.platforms import detect_platform, read_emr_metadata

_CLOUD_INIT_DATA_PATH = "run/cloud-init/instance-data.json"
_AWS_REGION_PATTERN = re.compile(r"[a-z]+(-[a-z]+)+-\d+")
_DATAPROC_MASTER_PATTERN = re.compile(r"(?P<cluster>[a-z][a-z0-9-]*)-m(-\d+)?")


def find_aws_region(root: Path = Path("/")) -> str | None:
    """Return the region that EMR or cloud-init recorded. A systemd service has none in its environment."""
    region = read_emr_metadata(root).get("region")
    with suppress(OSError, ValueError, LookupError, TypeError):
        region = region or json.loads((root / _CLOUD_INIT_DATA_PATH).read_bytes())["v1"]["region"]
    return region if isinstance(region, str) and _AWS_REGION_PATTERN.fullmatch(region) else None


def find_dataproc_cluster(root: Path = Path("/")) -> str | None:
    """Return the cluster name from the master's host name, which is `CLUSTER-m` or `CLUSTER-m-N`."""
    master = _DATAPROC_MASTER_PATTERN.fullmatch(socket.gethostname().partition(".")[0])
    return master["cluster"] if master and detect_platform(root) == "dataproc" else None
