"""The procedure of `emr_configuration`: read the cluster, plan, submit, and poll until each group succeeds or fails."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from ...module_utils._cloud.aws_client import AwsClient
from ...module_utils._cloud.errors import CloudError, CloudUnavailableError
from ...module_utils._common.clock import Clock
from ...module_utils._common.errors import EbbtideError
from ...module_utils._common.problems import Problem, raise_on_errors
from ...module_utils._common.retry import Backoff
from ...module_utils._common.secrets import mask_changed_value
from ...module_utils._engine.client import EngineClient
from .cluster import (
    ConfigurationsByInstanceType,
    EmrCluster,
    InstanceGroup,
    matches_with_redaction,
    modify_configurations,
)
from .options import ReconfigurationOptions
from .planner import REPORTS_DIRECTORY, GroupChange, ReconfigurationPlanner

# If EMR reports no result and the group is not RECONFIGURING for this long, its current content is taken as final.
_INACTIVITY_TIMEOUT_SECONDS = 120.0
_MAX_OUTAGE_SECONDS = 300.0
_BACKOFF = Backoff(initial_delay=1.0, max_delay=15.0)
_NO_COORDINATOR_REASON = "the idle check is not possible without coordinator_url"


class ClusterBusyError(EbbtideError):
    """The change was not submitted, because the cluster is running work or cannot be verified to be idle."""


class ReconfigurationTimeoutError(EbbtideError):
    """The task's `timeout` expired, or the EMR API was unavailable for too long."""


class ReconfigurationFailedError(EbbtideError):
    """A group was rolled back, suspended or terminated after its change was submitted."""


@dataclass(frozen=True)
class _Outcome:
    status: Literal["pending", "applied", "failed"]
    """The `outcome` field of the module's result."""
    failure_reason: str = ""


_PENDING = _Outcome("pending")
_APPLIED = _Outcome("applied")
_ROLLED_BACK = _Outcome("failed", "was rolled back: EMR could not start its services with the new settings")


@dataclass
class _Submission:
    change: GroupChange
    last_activity_at: float
    is_acknowledged: bool = False
    """Whether EMR is known to have received the request."""
    has_started: bool = False
    """Whether the group was observed in the state RECONFIGURING."""
    outcome: _Outcome = _PENDING


class ConfigurationReconciler:
    """Applies `options` to the selected groups. `build_result` also works after `reconcile_groups` has raised."""

    def __init__(
        self,
        aws: AwsClient,
        engine: EngineClient | None,
        options: ReconfigurationOptions,
        *,
        dry_run: bool,
        clock: Clock,
    ) -> None:
        self._aws, self._engine, self._options, self._dry_run, self._clock = aws, engine, options, dry_run, clock
        self._submissions: dict[str, _Submission] = {}
        self._planned_changes: list[GroupChange] = []
        self._planner: ReconfigurationPlanner | None = None
        self._busy_since: float | None = None
        self.problems: list[Problem] = []

    def reconcile_groups(self) -> None:
        start_time = last_response_time = self._clock.monotonic()
        for retry_index in itertools.count():
            try:
                wait_reason = self._reconcile_once()
                last_response_time = self._clock.monotonic()
            except CloudUnavailableError as error:
                wait_reason = str(error).rstrip(".")
            if not wait_reason:
                break
            now = self._clock.monotonic()
            if now - start_time >= self._options.timeout:
                raise self._create_timeout_error(f"timeout={self._options.timeout:g}s", wait_reason)
            if now - last_response_time >= _MAX_OUTAGE_SECONDS:
                raise self._create_timeout_error(f"EMR API unavailable for {_MAX_OUTAGE_SECONDS:g}s", wait_reason)
            self._clock.sleep(_BACKOFF.get_delay(self._clock, retry_index))
        failures = [
            f"{submission.change.group} {submission.outcome.failure_reason}"
            for submission in self._submissions.values()
            if submission.outcome.status == "failed"
        ]
        if failures:
            raise ReconfigurationFailedError(f"{'; '.join(failures)}. See {REPORTS_DIRECTORY} on its nodes.")

    def build_result(self) -> dict[str, Any]:
        """Return the module's result fields."""
        result = {"changed": False, "problems": [problem.to_dict() for problem in self.problems]}
        planner = self._planner
        if planner is None:
            return result
        outcomes: list[tuple[GroupChange, str]] = [
            (submission.change, submission.outcome.status) for submission in self._submissions.values()
        ]
        outcomes += [
            (change, "planned" if change.changed_keys else "unchanged")
            for change in self._planned_changes
            if change.group.id not in self._submissions
        ]
        # Invalid settings get no diff, because the value of a misspelled secret key would not be masked in it.
        is_valid = not any(problem.is_error for problem in self.problems)
        changes = [change for change, _ in outcomes if change.changed_keys and is_valid]
        return result | {
            "changed": bool(changes if self._dry_run else self._submissions),
            "release": planner.cluster.release,
            "engine": planner.cluster.engine,
            "groups": [
                {
                    "id": change.group.id,
                    "role": change.group.role,
                    "changed_keys": change.changed_keys,
                    "outcome": outcome,
                }
                for change, outcome in outcomes
            ],
            "restarts": planner.list_restarted_services(changes),
            "diff": [_build_diff(planner, change) for change in changes],
        }

    def _create_timeout_error(self, limit: str, wait_reason: str) -> ReconfigurationTimeoutError:
        status = "EMR continues; run the task again to get the result." if self._submissions else "Nothing was changed."
        return ReconfigurationTimeoutError(f"Reconfiguration timed out ({limit}): {wait_reason}. {status}")

    def _reconcile_once(self) -> str | None:
        """Run one iteration. Return the reason to keep waiting, or None when there is nothing left to wait for."""
        cluster = EmrCluster.fetch_cluster(self._aws, self._options.cluster_id)
        planner = self._planner = ReconfigurationPlanner(cluster, self._options)
        self._update_submissions(cluster)
        groups = [group for group in cluster.select_groups(self._options.groups) if group.id not in self._submissions]
        self._planned_changes = [planner.plan_group_change(group) for group in groups]
        self._record_problems([*change.problems for change in self._planned_changes])
        required_changes = [change for change in self._planned_changes if change.changed_keys]
        if self._dry_run:
            if required_changes and (busy_reason := self._get_busy_reason(cluster)):
                cause = f"outside check mode the change would not be submitted now, because {busy_reason}"
                self._record_problems([Problem("cluster", None, cause, "", "warning")])
            return None
        if blocked_reason := _get_blocked_reason(cluster, self._planned_changes):
            return blocked_reason
        if required_changes:
            # Each fleet needs its own call. After the first call the coordinator may be restarting, so skip the check.
            if not self._list_pending_groups() and (busy_reason := self._get_busy_reason(cluster)):
                self._check_idle_timeout(busy_reason, planner.list_restarted_services(required_changes))
                return busy_reason
            self._submit_changes(required_changes)
        pending_groups = self._list_pending_groups()
        return f"EMR is still reconfiguring {', '.join(map(str, pending_groups))}" if pending_groups else None

    def _list_pending_groups(self) -> list[InstanceGroup]:
        return [submission.change.group for submission in self._submissions.values() if submission.outcome == _PENDING]

    def _record_problems(self, problems: list[Problem]) -> None:
        self.problems = list(dict.fromkeys([*self.problems, *problems]))
        raise_on_errors(self.problems)

    def _get_busy_reason(self, cluster: EmrCluster) -> str | None:
        if self._options.while_busy:
            return None
        if cluster.state == "RUNNING":
            return "the cluster is running a step (state RUNNING)"
        if not cluster.engine:
            return None
        if self._engine is None:
            return _NO_COORDINATOR_REASON
        try:
            query_count = self._engine.count_unfinished_queries()
        except EbbtideError as error:
            return f"the idle check on the coordinator failed ({str(error).rstrip('.')})"
        return f"the coordinator has unfinished queries ({query_count})" if query_count > 0 else None

    def _check_idle_timeout(self, busy_reason: str, restarted_services: Sequence[str]) -> None:
        """Raise `ClusterBusyError` if `idle_timeout` has expired, or if waiting cannot help."""
        now = self._clock.monotonic()
        if self._busy_since is None:
            self._busy_since = now
        if busy_reason == _NO_COORDINATOR_REASON:
            fix = "Set coordinator_url"
        elif now - self._busy_since >= self._options.idle_timeout:
            fix = f"Increase idle_timeout (now {self._options.idle_timeout:g}s)"
        else:
            return
        raise ClusterBusyError(
            f"Reconfiguration not submitted: {busy_reason}, and EMR would restart {', '.join(restarted_services)}, "
            f"which fails running work. {fix}, or set while_busy to skip the idle check."
        )

    def _submit_changes(self, changes: list[GroupChange]) -> None:
        for batch in [[change] for change in changes] if changes[0].group.is_fleet else [changes]:
            # Record the submissions before the call, because EMR may apply a request whose response is lost.
            submissions = {change.group.id: _Submission(change, self._clock.monotonic()) for change in batch}
            self._submissions |= submissions
            configurations = [(change.group, change.desired_configurations) for change in batch]
            try:
                modify_configurations(self._aws, self._options.cluster_id, configurations)
            except CloudError as error:
                was_rejected = not isinstance(error, CloudUnavailableError) or error.code.startswith("Throttling")
                if was_rejected:
                    for group_id in submissions:
                        del self._submissions[group_id]
                raise
            for submission in submissions.values():
                submission.is_acknowledged = True

    def _update_submissions(self, cluster: EmrCluster) -> None:
        """Update each pending submission from `cluster`. Drop those that EMR never received, so they are retried."""
        groups, now = {group.id: group for group in cluster.groups}, self._clock.monotonic()
        for group_id, submission in list(self._submissions.items()):
            if submission.outcome != _PENDING:
                continue
            group = groups.get(group_id)
            if group is None:
                submission.outcome = _Outcome("failed", "was terminated")
            elif (
                submission.is_acknowledged
                or group.requested_configurations == submission.change.desired_configurations
                or group.requested_version > submission.change.group.requested_version
            ):
                submission.is_acknowledged = True
                if group.state == "RECONFIGURING":
                    submission.has_started, submission.last_activity_at = True, now
                else:
                    is_inactive = now - submission.last_activity_at >= _INACTIVITY_TIMEOUT_SECONDS
                    submission.outcome = _determine_outcome(group, submission, is_inactive)
            else:
                del self._submissions[group_id]


def _get_blocked_reason(cluster: EmrCluster, changes: Sequence[GroupChange]) -> str | None:
    """Return why `changes` cannot be submitted yet.

    A RECONFIGURING group blocks even an empty change, because its final configurations are not yet known.
    """
    for change in changes:
        state = change.group.state
        if state == "RECONFIGURING" or (change.changed_keys and state != "RUNNING" and not change.group.is_suspended):
            return f"{change.group} is {state}"
    if any(change.changed_keys for change in changes) and cluster.state not in ("RUNNING", "WAITING"):
        return f"the cluster is {cluster.state}"
    return None


def _determine_outcome(group: InstanceGroup, submission: _Submission, is_inactive: bool) -> _Outcome:
    """Compare content: a rollback ends with the state RUNNING and a new version, just like a success."""
    original_group, desired = submission.change.group, submission.change.desired_configurations
    original_version = original_group.requested_version
    if group.is_suspended and (submission.has_started or is_inactive or group.state != original_group.state):
        reason = group.state_change_reason.rstrip(".") or "no reason given"
        return _Outcome("failed", f"is {group.state}, and may be only partly configured ({reason})")
    is_still_requested = matches_with_redaction(group.requested_configurations, desired)
    if not group.reports_applied_configurations:
        if submission.has_started or is_inactive:
            return _APPLIED if is_still_requested else _ROLLED_BACK
        return _PENDING
    # The old and new password are masked alike, but a rollback increments the version a second time.
    if group.applied_version == original_version + 1 and matches_with_redaction(group.applied_configurations, desired):
        return _APPLIED
    has_new_applied_version = group.applied_version > original_version
    if has_new_applied_version and group.applied_configurations == desired:
        return _APPLIED
    if group.requested_version > original_version and (has_new_applied_version or not is_still_requested):
        return _ROLLED_BACK
    # The applied version can lag behind the state.
    return _ROLLED_BACK if submission.has_started and is_inactive else _PENDING


def _build_diff(planner: ReconfigurationPlanner, change: GroupChange) -> dict[str, str]:
    applied_configurations = change.group.applied_configurations

    def render_masked_properties(configurations: ConfigurationsByInstanceType) -> str:
        lines = []
        for instance_type, classifications in configurations.items():
            for name in change.changed_keys:
                old_properties = planner.get_effective_properties(applied_configurations[instance_type], name)
                lines.append(f"[{name}] {instance_type}".rstrip())
                for key, value in sorted(planner.get_effective_properties(classifications, name).items()):
                    lines.append(f"{key}={mask_changed_value(key, value, old_properties.get(key))}")
        return "".join(f"{line}\n" for line in lines)

    return {
        "before_header": str(change.group),
        "after_header": str(change.group),
        "before": render_masked_properties(applied_configurations),
        "after": render_masked_properties(change.desired_configurations),
    }
