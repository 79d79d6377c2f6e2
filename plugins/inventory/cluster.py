# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)


DOCUMENTATION = r"""
name: cluster
short_description: Hosts and groups from a Trino or Presto coordinator and its cloud
version_added: 0.1.0
description:
  - Fills the groups C(trino_coordinator) and C(trino_workers), which this collection's playbooks target.
  - Set O(coordinator_url), O(provider) or both. On EMR and Dataproc O(provider) is sufficient. No worker is contacted.
  - Each worker is also in a group for its state, such as C(trino_active), and with O(provider), where applicable, in
    C(trino_removable) and C(trino_spot).
  - Hosts get the variables C(ansible_host), C(trino_state), C(trino_node_id), C(trino_url) and C(trino_instance).
    With O(provider), all hosts get C(ebbtide_pool), without credentials.
  - The configuration is a YAML file of any name. Connection and cloud options may contain templates.
author: The ebbtide.trino maintainers
extends_documentation_fragment:
  - ansible.builtin.constructed
  - ebbtide.trino.connection.optional
  - ebbtide.trino.cloud
  - ebbtide.trino.cloud.aws
  - ebbtide.trino.cloud.google
options:
  plugin:
    description: Identifies the file as a source for this plugin.
    required: true
    type: str
    choices: [ebbtide.trino.cluster]
  provider:
    description: The cloud provider to query.
    type: str
    choices: [emr, dataproc, auto_scaling_group]
"""

EXAMPLES = r"""
---
# From a coordinator
plugin: ebbtide.trino.cluster
coordinator_url: http://trino.internal:8080

---
# From EMR alone
plugin: ebbtide.trino.cluster
provider: emr
cluster: j-2AXXXXXXGAPLF
compose:
  ansible_user: "'hadoop'"

---
# From both, with a group for each zone
plugin: ebbtide.trino.cluster
coordinator_url: http://trino.internal:8080
provider: dataproc
cluster: trino
region: us-central1
keyed_groups:
  - key: trino_instance.zone | replace('-', '_')
    prefix: zone
"""

from typing import Any, cast

from ansible.errors import AnsibleParserError
from ansible.plugins.inventory import BaseInventoryPlugin, Constructable
from ansible.utils.unsafe_proxy import wrap_var

from ..module_utils._cloud.factory import open_pool
from ..module_utils._cloud.options import POOL_IDENTITY_OPTIONS, POOL_OPTIONS, CloudOptions
from ..module_utils._common.errors import EbbtideError
from ..module_utils._engine import connection
from ..module_utils._engine.client import EngineClient
from ..plugin_utils._inventory_hosts import COORDINATOR_GROUP, WORKERS_GROUP, InventoryHost, list_cluster_hosts


class InventoryModule(BaseInventoryPlugin, Constructable):
    NAME = "ebbtide.trino.cluster"

    def verify_file(self, path: str) -> bool:
        return bool(super().verify_file(path)) and path.endswith((".yml", ".yaml"))

    def parse(self, inventory: Any, loader: Any, path: str, cache: bool = True) -> None:
        super().parse(inventory, loader, path, cache)
        self._read_config_data(path)
        options = {
            name: self.templar.template(self.get_option(name))
            for name in (*connection.CONNECTION_OPTIONS, *POOL_OPTIONS)
        }
        try:
            hosts = _find_hosts(options)
        except EbbtideError as error:
            raise AnsibleParserError(str(error)) from None
        for group in (COORDINATOR_GROUP, WORKERS_GROUP):
            inventory.add_group(group)
        if options["provider"]:
            inventory.set_variable(
                "all", "ebbtide_pool", {key: options[key] for key in POOL_IDENTITY_OPTIONS if options[key]}
            )
        for host in hosts:
            self._add_inventory_host(host)

    def _add_inventory_host(self, host: InventoryHost) -> None:
        for group in host.groups:
            self.inventory.add_host(host.name, self.inventory.add_group(group))
        # Values reported by a node must never be evaluated as templates.
        variables, strict = wrap_var(host.variables), self.get_option("strict")
        for name, value in variables.items():
            self.inventory.set_variable(host.name, name, value)
        self._set_composite_vars(self.get_option("compose"), variables, host.name, strict)
        self._add_host_to_composed_groups(self.get_option("groups"), variables, host.name, strict)
        self._add_host_to_keyed_groups(self.get_option("keyed_groups"), variables, host.name, strict)


def _find_hosts(options: dict[str, Any]) -> list[InventoryHost]:
    if not options["coordinator_url"] and not options["provider"]:
        raise EbbtideError("Set coordinator_url, or provider with its cluster or group, or both.")
    engine = EngineClient(connection.ConnectionConfig.from_mapping(options)) if options["coordinator_url"] else None
    roles = open_pool(cast(CloudOptions, options)).list_cluster_instances() if options["provider"] else {}
    return list(list_cluster_hosts(engine, roles))
