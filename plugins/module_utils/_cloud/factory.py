"""Creates the pool for a provider. Only that provider's SDK is imported."""

from __future__ import annotations

from .._common.errors import EbbtideError
from .options import CLOUD_PROVIDERS, CloudOptions
from .pool import Pool


def open_pool(options: CloudOptions, timeout: float = 20, attempts: int = 5) -> Pool:
    """Return the pool that `options` identify. `timeout` (seconds) and `attempts` apply to each cloud request."""
    provider = options.get("provider")
    if provider == "emr":
        from .aws_client import AwsClient
        from .emr import EmrPool

        cluster = _get_required_option(options, "cluster", "the cluster id, such as j-2AXXXXXXGAPLF")
        return EmrPool(AwsClient(options, timeout, attempts), cluster, options.get("group"))
    if provider == "auto_scaling_group":
        from .auto_scaling import AutoScalingPool
        from .aws_client import AwsClient

        return AutoScalingPool(
            AwsClient(options, timeout, attempts), _get_required_option(options, "group", "the Auto Scaling group name")
        )
    if provider == "dataproc":
        from .dataproc import DataprocPool
        from .google_client import GoogleClient

        cluster = _get_required_option(options, "cluster", "the cluster name")
        region = _get_required_option(options, "region", "the cluster's region, such as us-central1")
        return DataprocPool(GoogleClient(options, timeout, attempts), region, cluster)
    raise EbbtideError(f"provider must be one of {', '.join(CLOUD_PROVIDERS)}, not {provider}.")


def _get_required_option(options: CloudOptions, name: str, description: str) -> str:
    if not (value := options.get(name)):
        raise EbbtideError(f"provider {options['provider']} requires the option {name}: {description}.")
    return str(value)
