---
- name: Validate the settings
  become: &become "{{ ebbtide_become | default(true) | bool }}"
  ebbtide.trino.trino_node_config: &options
    settings: "{{ _node_config_settings }}"
    backup: "{{ node_config_backup }}"
    install_dir: "{{ ebbtide_install_dir | default(omit, true) }}"
    config_path: "{{ ebbtide_config_path | default(omit, true) }}"
    service: "{{ ebbtide_service | default(omit, true) }}"
    platform: "{{ ebbtide_platform | default(omit, true) }}"
  check_mode: true
  diff: "{{ ansible_check_mode and ansible_diff_mode }}"
  register: _node_config_dry_run
  changed_when: ansible_check_mode and _node_config_dry_run is changed
  failed_when: _node_config_dry_run is failed and _node_config_dry_run.invalid_settings is not defined

# Invalid settings on one host stop all hosts, so that the cluster's configuration stays consistent.
# A host that is unreachable or has no engine has failed above, without stopping the others.
- name: Abort on all hosts if the settings are invalid on any
  ansible.builtin.fail:
    msg: "{{ _node_config_dry_run.msg }}"
  any_errors_fatal: true
  when: _node_config_dry_run.invalid_settings is defined

- name: Write the settings
  become: *become
  ebbtide.trino.trino_node_config: *options
  register: _node_config_applied
  when: _node_config_dry_run.files | length > 0 and not ansible_check_mode

- name: Set the facts ebbtide_node and node_config_changed
  ansible.builtin.set_fact:  # noqa: var-naming[no-role-prefix]
    ebbtide_node: "{{ _node_config_applied.node | default(_node_config_dry_run.node) }}"
    node_config_changed: "{{ _node_config_dry_run.files | length > 0 }}"

- name: Report unknown variables, unsupported options and pending restarts
  ansible.builtin.debug:
    msg: "{{ _node_config_messages }}"
  when: _node_config_messages | length > 0
