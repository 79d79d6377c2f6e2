---
_node_config_settings:
  node_failure: "{{ node_config_node_failure }}"
  properties: "{{ node_config_properties }}"
  coordinator_properties: "{{ node_config_coordinator_properties }}"
  worker_properties: "{{ node_config_worker_properties }}"
  exchange_manager: "{{ node_config_exchange_manager }}"
  emrfs: "{{ node_config_emrfs }}"
  emrfs_path: "{{ node_config_emrfs_path }}"
  overrule: "{{ node_config_overrule }}"
  engine: "{{ node_config_engine | default(none, true) }}"
  version: "{{ node_config_version | default(none, true) }}"
  distribution: "{{ node_config_distribution | default(none, true) }}"
  shutdown_user: >-
    {{ (ebbtide_connection | default({})).worker_user | default('ebbtide', true) if node_config_grant_shutdown | bool else none }}
  stay_down: "{{ _node_config_stay_down | bool }}"
_node_config_stay_down: "{{ node_config_stay_down in [none, ''] or node_config_stay_down | bool }}"
_node_config_options: >-
  {{ (lookup('ansible.builtin.file', role_path ~ '/meta/argument_specs.yml') | from_yaml).argument_specs.main.options }}
_node_config_unknown_variables: >-
  {{ query('ansible.builtin.varnames', '^node_config_(?!changed$)') | difference(_node_config_options | list) }}
_node_config_restart_message: >-
  Restart needed: the engine has not read {{ ebbtide_node.changed_since_start | join(', ') }}.
  The playbook ebbtide.trino.rolling_restart restarts it without failing a query.
_node_config_messages: >-
  {{ _node_config_unknown_variables | map('regex_replace', '^(.+)$', 'Unknown variable \1 is ignored. Check the spelling.')
     + _node_config_dry_run.notes + ([_node_config_restart_message] if ebbtide_node.restart_needed else []) }}
