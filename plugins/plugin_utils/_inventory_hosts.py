"""Lists a cluster's hosts from its coordinator, its cloud or both, without contacting any worker."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from ..module_utils._cloud.pool import Instance, InstancePhase, InstanceRole, PoolState
from ..module_utils._common.http import HttpError, parse_host_and_port
from ..module_utils._engine.api import AccessDeniedError
from ..module_utils._engine.client import EngineClient
from ..module_utils._engine.nodes import ClusterMember
from ..module_utils._scale_down.instance_mapping import InstanceMapper

COORDINATOR_GROUP = "trino_coordinator"
WORKERS_GROUP = "trino_workers"
REMOVABLE_GROUP = "trino_removable"
SPOT_GROUP = "trino_spot"


class InventoryHost(NamedTuple):
    name: str
    groups: list[str]
    variables: dict[str, Any]


class _ClusterNode(NamedTuple):
    member: ClusterMember
    state: str
    address: str
    """The announced address. For the coordinator it may differ from the host of `coordinator_url`."""


def list_cluster_hosts(
    engine: EngineClient | None, roles_by_instance: Mapping[Instance, InstanceRole]
) -> Iterator[InventoryHost]:
    """Yield the nodes that the coordinator lists, then the running instances that match none of them."""
    cloud_state = PoolState("the cluster", len(roles_by_instance), tuple(roles_by_instance))
    host_names: set[str] = set()
    for node, instance in _match_nodes(engine, cloud_state) if engine else ():
        address, port = parse_host_and_port(node.member.url)
        name = instance.name if instance else address
        name = f"{name}_{port}" if name in host_names else name
        host_names.add(name)
        variables = {
            "ansible_host": address,
            "trino_node_id": node.member.node_id or None,
            "trino_url": node.member.url,
        }
        yield _build_host(name, node.member.is_coordinator, node.state, variables, instance, roles_by_instance)
    # Of several primary nodes, the first runs the coordinator.
    first_primary = next(
        (instance for instance, role in roles_by_instance.items() if role is InstanceRole.PRIMARY), None
    )
    for instance, role in roles_by_instance.items():
        is_coordinator = engine is None and instance is first_primary
        if (
            instance.name not in host_names
            and instance.phase is InstancePhase.RUNNING
            and (is_coordinator or role is not InstanceRole.PRIMARY)
        ):
            variables = {"ansible_host": next(iter(instance.addresses), instance.name)}
            yield _build_host(
                instance.name, is_coordinator, "absent" if engine else "unknown", variables, instance, roles_by_instance
            )


def _match_nodes(engine: EngineClient, cloud_state: PoolState) -> Iterator[tuple[_ClusterNode, Instance | None]]:
    mapper, nodes = InstanceMapper(engine), list(_list_nodes(engine))

    def find_instance(node: _ClusterNode) -> Instance | None:
        return mapper.find_instance(cloud_state, node.member.node_id, node.address) if cloud_state.instances else None

    return zip(nodes, engine.map_in_parallel(find_instance, nodes), strict=True)


def _list_nodes(engine: EngineClient) -> Iterator[_ClusterNode]:
    coordinator = engine.get_coordinator()
    yield _ClusterNode(
        ClusterMember(engine.url, coordinator.node_id, True), coordinator.state, coordinator.announced_host
    )
    members = engine.list_members()
    try:
        states_by_url = {member.url: (member, state) for member, state in engine.get_node_states().items()}
    except HttpError, AccessDeniedError:
        # Node states require an SQL query, and a full query queue must not result in an empty inventory.
        states_by_url = {}
    for listed_member in sorted(members):
        member, state = states_by_url.get(listed_member.url, (listed_member, "unknown"))
        if not member.is_coordinator:
            yield _ClusterNode(member, state, parse_host_and_port(member.url)[0])


def _build_host(
    name: str,
    is_coordinator: bool,
    state: str,
    variables: dict[str, Any],
    instance: Instance | None,
    roles_by_instance: Mapping[Instance, InstanceRole],
) -> InventoryHost:
    groups = [COORDINATOR_GROUP] if is_coordinator else [WORKERS_GROUP, f"trino_{state}"]
    variables = {**variables, "trino_state": state}
    if instance:
        variables["trino_instance"] = {**instance.to_dict(), "role": roles_by_instance[instance].value}
        groups += (
            [REMOVABLE_GROUP] if roles_by_instance[instance] is InstanceRole.REMOVABLE and not is_coordinator else []
        )
        groups += [SPOT_GROUP] if instance.spot else []
    return InventoryHost(name, groups, variables)
