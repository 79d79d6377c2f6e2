---
- name: Publish the result
  ansible.builtin.set_stats:
    data:
      ebbtide_drain_and_remove:
        plan: "{{ _ebbtide_pool_result.plan | default([]) }}"
        removed: "{{ _ebbtide_pool_result.removed | default([]) }}"
        size: "{{ _ebbtide_pool_result.size | default(none) }}"
    aggregate: false
