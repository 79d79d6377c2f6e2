---
galaxy_info:
  author: The ebbtide.trino maintainers
  description: Private. Installs or removes one agent for the roles quick_terminate and autoscaler.
  license: GPL-3.0-or-later
  min_ansible_version: "2.22"
allow_duplicates: true
