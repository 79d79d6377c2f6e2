---
namespace: ebbtide
name: trino
version: 0.2.0
readme: README.md
authors:
  - The ebbtide.trino maintainers
description: Keep Trino and Presto safe and cheap on Spot, preemptible and other machines that come and go
license:
  - GPL-3.0-or-later
tags: [cloud, database, trino, presto, emr, dataproc, spot, autoscaling]
repository: https://example.invalid/ebbtide.trino
build_ignore:
  - ".*"
  - "*.tar.gz"
  - CONTRIBUTING.md
  - dev.py
  - dist
  - examples/.run
  - pyproject.toml
  - requirements.lock
  - src
  - tests
