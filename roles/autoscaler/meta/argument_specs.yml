---
argument_specs:
  main:
    short_description: Scale a pool of workers to demand, with no failed query
    description:
      - Installs C(ebbtide autoscale) on the coordinator, and skips workers. The engine is never restarted.
      - It also reads the shared variables C(ebbtide_pool), C(ebbtide_coordinator_url), C(ebbtide_connection),
        C(ebbtide_platform), C(ebbtide_install_dir), C(ebbtide_config_path), C(ebbtide_service), C(ebbtide_wheelhouse)
        and C(ebbtide_become).
      - An omitted setting takes its default from C(schemas/autoscale.json) or C(schemas/scaling-policy.json).
    author: The ebbtide.trino maintainers
    options:
      autoscaler_state:
        description: V(absent) removes the agent with its user, settings and state. The pool is not changed.
        type: str
        choices: [present, absent]
        default: present
      autoscaler_pool:
        description:
          - The pool, in the options of M(ebbtide.trino.worker_pool). The default is C(ebbtide_pool), and on EMR with
            neither, the cluster's own task group.
          - The agent calls the cloud from the coordinator, so a profile or key file must be there.
            Omit the credentials to use the instance's own.
        type: dict
      autoscaler_max_workers:
        description: The maximum number of instances, including booting and draining ones. Required to install.
        type: raw
      autoscaler_min_workers:
        description: The minimum number of workers in the pool. V(0) enables scale to zero.
        type: raw
      autoscaler_responsiveness:
        description: From V(0), the cheapest, to V(10), which delays queries the least.
        type: raw
      autoscaler_schedules:
        description: Size limits by time of week, each with C(start), C(end), C(days), C(min_workers), C(max_workers).
        type: list
        elements: dict
      autoscaler_time_zone:
        description: The time zone of the schedules, such as V(Europe/Berlin).
        type: str
      autoscaler_policy:
        description: V(default), or V(cpu_threshold) for the rule of Google's autoscaler.
        type: str
      autoscaler_cpu_threshold:
        description: The settings of that rule; C(high), C(low), C(grow_step), C(shrink_step), C(poll_interval), C(cooldown).
        type: dict
      autoscaler_paused:
        description: If true, the agent reports metrics and decisions, but does not resize the pool.
        type: raw
      autoscaler_dry_run:
        description: If true, the agent logs its actions without executing them.
        type: raw
      autoscaler_settings:
        description: Other settings of C(ebbtide autoscale), such as C(join_timeout), or C(boot_time) under the key C(policy).
        type: dict
        default: {}
