# The instance of a cluster. Every machine has this file in its DAGSTER_HOME, and these two variables:
#   POSTGRES_URL  postgresql+psycopg2://user:password@host:5432/database
#   REDIS_URL     redis://:password@host:6379/0

instance_class:
  module: cityflow_assets.lake.cluster
  class: ClusterInstance

event_log_storage:
  module: cityflow_assets.instance.postgres
  class: BatchingPostgresLog
  config: {postgres_url: {env: POSTGRES_URL}}

run_storage:
  module: cityflow_assets.instance.postgres
  class: PostgresRuns
  config: {postgres_url: {env: POSTGRES_URL}}

schedule_storage:
  module: dagster_postgres
  class: PostgresScheduleStorage
  config: {postgres_url: {env: POSTGRES_URL}}

run_launcher:
  module: cityflow_assets.lake.cluster
  class: WatchfulLauncher
  config:
    broker: {env: REDIS_URL}
    backend: {env: REDIS_URL}
    config_source:
      # A worker that dies would take the runs that it has reserved with it.
      worker_disable_prefetch: true

run_coordinator:
  module: cityflow_assets.lake.cluster
  class: PromptQueue
  config:
    # No limit of its own: the instance launches as many runs as there are workers.
    max_concurrent_runs: -1

run_monitoring:
  enabled: true
  poll_interval_seconds: 10
  # If a worker goes away just as a run is launched, that run waits in the broker for another to finish its month.
  start_timeout_seconds: 3600
  max_resume_run_attempts: 0

run_retries:
  enabled: true
  max_retries: 2
  # Bad data stays bad: only a run whose worker died is tried again.
  retry_on_asset_or_op_failure: false

# Captured output would stay on the worker's disk. What assets log is in the event log.
compute_logs:
  module: dagster._core.storage.noop_compute_log_manager
  class: NoOpComputeLogManager

telemetry:
  enabled: false

nux:
  enabled: false
