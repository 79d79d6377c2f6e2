---
- name: Remove both agents, regardless of the node's role
  ansible.builtin.include_role:
    name: ebbtide.trino.agent_base
  vars:
    agent_base_name: "{{ _quick_terminate_agent }}"
    agent_base_state: absent
  loop: [watch-notices, quick-terminate]
  loop_control:
    loop_var: _quick_terminate_agent
