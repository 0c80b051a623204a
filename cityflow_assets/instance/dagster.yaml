# CityFlow writes this file once and never changes it again, so edit it as you like.

# Dagster's usual SQLite files in this folder, written in batches over connections that stay open.
instance_class:
  module: cityflow_assets.instance.local
  class: LocalInstance

# Capturing stdout and stderr starts four more processes per run. What assets log is in the event log.
compute_logs:
  module: dagster._core.storage.noop_compute_log_manager
  class: NoOpComputeLogManager

# The warehouse takes one writer at a time. A second run can download or wait to retry meanwhile.
run_queue:
  max_concurrent_runs: 2
  dequeue_interval_seconds: 1

# Sensors tick every few seconds, for months.
retention:
  sensor:
    purge_after_days:
      skipped: 2

telemetry:
  enabled: false

nux:
  enabled: false
