---
- name: Install or remove the agent
  become: "{{ ebbtide_become | default(true) | bool }}"
  ebbtide.trino.agent_service:
    name: "{{ agent_base_name }}"
    state: "{{ agent_base_state }}"
    node: "{{ ebbtide_node | default(omit) }}"
    settings: "{{ {'coordinator_url': _agent_base_url} | combine(agent_base_settings | default({})) }}"
    connection: "{{ ebbtide_connection | default(omit, true) }}"
    wheelhouse: "{{ ebbtide_wheelhouse | default(omit, true) }}"
  vars:
    # ebbtide_coordinator_url is the coordinator's own view, often localhost. A worker uses its discovery.uri.
    _agent_base_url: "{{ none if agent_base_name == 'watch-notices' else ebbtide_coordinator_url | default(none) }}"
  register: agent_base_result

- name: Publish the agent's state, changes and health
  ansible.builtin.set_stats:
    data:
      ebbtide_agents: "{{ {inventory_hostname: {agent_base_name: _agent_base_report}} }}"
  vars:
    _agent_base_report:
      state: "{{ agent_base_state }}"
      changes: "{{ agent_base_result.changes }}"
      health: "{{ agent_base_result.health }}"
