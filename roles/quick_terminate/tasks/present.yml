---
- name: Find the engine
  ansible.builtin.import_role:
    name: ebbtide.trino.find_engine
  vars:
    find_engine_required: true

- name: Install the agent for this node's role
  ansible.builtin.import_role:
    name: ebbtide.trino.agent_base
  vars:
    agent_base_name: "{{ 'quick-terminate' if ebbtide_node.coordinator else 'watch-notices' }}"
    agent_base_state: present
    agent_base_settings: "{{ _quick_terminate_coordinator if ebbtide_node.coordinator else _quick_terminate_worker }}"

- name: Report the method of handling lost workers
  ansible.builtin.debug:
    msg: "{{ agent_base_result.health.method }}: {{ agent_base_result.health.method_reason }}"
  when: agent_base_result.health.method is defined
