---
- name: Change the settings
  hosts: trino_coordinator
  gather_facts: false
  tasks:
    - name: Apply min_workers above max_workers
      block:
        - name: Run the role with them
          ansible.builtin.import_role:
            name: ebbtide.trino.autoscaler
          vars:
            autoscaler_min_workers: "5"
      rescue:
        - name: Store the error message
          ansible.builtin.set_fact:
            error_message: "{{ ansible_failed_result.msg }}"

    - name: Assert that the error names both limits
      ansible.builtin.assert:
        that: error_message is search('min_workers .5. is above max_workers .1.')

    - name: Pause the autoscaler, with limits that require a scale-up
      ansible.builtin.import_role:
        name: ebbtide.trino.autoscaler
      vars:
        autoscaler_paused: "true"
        autoscaler_min_workers: "3"
        autoscaler_max_workers: "3"

    - name: Wait until it reports the new target while paused
      ansible.builtin.uri:
        url: http://127.0.0.1:9743/health
      register: health
      until: health.json.paused | default(false) and health.json.target == 3
      retries: 30
      delay: 1
