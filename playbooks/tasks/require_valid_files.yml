---
- name: Validate the files
  ansible.builtin.import_tasks: validate_files.yml

- name: Restart no node if one would not start again
  ansible.builtin.fail:
    msg: >-
      Nothing was restarted. {{ _ebbtide_validation.errors | join(' ') }}
      If this build accepts a key, list it in node_config_overrule.
  when: _ebbtide_validation.errors | length > 0
