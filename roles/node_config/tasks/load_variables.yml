---
# No tasks. The playbook boot_bundle imports this file to load the role's defaults and variables.
[]
