---
# tests/integration/agent/test_molecule.py starts the containers and runs this.
prerun: false
ansible:
  executor:
    args:
      ansible_playbook: ["--inventory=${LAB_INVENTORY}"]
  playbooks:
    side_effect: notice.yml
scenario:
  test_sequence:
    - converge
    - idempotence
    - verify
    - side_effect upgrade.yml
    - side_effect notice.yml
    - side_effect removal.yml
