---
galaxy_info:
  author: The ebbtide.trino maintainers
  description: Private. Finds the engine on a host for the other roles and the playbooks.
  license: GPL-3.0-or-later
  min_ansible_version: "2.22"
allow_duplicates: true
