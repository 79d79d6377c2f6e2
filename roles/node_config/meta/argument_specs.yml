---
argument_specs:
  main:
    short_description: Validate and apply Trino, Presto and EMRFS settings
    description:
      - Validates every file on every host against the installed engine, and writes only if all pass.
      - Restarts nothing. It reports each engine that is older than its configuration, on every run.
      - The shared variables C(ebbtide_install_dir), C(ebbtide_config_path), C(ebbtide_service) and C(ebbtide_become)
        apply.
    author: The ebbtide.trino maintainers
    version_added: 0.1.0
    options:
      node_config_node_failure:
        description: Engine-neutral options for node failure and shutdown, as for M(ebbtide.trino.trino_properties).
        type: dict
        default: {}
      node_config_properties:
        description: Keys for C(config.properties) on every node. V(null) removes one.
        type: dict
        default: {}
      node_config_coordinator_properties:
        description: Keys for the coordinator only. They override O(node_config_properties).
        type: dict
        default: {}
      node_config_worker_properties:
        description: Keys for workers only. They override O(node_config_properties).
        type: dict
        default: {}
      node_config_exchange_manager:
        description: Keys for C(exchange-manager.properties), which task retries need.
        type: dict
        default: {}
      node_config_emrfs:
        description: Settings for C(emrfs-site.xml), as for M(ebbtide.trino.emrfs_site).
        type: dict
        default: {}
        options:
          properties:
            description: Keys and their values. V(null) removes one.
            type: dict
          consistent_view:
            description: Consistent view and its retries.
            type: dict
          region:
            description: How EMRFS finds its region.
            type: dict
          release:
            description: The EMR release. By default, the one that EMR recorded on the node.
            type: str
      node_config_emrfs_path:
        description: The path of C(emrfs-site.xml).
        type: str
        default: /usr/share/aws/emr/emrfs/conf/emrfs-site.xml
      node_config_grant_shutdown:
        description:
          - Let C(ebbtide_connection.worker_user), by default V(ebbtide), shut workers down. Drains need it from Trino 414.
          - On a worker without authentication, anyone who can reach its port can claim to be that user.
        type: bool
        default: false
      node_config_stay_down:
        description: V(true) prevents systemd from restarting a worker that exited cleanly; V(false) reverts that.
        type: bool
        default: true
      node_config_backup:
        description: Back up each properties or XML file before it changes.
        type: bool
        default: false
      node_config_overrule:
        description: Keys whose errors are downgraded to warnings. Use it if you know that your build accepts them.
        type: list
        elements: str
        default: []
      node_config_engine:
        description: The engine, for hosts where none is installed yet.
        type: str
        choices: [trino, presto, prestosql]
      node_config_version:
        description: The engine's version, for hosts where none is installed yet.
        type: str
      node_config_distribution:
        description: The vendor of the build, for hosts where none is installed yet.
        type: str
        choices: [stock, emr, dataproc]
