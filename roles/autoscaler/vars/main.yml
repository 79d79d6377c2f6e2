---
_autoscaler_settings: "{{ _autoscaler_variable_settings | combine(autoscaler_settings, recursive=true) }}"
_autoscaler_variable_settings:
  pool: "{{ autoscaler_pool | default(ebbtide_pool | default(none, true), true) }}"
  paused: "{{ autoscaler_paused | default(none) }}"
  dry_run: "{{ autoscaler_dry_run | default(none) }}"
  policy:
    name: "{{ autoscaler_policy | default(none) }}"
    max_workers: "{{ autoscaler_max_workers | default(none) }}"
    min_workers: "{{ autoscaler_min_workers | default(none) }}"
    responsiveness: "{{ autoscaler_responsiveness | default(none) }}"
    schedules: "{{ autoscaler_schedules | default(none) }}"
    time_zone: "{{ autoscaler_time_zone | default(none) }}"
    cpu_threshold: "{{ autoscaler_cpu_threshold | default(none) }}"
_autoscaler_drain_polls: 24
