---
galaxy_info:
  author: The ebbtide.trino maintainers
  description: Validates and applies Trino, Presto and EMRFS settings, and restarts nothing.
  license: GPL-3.0-or-later
  min_ansible_version: "2.22"
