---
- name: Apply autoscaler_state
  ansible.builtin.include_tasks: "{{ autoscaler_state }}.yml"
