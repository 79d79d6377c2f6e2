---
- name: Upgrade in place
  hosts: all
  gather_facts: false
  vars:
    show_pids: systemctl show --value --property=MainPID ebbtide-{{ lab_agent }} && systemctl show --value --property=MainPID trino
  tasks:
    - name: Record the PIDs of the agent and the engine
      ansible.builtin.shell: "{{ show_pids }}"  # noqa: command-instead-of-shell
      register: before
      changed_when: false

    - name: Simulate a new release of the collection
      ansible.builtin.lineinfile:
        path: "{{ lab_collection }}/plugins/module_utils/_agent/daemon.py"
        insertafter: EOF
        line: "# The next release."
      delegate_to: localhost
      when: inventory_hostname == ansible_play_hosts | first

    - name: Run the role again
      ansible.builtin.import_role:
        name: ebbtide.trino.quick_terminate

    - name: Record the PIDs, and the releases on disk
      ansible.builtin.shell: >-
        {{ show_pids }} && tail --quiet --lines=1
        /opt/ebbtide/{{ lab_agent }}/*/ansible_collections/ebbtide/trino/plugins/module_utils/_agent/daemon.py
      register: after
      changed_when: false

    - name: Assert a new agent, the same engine and only the new release
      ansible.builtin.assert:
        that:
          - after.stdout_lines[0] not in ['0', before.stdout_lines[0]]
          - after.stdout_lines[1:] == [before.stdout_lines[1], '# The next release.']

    - name: Assert that stopping the old agent drained nothing
      ansible.builtin.uri:
        url: "{{ ebbtide_node.url }}/v1/info/state"
      register: state
      failed_when: state.json != 'ACTIVE'
