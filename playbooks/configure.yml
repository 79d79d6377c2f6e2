---
- name: Check the inventory
  ansible.builtin.import_playbook: plays/require_hosts.yml

- name: Configure the cluster
  hosts: trino_coordinator:trino_workers
  gather_facts: false
  roles:
    - ebbtide.trino.node_config
  post_tasks:
    - name: Summarize the result  # noqa: run-once[task]
      run_once: true
      vars:
        nodes: "{{ ansible_play_hosts | map('extract', hostvars) }}"
        summary:
          changed: "{{ nodes | selectattr('node_config_changed') | map(attribute='inventory_hostname') }}"
          restart_needed: "{{ nodes | selectattr('ebbtide_node.restart_needed') | map(attribute='inventory_hostname') }}"
      block:
        - name: Publish the result
          ansible.builtin.set_stats:
            data:
              ebbtide_configure: "{{ summary }}"
            aggregate: false

        - name: Show the result
          ansible.builtin.debug:
            msg: "{{ summary }}"
