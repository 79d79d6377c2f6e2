"""The typed options of the module `emr_configuration`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class ReconfigurationOptions:
    """The module's options, except those for the AWS and coordinator connections. Timeouts are in seconds."""

    cluster_id: str
    timeout: float
    idle_timeout: float = 0.0
    while_busy: bool = False
    groups: Sequence[str] = ()
    """Ids, names or roles. An empty sequence selects every group."""
    emrfs_site: Mapping[str, object] = field(default_factory=dict)
    trino_properties: Mapping[str, object] = field(default_factory=dict)
    install_dir: str | None = None
    assume_supported: Sequence[str] = ()
    overrule: Sequence[str] = ()
