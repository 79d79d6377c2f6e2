---
- name: Validate the files that the engine reads as it starts
  become: "{{ ebbtide_become | default(true) | bool }}"
  ebbtide.trino.trino_node_config:
    validate_only: true
    settings:
      overrule: "{{ node_config_overrule | default([], true) }}"
    install_dir: "{{ ebbtide_install_dir | default(omit, true) }}"
    config_path: "{{ ebbtide_config_path | default(omit, true) }}"
    service: "{{ ebbtide_service | default(omit, true) }}"
  register: _ebbtide_validation
