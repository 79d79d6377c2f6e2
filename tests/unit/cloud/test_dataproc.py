import pytest

from ansible_collections.ebbtide.trino.plugins.module_utils._cloud.errors import (
    CloudNotFoundError,
    InstanceRecreatedError,
    PoolBusyError,
    PoolChangeRefusedError,
)
from ansible_collections.ebbtide.trino.plugins.module_utils._cloud.factory import open_pool
from tests.fakes.google import PATCH


def remove_one_instance(dataproc, clock, repair):
    dataproc.cloud.repair = repair
    removed = dataproc.pool.delete_instances([dataproc.pool.get_state().instances[1].id])
    clock.sleep(60)
    return removed


def test_multi_zone_cluster_lists_instances_without_zone(dataproc):
    single_zone_instances = dataproc.pool.get_state().instances
    dataproc.cloud.multi_zone, dataproc.cloud.page_size = True, 2
    assert dataproc.pool.get_state().instances == single_zone_instances
    assert all(instance.addresses for instance in single_zone_instances)


def test_target_size_is_decreased_if_repair_keeps_it(dataproc, clock):
    removed = remove_one_instance(dataproc, clock, "keeps")
    assert not dataproc.pool.confirm_removal(removed, 2)
    assert dataproc.pool.confirm_removal(removed, 2)
    assert (
        len(dataproc.cloud.get_calls(PATCH)),
        len(dataproc.group.existing_instances),
        dataproc.group.cloud_selected_instances,
    ) == (1, 2, [])


@pytest.mark.parametrize(
    ("repair", "message"), [("recreates", "recreated trino-sw-"), ("replaces", "3 instances.*expected 2")]
)
def test_recreated_instance_stops_removal(dataproc, clock, repair, message):
    removed = remove_one_instance(dataproc, clock, repair)
    with pytest.raises(InstanceRecreatedError, match=message):
        dataproc.pool.confirm_removal(removed, 2)
    assert dataproc.cloud.get_calls(PATCH) == []


def test_new_instance_with_reused_name_is_not_deleted(dataproc, clock):
    (removed,) = remove_one_instance(dataproc, clock, "recreates")
    assert dataproc.pool.get_state().find_instance(removed.name).id != removed.id
    assert dataproc.pool.delete_instances([removed.id]) == []


def test_running_operation_raises_busy_error_for_other_clients(dataproc):
    dataproc.pool.increase_size(4)
    with pytest.raises(PoolBusyError, match="UPDATING"):
        open_pool(dataproc.cloud.pool_options).increase_size(5)


def test_concurrent_operation_raises_busy_error(dataproc):
    dataproc.cloud.before_call_hooks[PATCH] = lambda _: setattr(dataproc.cloud, "state", "REPAIRING")
    with pytest.raises(PoolBusyError, match="REPAIRING"):
        dataproc.pool.increase_size(4)


def test_failed_operation_is_reported_on_completion(dataproc, clock):
    dataproc.cloud.next_error = "Quota CPUS exceeded."
    dataproc.pool.increase_size(4)
    assert dataproc.pool.get_state().failure is None
    clock.sleep(30)
    assert dataproc.pool.get_state().failure == "Quota CPUS exceeded"


def test_cluster_in_error_state_fails_removal_check(dataproc):
    dataproc.cloud.state = "ERROR_DUE_TO_UPDATE"
    state = dataproc.pool.get_state()
    with pytest.raises(PoolChangeRefusedError, match="ERROR_DUE_TO_UPDATE"):
        dataproc.pool.check_removal(state, state.instances[:1])


def test_autoscaling_policy_is_reported_as_conflicting(dataproc):
    dataproc.cloud.autoscaling_policy = "projects/p/locations/r/autoscalingPolicies/yarn"
    assert dataproc.pool.get_state().rival == "the Dataproc autoscaling policy yarn"


def test_unknown_cluster_raises_not_found_error(google):
    with pytest.raises(CloudNotFoundError, match="clusters/typo"):
        open_pool(google.pool_options | {"cluster": "typo"}).get_state()


def test_stale_instance_names_hide_neither_removal_nor_new_instance(dataproc, clock):
    dataproc.cloud.stale_names = [instance.name for instance in dataproc.group.instances]
    assert dataproc.pool.confirm_removal(remove_one_instance(dataproc, clock, "lowers"), 2)
    dataproc.pool.increase_size(4)
    assert [instance.name for instance in dataproc.pool.get_state().instances] == [
        instance.name for instance in dataproc.group.existing_instances
    ]


def test_preempted_instance_counts_while_being_recreated(dataproc):
    dataproc.cloud.stale_names = [instance.name for instance in dataproc.group.instances]
    dataproc.group.available_capacity = 0
    dataproc.group.terminate_instance(dataproc.group.instances[0], 0)
    assert len(dataproc.pool.get_state().remaining_instances) == 3
    assert not dataproc.pool.decrease_target_size()
