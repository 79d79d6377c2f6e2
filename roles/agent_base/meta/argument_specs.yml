---
argument_specs:
  main:
    short_description: Private. Installs or removes one agent
    description: The variables that start with C(ebbtide_) are shared by every role and playbook of the collection.
    author: The ebbtide.trino maintainers
    options:
      agent_base_name:
        description: The agent.
        type: str
        required: true
        choices: [watch-notices, quick-terminate, autoscale]
      agent_base_state:
        description: Whether the agent is installed or removed.
        type: str
        required: true
        choices: [present, absent]
      agent_base_settings:
        description: The agent's settings. Those that are null or empty take their defaults.
        type: dict
      ebbtide_coordinator_url:
        description: The coordinator's address. By default it is read from the engine's configuration.
        type: str
      ebbtide_connection:
        description: Credential and TLS options for the cluster.
        type: dict
      ebbtide_wheelhouse:
        description: A directory of wheels on the controller, used instead of the locked versions from pip's index.
        type: str
