---
requires_ansible: ">=2.22.0"
action_groups:
  cluster:
    - emr_configuration
    - trino_cluster_info
    - trino_preflight_info
    - trino_worker
    - worker_pool
  cloud:
    - emr_configuration
    - trino_preflight
    - worker_pool
plugin_routing:
  action:
    presto_properties:
      redirect: ebbtide.trino.trino_properties
  modules:
    presto_properties:
      redirect: ebbtide.trino.trino_properties
