---
- name: Run worker_pool with the shared variables
  become: "{{ ebbtide_become | default(true) | bool }}"
  module_defaults:
    ebbtide.trino.worker_pool: "{{ ebbtide_connection | default({}, true) | combine(ebbtide_pool) }}"
  block:
    - name: "{{ _ebbtide_task_name }}"
      ebbtide.trino.worker_pool:
        coordinator_url: "{{ ebbtide_coordinator_url | default('', true) or ebbtide_node.coordinator_url }}"
        hosts: >-
          {{ (groups.trino_workers | default([]) if ebbtide_pool.provider == 'static' else []) | map('extract', hostvars)
             | selectattr('_ebbtide_static_host', 'defined') | map(attribute='_ebbtide_static_host') | list }}
        workers: "{{ ebbtide_workers | default(omit, true) }}"
        size: "{{ omit if ebbtide_size | default(none) in [none, ''] else ebbtide_size }}"
        # Keep the selection of the previous run, although the load may have changed.
        prefer: "{{ _ebbtide_pool_result.chosen | default([]) | map(attribute='name') | list }}"
        grow: false
        drain_only: "{{ _ebbtide_drain_only | default(false) }}"
        min_workers: "{{ omit if ebbtide_min_workers | default(none) in [none, ''] else ebbtide_min_workers }}"
        # With force, the drain_only run has already waited for ebbtide_timeout.
        timeout: >-
          {{ '0' if _ebbtide_drained_node_ids is defined and ebbtide_force | default(false, true) | bool
             else omit if ebbtide_timeout | default(none) in [none, ''] else ebbtide_timeout | string }}
        cloud_timeout: "{{ ebbtide_cloud_timeout | default(omit, true) }}"
        force: "{{ ebbtide_force | default(omit, true) }}"
        take_over: "{{ ebbtide_take_over | default(omit, true) }}"
      register: _ebbtide_pool_result
