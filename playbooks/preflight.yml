---
# Read-only. Fails if a drain, a Spot interruption or a scale-down would fail; docs/preflight.md lists the checks.
- name: Check the inventory
  ansible.builtin.import_playbook: plays/require_hosts.yml

- name: Check the cluster
  hosts: trino_coordinator:trino_workers
  gather_facts: false
  module_defaults:
    ebbtide.trino.trino_preflight_info: "{{ ebbtide_connection | default({}, true) }}"
    ebbtide.trino.trino_preflight: "{{ ebbtide_pool | default({}, true) }}"
  tasks:
    - name: Gather each host's facts
      become: "{{ ebbtide_become | default(true) | bool }}"
      ebbtide.trino.trino_preflight_info:
        coordinator_url: "{{ ebbtide_coordinator_url | default(omit, true) }}"
        install_dir: "{{ ebbtide_install_dir | default(omit, true) }}"
        config_path: "{{ ebbtide_config_path | default(omit, true) }}"
        service: "{{ ebbtide_service | default(omit, true) }}"
        platform: "{{ ebbtide_platform | default(omit, true) }}"
      register: ebbtide_preflight_host
      ignore_unreachable: true

    - name: Validate the files that changed after the engine started
      ansible.builtin.import_tasks: tasks/validate_files.yml
      ignore_unreachable: true
      when: ebbtide_preflight_host.survey.restart_needed | default(false)

    - name: Add the validation errors to the facts
      ansible.builtin.set_fact:
        ebbtide_preflight_host: >-
          {{ ebbtide_preflight_host | combine({'survey': {'startup_errors': _ebbtide_validation.errors}}, recursive=true) }}
      when: _ebbtide_validation.errors | default([]) | length > 0

    - name: Evaluate the facts  # noqa: run-once[task]
      run_once: true
      block:
        - name: Run the checks
          delegate_to: localhost
          become: false
          ebbtide.trino.trino_preflight:
            surveys: >-
              {{ dict(ansible_play_hosts | zip(ansible_play_hosts | map('extract', hostvars, 'ebbtide_preflight_host')
                      | map(attribute='survey', default={})) | selectattr(1)) }}
            ignore: "{{ ebbtide_ignore | default([]) | string | regex_findall('\\w+') }}"
          vars:
            ansible_python_interpreter: "{{ ansible_playbook_python }}"
          register: ebbtide_preflight

        - name: Publish the result
          ansible.builtin.set_stats:
            data:
              ebbtide_preflight:
                checks: "{{ ebbtide_preflight.checks }}"
                faults: "{{ ebbtide_preflight.faults }}"
            aggregate: false

        - name: Show the result
          ansible.builtin.debug:
            msg: "{{ ebbtide_preflight.report }}"

        - name: Fail if a check failed
          ansible.builtin.fail:
            msg: "Preflight checks failed: {{ ebbtide_preflight.faults | join(', ') }}. See the causes and fixes above."
          when: ebbtide_preflight.faults | length > 0
