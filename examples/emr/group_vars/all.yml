---
node_config_node_failure:
  max_error_duration: 1m
  shutdown_grace_period: 30s
  retry_policy: task

node_config_exchange_manager:
  exchange-manager.name: filesystem
  exchange.base-directories: s3://example-bucket/exchange
  exchange.s3.region: us-east-1

node_config_emrfs:
  properties:
    fs.s3.maxRetries: 20
  region:
    retry_count: 3
    retry_period: 3s
    fallback: us-east-1

node_config_grant_shutdown: true
