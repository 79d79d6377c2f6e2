---
- name: Prevent systemd from restarting a drained worker
  become: "{{ ebbtide_become | default(true) | bool }}"
  ebbtide.trino.trino_drain_setup:
    stay_down: "{{ _node_config_stay_down | bool }}"
    install_dir: "{{ ebbtide_install_dir | default(omit, true) }}"
    config_path: "{{ ebbtide_config_path | default(omit, true) }}"
    service: "{{ ebbtide_service | default(omit, true) }}"
