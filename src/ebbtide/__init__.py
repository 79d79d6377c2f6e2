"""Validate, render and parse Trino, Presto and EMRFS settings without Ansible."""

# The imports are lazy, so that subcommands that do not use the library start without loading it.
lazy from ansible_collections.ebbtide.trino.plugins.module_utils._common.errors import EbbtideError
lazy from ansible_collections.ebbtide.trino.plugins.module_utils._common.problems import InvalidSettings, Problem
lazy from ansible_collections.ebbtide.trino.plugins.plugin_utils._formats.conversions import (
    SettingsWarning,
    from_dataproc_properties,
    from_emr_configurations,
    from_emrfs_args,
    from_emrfs_site,
    from_trino_properties,
    to_dataproc_properties,
    to_emr_configurations,
    to_emrfs_args,
    to_emrfs_site,
    to_trino_properties,
)
lazy from ebbtide._files import (
    Report,
    check_file,
    edit_emrfs_site,
    edit_trino_properties,
    validate_emrfs_site,
    validate_trino_properties,
)

__all__ = [
    "EbbtideError",
    "InvalidSettings",
    "Problem",
    "Report",
    "SettingsWarning",
    "check_file",
    "edit_emrfs_site",
    "edit_trino_properties",
    "from_dataproc_properties",
    "from_emr_configurations",
    "from_emrfs_args",
    "from_emrfs_site",
    "from_trino_properties",
    "to_dataproc_properties",
    "to_emr_configurations",
    "to_emrfs_args",
    "to_emrfs_site",
    "to_trino_properties",
    "validate_emrfs_site",
    "validate_trino_properties",
]
