---
- name: Restart the engine's unit
  become: "{{ ebbtide_become | default(true) | bool }}"
  ebbtide.trino.trino_local_engine:
    step: restart
    timeout: "{{ _ebbtide_start_timeout }}"
    # A stopped worker whose unit is disabled was removed from a static pool, and now returns to it.
    enable: "{{ not ebbtide_node.coordinator and not _ebbtide_is_running | bool }}"
  register: _ebbtide_restart

- name: Add the host to ebbtide_restarted
  ansible.builtin.set_stats:
    data:
      ebbtide_restarted: ["{{ inventory_hostname }}"]

- name: Wait until the engine has started
  become: "{{ ebbtide_become | default(true) | bool }}"
  ebbtide.trino.trino_local_engine:
    step: wait_for_startup
    restart: "{{ _ebbtide_restart.restart }}"
    url: "{{ _ebbtide_worker.url | default(omit) }}"
    timeout: "{{ _ebbtide_start_timeout }}"
  when: not ansible_check_mode
