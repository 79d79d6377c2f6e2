---
_ebbtide_coordinator: "{{ groups.trino_coordinator[0] }}"
_ebbtide_become: "{{ hostvars[_ebbtide_coordinator].ebbtide_become | default(true) | bool }}"
_ebbtide_connection_options: >-
  {{ hostvars[_ebbtide_coordinator].ebbtide_connection | default({}, true) | combine({'coordinator_url':
     hostvars[_ebbtide_coordinator].ebbtide_coordinator_url | default('', true)
     or _ebbtide_coordinator_info.node.coordinator_url}) }}
_ebbtide_timeout: "{{ ebbtide_timeout | default('30m') or '30m' }}"
_ebbtide_start_timeout: "{{ ebbtide_start_timeout | default('10m', true) }}"
_ebbtide_restart_requested: "{{ ebbtide_node.restart_needed or not ebbtide_only_if_needed | default(false) | bool }}"
_ebbtide_force: "{{ ebbtide_force | default(false) | bool }}"
_ebbtide_include_coordinator: "{{ ebbtide_restart_coordinator | default(false) | bool }}"
# A worker that responds to the coordinator's host is running, even if its process was not recognized.
_ebbtide_is_running: "{{ ebbtide_node.pid is truthy or not _ebbtide_worker.error | default('unlisted') }}"
_ebbtide_is_selected: "{{ _ebbtide_restart_requested | bool or _ebbtide_worker.state | default('') != 'active' }}"
_ebbtide_latest_worker: >-
  {{ _ebbtide_latest_cluster.workers | selectattr('url', 'eq', _ebbtide_worker.url | default(''))
     | first | default({}) }}
_ebbtide_has_left: >-
  {{ _ebbtide_is_running | bool
     and (_ebbtide_latest_worker.error | default('unlisted') is truthy
          or _ebbtide_latest_worker.node_id != _ebbtide_worker.node_id) }}
_ebbtide_is_leaving: >-
  {{ _ebbtide_has_left | bool or _ebbtide_latest_worker.drain.removing | default(false)
     or _ebbtide_latest_worker.drain.owner | default('ansible') != 'ansible' }}
