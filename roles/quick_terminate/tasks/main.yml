---
- name: Install or remove the agents
  ansible.builtin.include_tasks: "{{ quick_terminate_state }}.yml"
