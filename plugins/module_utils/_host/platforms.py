"""Detect the host's cloud platform from local files, without network access."""

from __future__ import annotations

import json
from pathlib import Path

PLATFORMS = ("emr", "dataproc", "ec2", "gce", "none")

_EMR_INFO_DIRECTORIES = ("mnt/var/lib/info", "mnt/var/lib/instance-controller", "emr/instance-controller/lib/info")
_EMR_FIELDS = {"release": "releaseLabel", "cluster_id": "jobFlowId", "region": "region"}


def detect_platform(root: Path = Path("/")) -> str:
    if any((root / directory).is_dir() for directory in _EMR_INFO_DIRECTORIES):
        return "emr"
    if (root / "etc/google-dataproc").is_dir():
        return "dataproc"
    firmware = " ".join(
        _read_text_or_empty(root / "sys/class/dmi/id" / name) for name in ("sys_vendor", "product_name")
    )
    # Instance types that run on Xen identify EC2 only in the hypervisor's UUID.
    if "Amazon EC2" in firmware or _read_text_or_empty(root / "sys/hypervisor/uuid").startswith("ec2"):
        return "ec2"
    return "gce" if "Google Compute Engine" in firmware else "none"


def read_emr_metadata(root: Path = Path("/")) -> dict[str, str]:
    """Return those of `release`, `cluster_id` and `region` that EMR recorded on this host."""
    for directory in _EMR_INFO_DIRECTORIES:
        try:
            data = json.loads(_read_text_or_empty(root / directory / "extraInstanceData.json"))
        except ValueError:
            continue
        if isinstance(data, dict):
            return {name: str(data[field]) for name, field in _EMR_FIELDS.items() if field in data}
    return {}


def _read_text_or_empty(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""
