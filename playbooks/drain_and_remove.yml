---
# Engine calls run on the coordinator and cloud calls on the controller. docs/pools.md lists the variables.
#
# worker_pool runs up to three times, because only a play can log in to the workers between its stages:
#   1. In check mode, to select the instances. Their hosts then get a drop-in that prevents an engine restart.
#   2. With drain_only, if any of those hosts is reachable. Their engines are then stopped.
#   3. In full: it drains the workers or verifies their drains again, and deletes the instances.
#
# Each play lists its hosts explicitly, because skipping the other hosts of a large cluster takes Ansible about 30 s.
- name: Check the inventory
  hosts: all:localhost
  gather_facts: false
  tasks:
    - name: Require one coordinator  # noqa: run-once[task]
      run_once: true
      ansible.builtin.assert:
        that:
          - groups.trino_coordinator | default([]) | length == 1
          - groups.trino_coordinator[0] in ansible_play_hosts_all
        fail_msg: >-
          The inventory group trino_coordinator must contain exactly one host, and --limit must include it.
          Name the workers to remove in ebbtide_workers.
        quiet: true

- name: Find the hosts of a static pool
  hosts: "{{ 'trino_workers' if hostvars[_ebbtide_coordinator].ebbtide_pool.provider | default('') == 'static' else '!all' }}"
  gather_facts: false
  ignore_unreachable: true
  vars: &coordinator
    _ebbtide_coordinator: "{{ groups.trino_coordinator[0] | default('localhost') }}"
  tasks:
    - name: Describe the host
      ansible.builtin.import_tasks: tasks/describe_static_host.yml

- name: Plan the removal
  hosts: trino_coordinator
  gather_facts: false
  tasks:
    - name: Require a pool, and either workers or a size
      ansible.builtin.assert:
        that:
          - ebbtide_pool.provider is defined
          - (ebbtide_workers | default('', true) | string | trim == '') != (ebbtide_size | default(none) in [none, ''])
        fail_msg: >-
          Set ebbtide_pool to the pool's options, such as {provider: emr, cluster: j-2AXXXXXXGAPLF},
          and exactly one of ebbtide_workers and ebbtide_size.
        quiet: true

    - name: Find the coordinator's URL
      ansible.builtin.include_role:
        name: ebbtide.trino.find_engine
      vars:
        find_engine_required: true
      when: not ebbtide_coordinator_url | default('', true)

    - name: Select the instances
      ansible.builtin.import_tasks: tasks/run_worker_pool.yml
      check_mode: true
      vars:
        _ebbtide_task_name: Select the instances

    - name: Find the selected instances in the inventory
      ansible.builtin.set_fact:
        _ebbtide_selected_hosts: >-
          {{ _ebbtide_named_hosts if _ebbtide_named_hosts | length >= _ebbtide_pool_result.chosen | length else
             _ebbtide_named_hosts | union(groups.trino_workers | default([]) | map('extract', hostvars)
               | selectattr('ansible_host', 'defined') | selectattr('ansible_host', 'in', _ebbtide_names)
               | map(attribute='inventory_hostname')) }}
      vars:
        _ebbtide_named_hosts: "{{ groups.trino_workers | default([]) | intersect(_ebbtide_names) }}"
        _ebbtide_names: >-
          {{ _ebbtide_pool_result.chosen | map(attribute='name') | list
             + _ebbtide_pool_result.chosen | map(attribute='addresses') | flatten
             + _ebbtide_pool_result.chosen | map(attribute='workers') | flatten | map(attribute='node_id') | list }}
      when: ebbtide_stay_down | default(true) | bool

- name: Prevent the selected workers from restarting
  hosts: "{{ hostvars[_ebbtide_coordinator]._ebbtide_selected_hosts | default('!all', true) }}"
  gather_facts: false
  vars: *coordinator
  tasks:
    # On an unreachable host, worker_pool still drains a restarted worker again.
    - name: Check that the host is reachable
      ansible.builtin.wait_for_connection:
        timeout: 1
      check_mode: false
      failed_when: false
      register: _ebbtide_connection_check

    - name: Disable the restart after a clean exit
      when: _ebbtide_connection_check.msg is undefined
      become: "{{ ebbtide_become | default(true) | bool }}"
      ebbtide.trino.trino_drain_setup:
        stay_down: true
        install_dir: "{{ ebbtide_install_dir | default(omit, true) }}"
        config_path: "{{ ebbtide_config_path | default(omit, true) }}"
        service: "{{ ebbtide_service | default(omit, true) }}"
      register: _ebbtide_stay_down
      ignore_errors: true
      ignore_unreachable: true

# A coordinator that restarts would schedule on a drained worker again, so its engine stops before the cloud is called.
- name: Drain the workers on reachable hosts
  hosts: trino_coordinator
  gather_facts: false
  tasks:
    - name: Drain before stopping the engines
      when:
        - not ansible_check_mode
        - ebbtide_pool.provider != 'static'
        - _ebbtide_reachable_hosts | length > 0
      vars:
        _ebbtide_reachable_hosts: >-
          {{ _ebbtide_selected_hosts | default([]) | map('extract', hostvars)
             | selectattr('_ebbtide_connection_check', 'defined')
             | selectattr('_ebbtide_connection_check.msg', 'undefined')
             | map(attribute='inventory_hostname') | list }}
      block:
        - name: Drain without removing
          ansible.builtin.include_tasks: tasks/run_worker_pool.yml
          vars:
            _ebbtide_task_name: Drain the workers
            _ebbtide_drain_only: true

        - name: Record the drained workers
          ansible.builtin.set_fact:
            _ebbtide_hosts_to_stop: "{{ _ebbtide_reachable_hosts }}"
            _ebbtide_drained_node_ids: >-
              {{ _ebbtide_pool_result.chosen | map(attribute='workers') | flatten | map(attribute='node_id') | list }}
      rescue:
        - name: Publish the result
          ansible.builtin.import_tasks: tasks/publish_removal.yml

        - name: Fail with the drain's error
          ansible.builtin.fail:
            msg: "{{ ansible_failed_result.msg }}"

- name: Stop the engines of the drained workers
  hosts: "{{ hostvars[_ebbtide_coordinator]._ebbtide_hosts_to_stop | default('!all', true) }}"
  gather_facts: false
  vars: *coordinator
  tasks:
    # The workers are idle, so a failure here must not prevent the removal of their instances.
    - name: Stop the engine
      become: "{{ ebbtide_become | default(true) | bool }}"
      ebbtide.trino.trino_engine_stop:
        node_ids: "{{ hostvars[_ebbtide_coordinator]._ebbtide_drained_node_ids }}"
        install_dir: "{{ ebbtide_install_dir | default(omit, true) }}"
        config_path: "{{ ebbtide_config_path | default(omit, true) }}"
        service: "{{ ebbtide_service | default(omit, true) }}"
      register: _ebbtide_engine_stop
      ignore_errors: true
      ignore_unreachable: true

- name: Drain and remove
  hosts: trino_coordinator
  gather_facts: false
  tasks:
    - name: Execute the plan
      block:
        - name: Run worker_pool, except in check mode
          ansible.builtin.include_tasks: tasks/run_worker_pool.yml
          vars:
            _ebbtide_task_name: Drain and remove the instances
          when: not ansible_check_mode
      always:
        - name: Publish the result
          ansible.builtin.import_tasks: tasks/publish_removal.yml

- name: Stop the drained hosts of a static pool
  hosts: "{{ hostvars[_ebbtide_coordinator]._ebbtide_pool_result.to_stop | default('!all', true) }}"
  gather_facts: false
  vars: *coordinator
  tasks:
    - name: Stop and disable the engine
      ansible.builtin.import_tasks: tasks/stop_static_host.yml
