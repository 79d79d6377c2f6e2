---
- name: Group the batch by drain method  # noqa: run-once[task]
  run_once: true
  ansible.builtin.set_fact:
    _ebbtide_worker_names: "{{ _ebbtide_batch_hosts | map(attribute='_ebbtide_worker_name') | list }}"
    _ebbtide_urls_to_admit: "{{ _ebbtide_running_hosts | map(attribute='_ebbtide_worker.url') | list }}"
    _ebbtide_urls_to_drain: >-
      {{ _ebbtide_running_hosts | rejectattr('_ebbtide_drain_method', 'eq', 'none')
         | map(attribute='_ebbtide_worker.url') | list }}
    _ebbtide_must_reserve: >-
      {{ _ebbtide_running_hosts | rejectattr('_ebbtide_drain_method', 'eq', 'remote') | list | length > 0 }}
  vars:
    _ebbtide_batch_hosts: >-
      {{ ansible_play_batch | map('extract', hostvars) | selectattr('_ebbtide_should_restart') | list }}
    _ebbtide_running_hosts: "{{ _ebbtide_batch_hosts | rejectattr('_ebbtide_drain_method', 'eq', 'stopped') | list }}"

- name: Drain the batch
  module_defaults:
    group/ebbtide.trino.cluster: "{{ _ebbtide_connection_options }}"
    ebbtide.trino.trino_worker:
      state: drained
      timeout: "{{ _ebbtide_timeout }}"
      min_workers: "{{ 1 if ebbtide_min_workers | default('') in ['', none] else ebbtide_min_workers }}"
      force: "{{ _ebbtide_force | bool }}"
  block:
    - name: Admit and record the drains that the coordinator's host cannot request  # noqa: run-once[task]
      run_once: true
      delegate_to: "{{ _ebbtide_coordinator }}"
      become: "{{ _ebbtide_become }}"
      ebbtide.trino.trino_worker:  # noqa: args[module]
        workers: "{{ _ebbtide_urls_to_admit }}"
        reserve_only: true
      when: _ebbtide_must_reserve | bool

    - name: Request the drain on the worker's host, with its own internal token
      become: "{{ ebbtide_become | default(true) | bool }}"
      ebbtide.trino.trino_local_engine:
        step: request_drain
        url: "{{ _ebbtide_worker.url }}"
        node_id: "{{ _ebbtide_worker.node_id }}"
      when: _ebbtide_should_restart and _ebbtide_drain_method == 'local'

    - name: Drain the workers  # noqa: run-once[task]
      run_once: true
      delegate_to: "{{ _ebbtide_coordinator }}"
      become: "{{ _ebbtide_become }}"
      ebbtide.trino.trino_worker:  # noqa: args[module]
        workers: "{{ _ebbtide_urls_to_drain }}"
      register: _ebbtide_drain
      when: _ebbtide_urls_to_drain | length > 0 and not (ansible_check_mode and _ebbtide_must_reserve | bool)

    - name: Fail if another run has marked a worker for removal
      ansible.builtin.fail:
        msg: A worker of this batch is marked for removal, so it must not be restarted. Run the playbook again.
      when: _ebbtide_drain.workers | default([]) | selectattr('removing') | list | length > 0

    # This runs only with ebbtide_force, which also restarts after the timeout.
    - name: Wait for an idle cluster, because a worker cannot be drained  # noqa: run-once[task] ignore-errors
      run_once: true
      delegate_to: "{{ _ebbtide_coordinator }}"
      become: "{{ _ebbtide_become }}"
      ebbtide.trino.trino_cluster_info:
        queries: false
        wait_for_idle: "{{ _ebbtide_timeout }}"
      ignore_errors: true
      when: _ebbtide_urls_to_admit != _ebbtide_urls_to_drain and not ansible_check_mode

- name: Restart the engine
  ansible.builtin.import_tasks: restart_engine.yml
  when: _ebbtide_should_restart

- name: Wait until the coordinator schedules on the workers  # noqa: run-once[task]
  run_once: true
  delegate_to: "{{ _ebbtide_coordinator }}"
  become: "{{ _ebbtide_become }}"
  module_defaults:
    group/ebbtide.trino.cluster: "{{ _ebbtide_connection_options }}"
  ebbtide.trino.trino_worker:
    workers: "{{ _ebbtide_worker_names }}"
    state: active
    timeout: "{{ _ebbtide_start_timeout }}"
  when: _ebbtide_worker_names | length > 0 and not ansible_check_mode
