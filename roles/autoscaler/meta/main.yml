---
galaxy_info:
  author: The ebbtide.trino maintainers
  description: Scale a pool of Trino or Presto workers to demand, with no failed query.
  license: GPL-3.0-or-later
  min_ansible_version: "2.22"
