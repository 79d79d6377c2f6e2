---
node_config_node_failure: {}
node_config_properties: {}
node_config_coordinator_properties: {}
node_config_worker_properties: {}
node_config_exchange_manager: {}
node_config_emrfs: {}
node_config_emrfs_path: /usr/share/aws/emr/emrfs/conf/emrfs-site.xml
node_config_grant_shutdown: false
node_config_stay_down: true
node_config_backup: false
node_config_overrule: []
