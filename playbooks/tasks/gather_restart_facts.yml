---
- name: Require one coordinator  # noqa: run-once[task]
  run_once: true
  ansible.builtin.assert:
    that: groups.trino_coordinator | default([]) | length == 1
    fail_msg: The inventory group trino_coordinator must contain exactly one host.
    quiet: true

- name: Find the engine
  ansible.builtin.include_role:
    name: ebbtide.trino.find_engine
  vars:
    find_engine_required: true

- name: Require a unit to restart, and no coordinator among the workers
  ansible.builtin.assert:
    that:
      - ebbtide_node.service is truthy
      - inventory_hostname == _ebbtide_coordinator or not ebbtide_node.coordinator
    fail_msg: >-
      {{ 'This host is a coordinator. Remove it from the group trino_workers.' if ebbtide_node.service
         else 'No systemd unit was found for the engine. Set ebbtide_service to the unit name.' }}
    quiet: true

- name: Query the coordinator  # noqa: run-once[task]
  run_once: true
  delegate_to: "{{ _ebbtide_coordinator }}"
  become: "{{ _ebbtide_become }}"
  block:
    - name: Find the coordinator's URL
      ebbtide.trino.trino_node_info:
        install_dir: "{{ hostvars[_ebbtide_coordinator].ebbtide_install_dir | default(omit, true) }}"
        config_path: "{{ hostvars[_ebbtide_coordinator].ebbtide_config_path | default(omit, true) }}"
        required: true
      register: _ebbtide_coordinator_info
      when: not hostvars[_ebbtide_coordinator].ebbtide_coordinator_url | default('', true)

    - name: List the workers and check the shutdown permission
      module_defaults:
        group/ebbtide.trino.cluster: "{{ _ebbtide_connection_options }}"
      ebbtide.trino.trino_cluster_info:
        queries: false
        drain_rights: true
      register: _ebbtide_cluster
