---
# Installs or upgrades the agents; with ebbtide_state=absent, removes them. The engine is never restarted.
- name: Check the inventory
  ansible.builtin.import_playbook: plays/require_hosts.yml

- name: Install or remove the agents
  hosts: trino_coordinator:trino_workers
  gather_facts: false
  tasks:
    - name: Apply ebbtide_state to every agent
      ansible.builtin.set_fact:
        quick_terminate_state: "{{ ebbtide_state | trim | lower }}"
        autoscaler_state: "{{ ebbtide_state | trim | lower }}"
      when: ebbtide_state | default('') | trim | length > 0

    - name: Prevent engine restarts after a drain, before an autoscaler can scale down
      ansible.builtin.import_role:
        name: ebbtide.trino.node_config
        tasks_from: stay_down
      when:
        - "'trino_workers' in group_names"
        - ebbtide_state | default('') | trim | lower != 'absent'

    - name: Install or remove quick-terminate and watch-notices
      ansible.builtin.import_role:
        name: ebbtide.trino.quick_terminate

    - name: Install or remove the autoscaler, if it is configured
      ansible.builtin.include_role:
        name: ebbtide.trino.autoscaler
      when:
        - "'trino_coordinator' in group_names"
        - autoscaler_max_workers | default('') | string | length > 0 or autoscaler_state | default('') == 'absent'
