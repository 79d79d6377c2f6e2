---
# Engine requests are sent from the coordinator's host, even if --limit excludes it.
# docs/rolling-restart.md lists the variables.
- name: Check the inventory
  ansible.builtin.import_playbook: plays/require_hosts.yml

- name: Check the coordinator before any restart
  hosts: trino_coordinator
  gather_facts: false
  any_errors_fatal: true
  vars_files: [vars/rolling_restart.yml]
  tasks:
    - name: Skip the coordinator unless ebbtide_restart_coordinator is set
      ansible.builtin.meta: end_play
      when: not _ebbtide_include_coordinator | bool

    - name: Gather the node's and the cluster's facts
      ansible.builtin.import_tasks: tasks/gather_restart_facts.yml

    - name: Require valid configuration files
      ansible.builtin.import_tasks: tasks/require_valid_files.yml

- name: Check every worker before any restart
  hosts: trino_workers
  gather_facts: false
  any_errors_fatal: true
  vars_files: [vars/rolling_restart.yml]
  module_defaults: &node_options
    ebbtide.trino.trino_local_engine:
      install_dir: "{{ ebbtide_node.install_dir | default(omit, true) }}"
      config_path: "{{ ebbtide_node.config_path | default(omit, true) }}"
      service: "{{ ebbtide_node.service | default(omit, true) }}"
  tasks:
    - name: Gather the node's and the cluster's facts
      ansible.builtin.import_tasks: tasks/gather_restart_facts.yml

    - name: Require valid configuration files
      ansible.builtin.import_tasks: tasks/require_valid_files.yml

    - name: Require the same engine version as the coordinator
      ansible.builtin.assert:
        that: _ebbtide_versions | map('regex_search', _ebbtide_version_pattern) | select | unique | list | length < 2
        fail_msg: >-
          Nothing was restarted. {{ ebbtide_node.install_dir }} contains version {{ ebbtide_node.version }} and the
          coordinator runs {{ _ebbtide_cluster.version }}, so this worker would receive no tasks after its restart.
          To upgrade, stop the whole cluster and start it again.
        quiet: true
      vars:
        _ebbtide_versions: ["{{ ebbtide_node.version or '' }}", "{{ _ebbtide_cluster.version }}"]
        _ebbtide_version_pattern: ^(0[.])?[0-9]{3,}

    - name: Gather the addresses of a host without a configured node id
      ansible.builtin.setup:
        gather_subset: ["!all", network]
      when: not ebbtide_node.node_id

    - name: Find this worker in the cluster
      ansible.builtin.set_fact:
        _ebbtide_worker: >-
          {{ (_ebbtide_cluster.workers | selectattr('node_id', 'eq', ebbtide_node.node_id)
              if ebbtide_node.node_id else _ebbtide_cluster.workers | selectattr('host', 'in', _ebbtide_addresses))
             | first | default({}) }}
      vars:
        _ebbtide_addresses: >-
          {{ ansible_facts.all_ipv4_addresses + ansible_facts.all_ipv6_addresses
             + [ansible_facts.fqdn | lower, ansible_facts.hostname | lower] }}

    # Such a worker can neither be drained nor be verified as idle.
    - name: Require that a running worker is listed and reachable
      ansible.builtin.assert:
        that: not ebbtide_node.pid or not _ebbtide_worker.error | default('unlisted')
        fail_msg: >-
          The engine is running, but {{ _ebbtide_worker.error | default('the coordinator does not list it') }}.
          Fix that, stop the engine, or exclude this host with --limit.
        quiet: true

    - name: Check the internal token of a worker without the shutdown permission
      become: "{{ ebbtide_become | default(true) | bool }}"
      ebbtide.trino.trino_local_engine:
        step: check_drain
        url: "{{ _ebbtide_worker.url }}"
        node_id: "{{ _ebbtide_worker.node_id }}"
      register: _ebbtide_token_check
      when: _ebbtide_is_running | bool and not _ebbtide_worker.may_drain

    - name: Select the host that sends the drain request
      ansible.builtin.set_fact:
        _ebbtide_drain_method: >-
          {{ 'stopped' if not _ebbtide_is_running | bool else 'remote' if _ebbtide_worker.may_drain
             else 'none' if _ebbtide_token_check.refusal else 'local' }}

    - name: Fail for a worker that cannot be drained
      ansible.builtin.fail:
        msg: >-
          Nothing was restarted, because this worker cannot be drained. From the coordinator's host:
          {{ _ebbtide_worker.refusal }} From its own host: {{ _ebbtide_token_check.refusal }}
          Set ebbtide_force to restart it without a drain, which can fail queries.
      when: _ebbtide_drain_method == 'none' and _ebbtide_is_selected | bool and not _ebbtide_force | bool

- name: Restart the workers
  hosts: trino_workers
  gather_facts: false
  serial: "{{ ebbtide_batch_size | default(1, true) }}"
  any_errors_fatal: true
  vars_files: [vars/rolling_restart.yml]
  module_defaults: *node_options
  tasks:
    # The autoscaler or the cloud may have removed workers since the checks.
    - name: Refresh the list of workers  # noqa: run-once[task]
      run_once: true
      delegate_to: "{{ _ebbtide_coordinator }}"
      become: "{{ _ebbtide_become }}"
      module_defaults:
        group/ebbtide.trino.cluster: "{{ _ebbtide_connection_options }}"
      ebbtide.trino.trino_cluster_info:
        queries: false
      register: _ebbtide_latest_cluster

    - name: Report skipped workers
      ansible.builtin.debug:
        msg: >-
          Skipped: {{ 'the worker has left the cluster' if _ebbtide_has_left | bool
                      else _ebbtide_latest_worker.drain.owner ~ ' is draining or removing the worker' }}.
      when: _ebbtide_is_leaving | bool

    - name: Decide whether to restart
      ansible.builtin.set_fact:
        _ebbtide_should_restart: "{{ not _ebbtide_is_leaving | bool and _ebbtide_is_selected | bool }}"
        _ebbtide_worker_name: >-
          {{ _ebbtide_worker.url | default(ebbtide_node.node_id) or ansible_facts.default_ipv4.address }}

    - name: Restart this batch
      ansible.builtin.import_tasks: tasks/restart_workers.yml

- name: Restart the coordinator
  hosts: trino_coordinator
  gather_facts: false
  vars_files: [vars/rolling_restart.yml]
  module_defaults: *node_options
  tasks:
    - name: Skip the coordinator unless ebbtide_restart_coordinator is set
      ansible.builtin.meta: end_play
      when: not _ebbtide_include_coordinator | bool

    - name: Gather the node's and the cluster's facts
      ansible.builtin.import_tasks: tasks/gather_restart_facts.yml

    - name: Restart the coordinator while no query runs
      when: _ebbtide_restart_requested | bool
      module_defaults:
        group/ebbtide.trino.cluster: "{{ _ebbtide_connection_options }}"
      become: "{{ _ebbtide_become }}"
      block:
        - name: Wait for an idle cluster, because a coordinator cannot be drained
          ebbtide.trino.trino_cluster_info:
            queries: false
            wait_for_idle: "{{ _ebbtide_timeout }}"
          when: not ansible_check_mode

        - name: Restart the engine
          ansible.builtin.import_tasks: tasks/restart_engine.yml

        - name: Wait until the coordinator schedules on the workers
          ebbtide.trino.trino_worker:
            workers: >-
              {{ _ebbtide_cluster.workers | selectattr('state', 'eq', 'active') | map(attribute='url') | list }}
            state: active
            timeout: "{{ _ebbtide_start_timeout }}"
          when: not ansible_check_mode
