---
# Builds a script that applies `configure` and `install_agents` to each new node at boot. It connects to no host.
- name: Build the boot bundle
  hosts: localhost
  connection: local
  gather_facts: false
  tasks:
    # A static import exposes a role's defaults and variables for every inventory host; include_role does not.
    - name: Load the variables of node_config
      ansible.builtin.import_role:
        name: ebbtide.trino.node_config
        tasks_from: load_variables

    - name: Load the variables of quick_terminate
      ansible.builtin.import_role:
        name: ebbtide.trino.quick_terminate
        tasks_from: load_variables

    - name: Load the variables of autoscaler
      ansible.builtin.import_role:
        name: ebbtide.trino.autoscaler
        tasks_from: load_variables

    - name: Build the script
      ebbtide.trino.boot_bundle:
        kind: "{{ ebbtide_boot_kind | default('', true) | trim | lower | default(omit, true) }}"
        dest: "{{ ebbtide_boot_dest | default('ebbtide-boot.sh', true) }}"
        upload: "{{ ebbtide_boot_upload | default(omit, true) }}"
        python: "{{ ebbtide_boot_python | default(omit, true) }}"
        machine: "{{ ebbtide_boot_machine | default(omit, true) }}"
        role_options: _boot_role_options
        workers: "{{ ebbtide_boot_workers | default(omit, true) }}"
      vars:
        # The action evaluates these with the variables of each host in trino_coordinator and trino_workers.
        _boot_role_options:
          worker: "{{ _boot_node_options | combine(_boot_worker_options) }}"
          coordinator: "{{ _boot_node_options | combine(_boot_coordinator_options, _boot_upload_credentials) }}"
        _boot_node_options:
          node_config: "{{ _node_config_settings }}"
          connection: "{{ ebbtide_connection | default({}, true) }}"
          platform: "{{ ebbtide_platform | default(none, true) }}"
          install_dir: "{{ ebbtide_install_dir | default(none, true) }}"
          config_path: "{{ ebbtide_config_path | default(none, true) }}"
          service: "{{ ebbtide_service | default(none, true) }}"
        _boot_worker_options:
          agents: "{{ {'watch-notices': _quick_terminate_worker} if _boot_has_agents else {} }}"
        _boot_coordinator_options:
          agents: >-
            {{ ({'quick-terminate': _quick_terminate_coordinator} if _boot_has_agents else {})
               | combine({'autoscale': _autoscaler_settings} if _boot_has_autoscaler else {}) }}
          coordinator_url: "{{ ebbtide_coordinator_url | default(none, true) }}"
          kind: "{{ ebbtide_boot_kind | default(_boot_default_kind, true) | trim | lower }}"
          python: "{{ ebbtide_boot_python | default(none, true) }}"
          machine: "{{ ebbtide_boot_machine | default(none, true) }}"
          wheelhouse: "{{ ebbtide_wheelhouse | default(none, true) }}"
        _boot_upload_credentials: >-
          {{ ebbtide_pool | default({}, true) | dict2items
             | rejectattr('key', 'in', ['provider', 'cluster', 'group']) | items2dict }}
        _boot_has_agents: "{{ quick_terminate_state == 'present' }}"
        _boot_has_autoscaler: "{{ autoscaler_state == 'present' and autoscaler_max_workers | default('') | string | length > 0 }}"
        _boot_cloud: "{{ ebbtide_platform | default((ebbtide_pool | default({}, true)).provider | default(''), true) }}"
        _boot_default_kind: "{{ _boot_cloud if _boot_cloud in ['emr', 'dataproc'] else 'cloud_init' }}"
      register: ebbtide_boot

    - name: Publish the result
      ansible.builtin.set_stats:
        data:
          ebbtide_boot_bundle:
            url: "{{ ebbtide_boot.url }}"
            sha256: "{{ ebbtide_boot.sha256 }}"
            flags: "{{ ebbtide_boot.flags }}"
        aggregate: false

    - name: Show the launch flags
      ansible.builtin.debug:
        msg:
          - "Built {{ ebbtide_boot.path }}. {{ 'Create' if ebbtide_boot.url else 'Upload it, and create' }} the cluster with:"
          - "{{ ebbtide_boot.flags }}"
