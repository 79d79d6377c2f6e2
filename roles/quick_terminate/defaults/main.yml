---
# The agents' own settings take their defaults from schemas/.
quick_terminate_state: present
quick_terminate_coordinator_settings: {}
quick_terminate_worker_settings: {}
