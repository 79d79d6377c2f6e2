---
argument_specs:
  main:
    short_description: Private. Finds the engine on a host
    description: The variables that start with C(ebbtide_) are shared by every role and playbook of the collection.
    author: The ebbtide.trino maintainers
    options:
      ebbtide_install_dir:
        description: The parent of the engine's C(lib) directory. Detected by default.
        type: str
      ebbtide_config_path:
        description: The engine's C(config.properties). Detected by default.
        type: str
      ebbtide_service:
        description: The systemd unit that runs the engine. Detected by default.
        type: str
      ebbtide_platform:
        description: V(emr), V(dataproc), V(ec2), V(gce) or V(none). By default it is read from the host's files.
        type: str
      ebbtide_become:
        description: Whether to become root. True by default.
        type: bool
      find_engine_required:
        description: Fail if the host has no engine, or no C(config.properties).
        type: bool
