---
- name: Find the engine
  become: "{{ ebbtide_become | default(true) | bool }}"
  ebbtide.trino.trino_node_info:
    install_dir: "{{ ebbtide_install_dir | default(omit, true) }}"
    config_path: "{{ ebbtide_config_path | default(omit, true) }}"
    service: "{{ ebbtide_service | default(omit, true) }}"
    platform: "{{ ebbtide_platform | default(omit, true) }}"
    required: "{{ find_engine_required | default(false) }}"
  register: _find_engine_result

- name: Set the fact ebbtide_node
  ansible.builtin.set_fact:  # noqa: var-naming[no-role-prefix]
    ebbtide_node: "{{ _find_engine_result.node }}"
