---
- name: Remove the autoscaler
  hosts: trino_coordinator
  gather_facts: false
  tasks:
    - name: Run the role
      ansible.builtin.import_role:
        name: ebbtide.trino.autoscaler
      vars:
        autoscaler_state: absent

    - name: Assert that no file, user or unit remains
      become: true
      ansible.builtin.shell: |
        find /etc /opt /run /var/lib /usr/local -iname '*autoscale*'
        grep --no-filename ebbtide /etc/passwd /etc/group
        systemctl list-units --all --plain --no-legend 'ebbtide*'
      register: leftovers
      changed_when: false
      failed_when: (leftovers.stdout ~ leftovers.stderr) | length > 0
