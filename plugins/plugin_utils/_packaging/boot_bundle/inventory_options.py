"""Evaluate the options of `boot_bundle` with each inventory host's own variables, as `configure` would see them.

A play on those hosts cannot do this: a group can be empty, and a host added to it would persist in later plays.
"""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ansible.errors import AnsibleError
from ansible.inventory.group import Group
from ansible.inventory.host import Host

from ....module_utils._common.errors import EbbtideError
from ..._inventory_hosts import COORDINATOR_GROUP, WORKERS_GROUP
from ..._task_values import to_native_types

_GROUPS_BY_ROLE = {"coordinator": COORDINATOR_GROUP, "worker": WORKERS_GROUP}
# A new node can detect these itself.
_LOCATION_OPTIONS = ("install_dir", "config_path", "service", "platform")
_IDENTITY_VARIABLES = ("inventory_hostname", "inventory_hostname_short", "ansible_host", "trino_node_id", "trino_url")
_NEW_HOST_NAME = "new-node"


class InventoryOptionEvaluator:
    """`variable_name` names a variable of `task` that maps `coordinator` and `worker` to templates of options."""

    def __init__(self, task: Any, templar: Any, variable_name: str) -> None:
        self._task, self._templar, self._variable_name = task, templar, variable_name
        self._variable_manager = task.get_variable_manager()
        self._inventory = self._variable_manager._inventory
        self.warnings: list[str] = []

    def evaluate_roles(self, inventory_sources: list[str], worker_source: str | None) -> dict[str, dict[str, Any]]:
        """Return each role's options. `worker_source` names the group or host whose variables new workers get."""
        directories = [path if path.is_dir() else path.parent for path in map(Path, inventory_sources) if path.exists()]
        if not any(name in self._inventory.groups for name in _GROUPS_BY_ROLE.values()):
            _reject_unread_group_variables(directories)
        if worker_source and worker_source not in (*self._inventory.groups, *self._inventory.hosts):
            raise EbbtideError(
                f"ebbtide_boot_workers is {worker_source!r}, and the inventory has no such group or host."
            )
        names = {**_GROUPS_BY_ROLE, "worker": worker_source or WORKERS_GROUP}
        return {
            role: self._evaluate_role(role, self._list_hosts(role, names[role], directories))
            for role in _GROUPS_BY_ROLE
        }

    def _list_hosts(self, role: str, name: str, directories: list[Path]) -> list[Host]:
        """Return the hosts under `name`; for an empty group, a placeholder host in each of its leaf groups."""
        groups = self._inventory.groups
        if name not in groups and name in self._inventory.hosts:
            return [self._inventory.hosts[name]]
        group, role_group = (groups.get(key) or Group(key) for key in (name, _GROUPS_BY_ROLE[role]))
        if hosts := group.get_hosts():
            return list(hosts)
        placeholders = []
        for leaf in sorted(group.get_descendants(include_self=True), key=str):
            if not leaf.child_groups:
                placeholders.append(host := Host(f"a new host in {leaf.name}"))
                for parent in (groups["all"], role_group, leaf):
                    host.add_group(parent)
                if directories:
                    host.set_variable("inventory_dir", str(directories[0].absolute()))
        return placeholders

    def _evaluate_role(self, role: str, hosts: list[Host]) -> dict[str, Any]:
        by_host = {host.name: self._evaluate_host(role, host, {}) for host in hosts}
        if role == "worker":
            # Even with one worker, a value that is built from its name or address must not reach every new node.
            identity = dict.fromkeys(_IDENTITY_VARIABLES, _NEW_HOST_NAME)
            by_host["a worker with another name"] = self._evaluate_host(role, hosts[0], identity)
        (first_name, first), *others = by_host.items()
        for option in _LOCATION_OPTIONS:
            if any(options.get(option) != first.get(option) for _, options in others):
                self.warnings.append(f"ebbtide_{option} differs by host, so each new {role} detects its own.")
                for options in by_host.values():
                    options[option] = None
        for name, options in others:
            if differences := list(_list_differences(first, options, "")):
                selection = ", or set ebbtide_boot_workers to the group that new workers join" * (role == "worker")
                raise EbbtideError(
                    f"One bundle serves every new {role}, but {first_name} and {name} differ in "
                    f"{', '.join(differences)}. Give them the same values{selection}."
                )
        return first

    def _evaluate_host(self, role: str, host: Host, overrides: Mapping[str, str]) -> dict[str, Any]:
        variables = self._variable_manager.get_vars(play=self._task.get_play(), host=host, task=self._task)
        if role not in variables.get(self._variable_name, ()):
            raise EbbtideError(
                f"role_options names {self._variable_name}, which must be a mapping with the key {role}."
            )
        templar = self._templar.copy_with_new_env(available_variables={**variables, **overrides})
        try:
            options: dict[str, Any] = to_native_types(templar.template(variables[self._variable_name][role]))
        except AnsibleError as error:
            raise EbbtideError(f"Cannot evaluate the variables of {host.name}: {error}") from error
        options["node_config"] = _select_role_settings(options.get("node_config") or {}, role)
        # An empty string, as from an unanswered AWX survey question, means unset.
        return {name: None if value == "" else value for name, value in options.items()}


def _select_role_settings(node_config: Mapping[str, Any], role: str) -> dict[str, Any]:
    """Omit the settings that have no effect on a node of `role`, so that hosts may differ in them."""
    ignored = (
        ["worker_properties", "shutdown_user", "stay_down"] if role == "coordinator" else ["coordinator_properties"]
    )
    if not node_config.get("emrfs"):
        ignored.append("emrfs_path")
    return {name: value for name, value in node_config.items() if name not in ignored}


def _list_differences(first: Any, second: Any, key_path: str) -> Iterator[str]:
    """Yield the key paths of the values that differ, but not the values, which may be secret."""
    if isinstance(first, Mapping) and isinstance(second, Mapping):
        for key in dict.fromkeys([*first, *second]):
            separator = {"": "", "node_config": "_"}.get(key_path, ".")
            if key in first and key in second:
                yield from _list_differences(first[key], second[key], f"{key_path}{separator}{key}")
            else:
                yield f"{key_path}{separator}{key}"
    # Compared as strings, because an INI inventory yields a string where YAML yields a number.
    elif str(first) != str(second):
        yield key_path


def _reject_unread_group_variables(inventory_directories: list[Path]) -> None:
    """Raise if ./group_vars has variables for the cluster, because Ansible reads them only beside an inventory."""
    if any(directory.samefile(".") for directory in inventory_directories):
        return
    for group in _GROUPS_BY_ROLE.values():
        for path in Path("group_vars").glob(f"{group}*"):
            if path.stem == group:
                raise EbbtideError(
                    f"{path} would be omitted from the bundle, because Ansible reads it only beside an inventory. "
                    f"Pass -i with an inventory file in this directory; it needs no more than the line `{group}:`."
                )
