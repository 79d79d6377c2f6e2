---
# Without the agent, a drained instance whose deletion the cloud has not accepted would leak.
- name: Wait for the autoscaler's drains to finish
  when: not ebbtide_force | default(false, true) | bool
  become: "{{ ebbtide_become | default(true) | bool }}"
  vars:
    _autoscaler_draining: >-
      {{ (_autoscaler_journal.content | b64decode | from_json).departures | selectattr('accepted', 'none')
         | map(attribute='name') | list if _autoscaler_journal.content is defined else [] }}
  block:
    - name: Read the autoscaler's journal
      ansible.builtin.slurp:
        src: /var/lib/ebbtide/autoscale/journal.json
      register: _autoscaler_journal
      failed_when: false
      until: _autoscaler_draining | length == 0 or ansible_check_mode
      retries: "{{ _autoscaler_drain_polls }}"
      delay: 5
      ignore_errors: true

    - name: Assert that no drain is in progress
      ansible.builtin.assert:
        that: _autoscaler_draining | length == 0
        fail_msg: >-
          The autoscaler is still draining {{ _autoscaler_draining | join(', ') }}. Run again later, or resume it if it
          is paused. Or set ebbtide_force, and then remove these instances with drain_and_remove and ebbtide_take_over.
        quiet: true

- name: Remove the autoscaler
  ansible.builtin.import_role:
    name: ebbtide.trino.agent_base
  vars:
    agent_base_name: autoscale
    agent_base_state: absent
