---
- name: Handle a Spot notice
  hosts: trino_workers
  gather_facts: false
  become: true
  tasks:
    - name: Schedule a Spot interruption in the fake metadata service
      ansible.builtin.uri:
        url: "{{ lab_metadata_url }}/lab/reclaim?seconds=8"
        method: PUT

    - name: Wait until ExecCondition has blocked the engine's restart
      ansible.builtin.command: journalctl --output=cat --unit=trino --unit=ebbtide-watch-notices
      register: journal
      changed_when: false
      until: "'exec-condition' in journal.stdout"
      retries: 60
      delay: 1

    - name: Assert the order of the decisions
      ansible.builtin.assert:
        that: journal.stdout is search('(?s)EC2 will terminate.*is shutting_down.*Killed the engine')

    - name: Try to start the engine, as a supervisor might
      ansible.builtin.shell: systemctl start trino; systemctl is-active trino  # noqa: command-instead-of-module
      register: engine
      changed_when: false
      failed_when: engine.stdout != 'inactive'
