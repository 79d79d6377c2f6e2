---
# tests/integration/autoscaler/test_molecule.py starts the container and runs this.
prerun: false
ansible:
  executor:
    args:
      ansible_playbook: ["--inventory=${LAB_INVENTORY}"]
  playbooks:
    side_effect: change.yml
scenario:
  test_sequence:
    - converge
    - idempotence
    - verify
    - side_effect change.yml
    - side_effect removal.yml
