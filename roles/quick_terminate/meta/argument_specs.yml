---
argument_specs:
  main:
    short_description: Install the agents that drain workers on a termination notice and fence lost workers
    description:
      - On a worker it installs C(ebbtide watch-notices), which drains the worker on a termination notice.
      - On a coordinator it installs C(ebbtide quick-terminate), which detects and fences lost workers.
      - The engine's configuration determines whether a host is a coordinator. The engine is never restarted.
      - It also reads the shared variables C(ebbtide_coordinator_url), C(ebbtide_connection), C(ebbtide_platform),
        C(ebbtide_install_dir), C(ebbtide_config_path), C(ebbtide_service), C(ebbtide_wheelhouse) and C(ebbtide_become).
      - An omitted setting takes its default from C(schemas/watch-notices.json) or C(schemas/quick-terminate.json).
    author: The ebbtide.trino maintainers
    options:
      quick_terminate_state:
        description: V(absent) removes both agents with their users, settings and state.
        type: str
        choices: [present, absent]
        default: present
      quick_terminate_dry_run:
        description: If true, both agents log each action instead of performing it.
        type: raw
      quick_terminate_drain_lead:
        description: How long before a scheduled termination a worker is drained, such as V(10m).
        type: raw
      quick_terminate_give_up_after:
        description:
          - How long every query waits for an unreachable host that no instance status source reports as terminated,
            such as V(30s).
          - By default, a retryable query waits 15 s, and any other 60 s.
        type: raw
      quick_terminate_terminate_on_connect_exception:
        description: Whether a worker is treated as lost as soon as its port refuses connections.
        type: raw
      quick_terminate_witnesses:
        description:
          - The instance status sources to poll while a worker is unreachable.
            The keys are C(yarn), C(emr), C(ec2) and C(compute).
          - The default is C(ec2) on EC2, C(ec2) and C(yarn) on EMR, and C(compute) and C(yarn) on Dataproc.
            An empty mapping disables all sources.
        type: dict
      quick_terminate_internal_tls:
        description: The certificate for fencing with internal TLS; C(shared_secret), or C(certificate) and C(key).
        type: dict
      quick_terminate_coordinator_settings:
        description: Any other setting of C(ebbtide quick-terminate).
        type: dict
        default: {}
      quick_terminate_worker_settings:
        description: Any other setting of C(ebbtide watch-notices).
        type: dict
        default: {}
