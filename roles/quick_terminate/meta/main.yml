---
galaxy_info:
  author: The ebbtide.trino maintainers
  description: Drain a Trino or Presto worker on a termination notice, and fence lost workers.
  license: GPL-3.0-or-later
  min_ansible_version: "2.22"
