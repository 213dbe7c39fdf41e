# Figures from the ledger are the same on every replica, so they are joined with `max`.
groups:
  - name: rules-engine
    rules:
      - alert: RulesEngineDown
        expr: max by (job) (up{job=~"rules-engine.*"}) == 0 or absent(up{job=~"rules-engine.*"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No daemon answers. Failures wait in the events queue, and guarded jobs cannot publish.

      - alert: RulesEngineLedgerDown
        expr: rules_engine_ledger_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The daemon cannot reach its ledger, so it can neither decide nor send its own alerts.

      - alert: RulesEngineDeaf
        expr: max by (job) (rules_engine_listening) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No daemon takes events from the broker.

      - alert: RulesEngineFailing
        expr: rules_engine_failing == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The daemon's part {{ $labels.part }} keeps failing. `rules-engine status` gives the cause.

      - alert: RulesEngineUncertainJobs
        expr: max by (job) (rules_engine_jobs{state="uncertain"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} jobs may or may not have published, and wait for `rules-engine resolve`."

      - alert: RulesEngineBreakerOpen
        expr: max by (job, rule, queue) (rules_engine_breakers_open) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Retries of {{ $labels.rule }} on {{ $labels.queue }} fail again, and are held until a recovery.

      - alert: RulesEngineUndeliverable
        expr: max by (job, rule, queue) (rules_engine_retries_undeliverable) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Retries cannot be sent to {{ $labels.queue }}. `rules-engine status` gives the cause.

      - alert: RulesEngineRetriesOverdue
        expr: max by (job) (rules_engine_overdue_seconds) > 1800
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Retries are over 30 minutes late. A rate limit may be too low, or no daemon sends their kind of job.

      - alert: RulesEngineJobsExhausted
        expr: max by (job) (increase(rules_engine_decisions_total{decision="exhausted"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Jobs have used up their retries. `rules-engine failures` shows why.

      - alert: RulesEngineConflict
        expr: max by (job) (increase(rules_engine_decisions_total{decision="conflict"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A known job id came with another payload.

      - alert: RulesEngineRejectedMessages
        expr: max by (job) (increase(rules_engine_rejected_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Messages on the events queue are not usable events. `rules-engine status` shows the reasons.

      - alert: RulesEngineForgottenPause
        expr: max by (job, scope) (rules_engine_holds) > 0
        for: 12h
        labels: {severity: warning}
        annotations:
          summary: Retries have been held for 12 hours. `rules-engine status` shows by whom.
