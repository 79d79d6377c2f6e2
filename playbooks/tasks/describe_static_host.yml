---
- name: Find the engine
  ansible.builtin.include_role:
    name: ebbtide.trino.find_engine

- name: Add the host to the pool if its engine has a systemd unit
  when: ebbtide_node.service | default('', true) | length > 0
  block:
    - name: Read the unit's state
      ansible.builtin.systemd_service:
        name: "{{ ebbtide_node.service }}"
        enabled: false
      check_mode: true
      changed_when: false
      register: _ebbtide_unit

    - name: Record the host
      ansible.builtin.set_fact:
        _ebbtide_static_host:
          name: "{{ inventory_hostname }}"
          node_id: "{{ ebbtide_node.node_id }}"
          address: "{{ ebbtide_node.url | default('', true) | urlsplit('hostname') }}"
          retired: "{{ not ebbtide_node.pid and _ebbtide_unit.status.UnitFileState != 'enabled' }}"
