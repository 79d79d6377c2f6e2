---
- name: Remove the agents
  ansible.builtin.import_playbook: ebbtide.trino.install_agents
  vars:
    ebbtide_state: absent

- name: Verify the removal
  hosts: all
  gather_facts: false
  become: true
  tasks:
    - name: Assert that no file, user or unit remains
      ansible.builtin.shell: |
        find /etc /opt /run /var/lib /usr/local -iname '*ebbtide*'
        grep --no-filename ebbtide /etc/passwd /etc/group
        systemctl list-units --all --plain --no-legend 'ebbtide*'
        nft list tables
      register: leftovers
      changed_when: false
      failed_when: (leftovers.stdout ~ leftovers.stderr) | length > 0

    - name: Assert that the engine can start again
      ansible.builtin.shell: systemctl start trino && systemctl is-active trino  # noqa: command-instead-of-module
      changed_when: false
