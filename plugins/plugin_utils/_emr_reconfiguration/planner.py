"""Computes and validates each group's desired configurations from a cluster snapshot. Makes no AWS calls."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from ...module_utils._common import properties_file
from ...module_utils._common.errors import EbbtideError
from ...module_utils._common.problems import Problem
from ...module_utils._common.secrets import contains_secret
from ...module_utils._config.emrfs import emrfs_planner
from ...module_utils._config.emrfs.key_catalog import EmrfsKeyCatalog
from ...module_utils._config.emrfs.validation import find_required_release, parse_emr_release
from ...module_utils._config.emrfs.xml_editor import EMPTY_CONFIGURATION_XML, apply_changes
from ...module_utils._config.emrfs.xml_reader import HadoopXmlDocument
from ...module_utils._config.trino import properties_planner
from ...module_utils._config.trino.request import PropertiesFacts, PropertiesRequest
from .._formats.conversions import (
    EMRFS_CLASSIFICATION,
    build_emrfs_request,
    build_exchange_manager_siblings,
    build_properties_request,
)
from .._formats.emr_json import Classifications
from .cluster import ConfigurationsByInstanceType, EmrCluster, InstanceGroup, find_redacted_keys
from .options import ReconfigurationOptions

type PropertyChanges = dict[str, str | None]

REPORTS_DIRECTORY = "/mnt/var/log/provision-node/reports/"

_MIN_EMR_RELEASE = (5, 21, 0)
# The only EMR-specific key for which AWS documents the engine and the first release.
_GRACEFUL_SHUTDOWN_KEY, _GRACEFUL_SHUTDOWN_SINCE = "graceful-shutdown-timeout", (5, 30, 0)
_SERVICES_RESTARTED_FOR_EMRFS = {
    "hadoop": ("HDFS", "HttpFS", "YARN", "MapReduce history server"),
    "hbase": ("HBase",),
    "hive": ("Hive metastore", "HiveServer2"),
}


@dataclass
class GroupChange:
    group: InstanceGroup
    desired_configurations: ConfigurationsByInstanceType = field(default_factory=dict)
    changed_keys: dict[str, list[str]] = field(default_factory=dict)
    """The keys that change, by classification."""
    problems: list[Problem] = field(default_factory=list)


class ReconfigurationPlanner:
    def __init__(self, cluster: EmrCluster, options: ReconfigurationOptions) -> None:
        self.cluster, self._options, self._cluster_configurations = cluster, options, cluster.cluster_configurations
        if parse_emr_release(cluster.release) < _MIN_EMR_RELEASE:
            raise EbbtideError(
                f"EMR cannot reconfigure {cluster.release or 'this release'}; that requires emr-5.21.0 or later. "
                "Create a cluster with the output of the filter to_emr_configurations."
            )
        if options.trino_properties and not cluster.engine:
            raise EbbtideError(
                "trino_properties is set, but the cluster runs neither Trino nor Presto. Check the cluster option."
            )

    def plan_group_change(self, group: InstanceGroup) -> GroupChange:
        change = GroupChange(group)
        for instance_type, group_classifications in group.applied_configurations.items():
            desired = change.desired_configurations[instance_type] = dict(group_classifications)
            for name, changes in self._plan_classification_changes(group_classifications, group, change.problems):
                change.problems += self._check_cluster_level_removals(name, changes)
                change.changed_keys[name] = list(dict.fromkeys([*change.changed_keys.get(name, ()), *changes]))
                merged = {
                    key: value
                    for key, value in {**group_classifications.get(name, {}), **changes}.items()
                    if value is not None
                }
                if merged:
                    desired[name] = merged
                else:
                    desired.pop(name, None)
        change.problems += [*_check_previous_failure(change), *_check_redacted_values(change)]
        if self.cluster.engine and list(change.changed_keys) == [EMRFS_CLASSIFICATION]:
            cause = "AWS does not list the engine among the services that EMR restarts for this classification"
            fix = "Restart the engine afterwards, so that it reads the new settings."
            change.problems.append(Problem(EMRFS_CLASSIFICATION, None, cause, fix, "warning"))
        return change

    def get_effective_properties(self, group_classifications: Classifications, name: str) -> dict[str, str]:
        """Return the properties of classification `name`: the cluster's, overridden by the group's."""
        merged = {**self._cluster_configurations.get(name, {}), **group_classifications.get(name, {})}
        return {key: value for key, value in merged.items() if isinstance(value, str)}

    def list_restarted_services(self, changes: Iterable[GroupChange]) -> list[str]:
        classifications = {name for change in changes for name in change.changed_keys}
        services = []
        if classifications - {EMRFS_CLASSIFICATION}:
            services.append("trino-server" if self.cluster.engine == "trino" else "presto-server")
        if EMRFS_CLASSIFICATION in classifications:
            # EMR installs Hadoop with Trino and Presto, even if the cluster does not list it.
            applications = {"hadoop", *self.cluster.applications}
            services += [
                name
                for application, names in _SERVICES_RESTARTED_FOR_EMRFS.items()
                if application in applications
                for name in names
            ]
        return services

    def _plan_classification_changes(
        self, group_classifications: Classifications, group: InstanceGroup, problems: list[Problem]
    ) -> Iterator[tuple[str, PropertyChanges]]:
        """Yield each classification that changes, with its changes, and append validation results to `problems`."""
        changes_by_classification = {}
        if self._options.emrfs_site:
            current_properties = self.get_effective_properties(group_classifications, EMRFS_CLASSIFICATION)
            changes_by_classification[EMRFS_CLASSIFICATION] = self._plan_emrfs_changes(current_properties, problems)
        if self._options.trino_properties:
            changes_by_classification[f"{self.cluster.engine}-config"] = self._plan_engine_changes(
                group_classifications, group, problems
            )
        for name, changes in changes_by_classification.items():
            problems += (self._describe_secret(key) for key, value in changes.items() if contains_secret(key, value))
            if changes:
                yield name, changes

    def _describe_secret(self, key: str) -> Problem:
        # EMR masks passwords, and a Secrets Manager reference does not contain the secret.
        is_redacted = key.lower().endswith("password") or key.startswith("EMR.secret@")
        is_allowed = is_redacted or key in self._options.overrule
        cause = "the value is a secret, and the EMR API returns most configurations in plain text"
        fix = "Set it on the nodes with ebbtide.trino.configure, or list the key in overrule."
        return Problem(key, None, cause, fix, "warning" if is_allowed else "error")

    def _plan_emrfs_changes(self, current_properties: Mapping[str, str], problems: list[Problem]) -> PropertyChanges:
        options = {"release": self.cluster.release, "overrule": list(self._options.overrule)}
        request = build_emrfs_request(self._options.emrfs_site, options)
        current_xml = apply_changes(HadoopXmlDocument(EMPTY_CONFIGURATION_XML), current_properties)
        edit = emrfs_planner.plan_emrfs_edit(current_xml, None, request)
        problems += edit.problems
        changes = {key: request["properties"][key] for key in edit.facts["changed_keys"]}
        rejected_keys = {problem.key for problem in edit.errors}
        key_catalog, release = EmrfsKeyCatalog(request["rules"]), parse_emr_release(self.cluster.release)
        for key in (key for key, value in changes.items() if value is not None and key not in current_properties):
            rule = key_catalog.get_rule(key)
            # An unknown key that already has an error needs no second one.
            is_unverified = (
                key not in rejected_keys if rule is None else find_required_release(rule, release) is not None
            )
            if is_unverified and key not in self._options.assume_supported:
                problems.append(self._describe_unverified_key(key, "Remove the key"))
        return changes

    def _plan_engine_changes(
        self, group_classifications: Classifications, group: InstanceGroup, problems: list[Problem]
    ) -> PropertyChanges:
        engine = self.cluster.engine or ""
        current_properties = self.get_effective_properties(group_classifications, f"{engine}-config")
        options = {
            "engine": engine,
            "version": self.cluster.applications[engine],
            "distribution": "emr",
            "coordinator": group.role == "primary",
            "install_dir": self._options.install_dir,
            "overrule": list(self._options.overrule),
            "siblings": build_exchange_manager_siblings(self._cluster_configurations, group_classifications),
        }
        request = build_properties_request(self._options.trino_properties, options)
        edit = properties_planner.plan_properties_edit(
            properties_file.PropertiesDocument(b"").apply_changes(current_properties), None, request
        )
        new_properties = properties_file.PropertiesDocument(edit.content).values
        changes: PropertyChanges = {key: new_properties.get(key) for key in edit.facts["changed_keys"]}
        unverified_keys = [
            key
            for key, value in changes.items()
            if value is not None
            and key not in current_properties
            and not self._is_key_supported(key, request, edit.facts)
        ]
        for key in unverified_keys:
            problem = self._describe_unverified_key(key, "Set install_dir to a copy of the cluster's engine")
            if key not in request["properties"]:
                # The key comes from node_failure, which also sets the equivalent upstream keys.
                problem = replace(problem, cause=f"omitted, because {problem.cause}", severity="warning")
                del changes[key]
            problems.append(problem)
        for problem in edit.problems:
            if problem.key == "version":
                fix = "Set install_dir to a copy of the engine version that the cluster runs."
                problems.append(replace(problem, fix=fix, severity="error"))
            elif problem.is_error or problem.key not in (*unverified_keys, "install_dir"):
                problems.append(problem)
        problems += [Problem("node_failure", None, note, "", "warning") for note in edit.facts["notes"]]
        return changes

    def _is_key_supported(self, key: str, request: PropertiesRequest, facts: PropertiesFacts) -> bool:
        """Return whether the engine is known to support `key`. An unknown key prevents it from starting."""
        if key in self._options.assume_supported or (facts["install_dir"] and key not in facts["unchecked"]):
            return True
        if key == _GRACEFUL_SHUTDOWN_KEY:
            return (
                self.cluster.engine == "presto" and parse_emr_release(self.cluster.release) >= _GRACEFUL_SHUTDOWN_SINCE
            )
        entry = request["rules"]["properties"].get(key)
        if entry is None or entry["distribution"]:
            return False
        return bool(facts["version"]) or not entry["engines"].get(self.cluster.engine or "")

    def _describe_unverified_key(self, key: str, fix: str) -> Problem:
        cause = f"support on {self.cluster.release} cannot be verified"
        return Problem(key, None, cause, f"{fix}, or list it in assume_supported.")

    def _check_cluster_level_removals(self, name: str, changes: PropertyChanges) -> Iterator[Problem]:
        for key, value in changes.items():
            if value is None and key in self._cluster_configurations.get(name, {}):
                cause = "a key that was set at cluster creation can be overridden but not removed"
                yield Problem(key, None, cause, "Set it to its default value instead.")


def _check_redacted_values(change: GroupChange) -> Iterator[Problem]:
    if not change.changed_keys:
        return
    redacted_keys = [
        *find_redacted_keys(group_classifications) for group_classifications in change.desired_configurations.values()
    ]
    for name, key in dict.fromkeys(redacted_keys):
        cause = (
            f"EMR redacts this secret in {name} of {change.group}, "
            "so resubmitting the group's configurations would corrupt it"
        )
        fix = "Exclude the group, or submit its original list yourself with the output of to_emr_configurations added."
        yield Problem(key, None, cause, fix)


def _check_previous_failure(change: GroupChange) -> Iterator[Problem]:
    group = change.group
    if (
        not group.reports_applied_configurations
        or group.requested_version <= group.applied_version
        or group.state == "RECONFIGURING"
    ):
        return
    if change.changed_keys:
        cause = "EMR did not apply the group's previous reconfiguration, and this one replaces it"
        yield Problem(str(group), None, cause, "Check that its settings are not needed.", "warning")
    else:
        cause = (
            f"the group is {group.state} and its last reconfiguration was not applied, so the settings may be inactive"
        )
        fix = f"See {REPORTS_DIRECTORY} on its nodes, and submit corrected settings."
        yield Problem(str(group), None, cause, fix, "error" if group.is_suspended else "warning")
