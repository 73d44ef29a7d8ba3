# The settings of the Dagster instance that Misstep keeps in DIR/dagster. A copy there is yours to edit.
telemetry:
  enabled: false
nux:
  enabled: false

# Runs that share a folder take turns at the models. A second run may load while the first one works.
concurrency:
  runs:
    max_concurrent_runs: 2

run_monitoring:
  enabled: true
  free_slots_after_run_end_seconds: 60

# Capturing stdout would start helper processes, and take the terminal from the progress display.
compute_logs:
  module: dagster._core.storage.noop_compute_log_manager
  class: NoOpComputeLogManager
