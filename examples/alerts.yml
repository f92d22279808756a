# Prometheus alerting rules. They expect the admin ports to be scraped as the job "metegate".
groups:
  - name: metegate
    rules:
      - alert: MetegateDown
        expr: up{job="metegate"} == 0
        for: 1m
        labels: { severity: page }
        annotations: { summary: "{{ $labels.instance }} does not answer, so its agents can do nothing." }

      - alert: MetegateStoreUnavailable
        expr: metegate_store_healthy == 0
        for: 1m
        labels: { severity: page }
        annotations: { summary: "{{ $labels.instance }} cannot write its ledger, and refuses every draw." }

      - alert: MetegateLedgerBroken
        expr: min(metegate_ledger_verified) == 0
        labels: { severity: page }
        annotations: { summary: "The ledger failed its last verification. The console says where." }

      - alert: MetegateLedgerUnverified
        expr: time() - max(metegate_ledger_verified_timestamp_seconds) > 2 * 86400
        for: 1d
        labels: { severity: ticket }
        annotations: { summary: "Nobody has run `metegate ledger verify` for days." }

      - alert: MetegateShedding
        expr: rate(metegate_refusals_total{code="overloaded"}[5m]) > 0 or rate(metegate_connections_dropped_total[5m]) > 0
        for: 10m
        labels: { severity: page }
        annotations: { summary: "{{ $labels.instance }} is turning work away." }

      - alert: MetegateStreamBehind
        expr: metegate_stream_lag_seconds > 300
        labels: { severity: ticket }
        annotations: { summary: "Ledger entries have not reached {{ $labels.sink }} for five minutes." }

      - alert: MetegateApprovalsWaiting
        expr: max(metegate_approvals_pending) > 0
        for: 10m
        labels: { severity: ticket }
        annotations: { summary: "Approvals have been pending for ten minutes. Each lapses after fifteen." }

      - alert: MetegateMostlyRefusing
        expr: >
          sum by (door) (rate(metegate_refusals_total[10m])) > 1
          and sum by (door) (rate(metegate_refusals_total[10m])) > sum by (door) (rate(metegate_draws_total[10m]))
        for: 10m
        labels: { severity: ticket }
        annotations: { summary: "The {{ $labels.door }} door refuses more than it admits. The overview says whom." }

      - alert: MetegateUnknownOutcomes
        expr: sum(increase(metegate_settles_total{door="tools", outcome="unknown"}[15m])) > 0
        labels: { severity: ticket }
        annotations: { summary: "A tool call may or may not have happened." }
