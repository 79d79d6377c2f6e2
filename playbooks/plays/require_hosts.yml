---
# Ansible only warns about a play that matches no host, so the run would report success.
- name: Check the inventory
  hosts: "{{ '!all' if groups.trino_coordinator | default([]) + groups.trino_workers | default([]) else 'localhost' }}"
  gather_facts: false
  tasks:
    - name: Require the cluster's hosts
      ansible.builtin.fail:
        msg: The inventory has no host in trino_coordinator or trino_workers. Put the cluster's hosts in those groups.
