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

      - alert: MetegateNodesDisagree
        expr: count(count by (policy) (metegate_config_info)) > 1
        for: 5m
        labels: { severity: page }
        annotations: { summary: "The nodes have different policies in force. `metegate status` says which." }

      - alert: MetegateReloadFailed
        expr: metegate_config_reload_ok == 0
        for: 5m
        labels: { severity: ticket }
        annotations: { summary: "{{ $labels.instance }} did not accept its config file. `metegate status` says why." }

      - alert: MetegateHostsClosed
        expr: max by (cause) (metegate_hosts_closed{cause!="operator"}) > 0
        labels: { severity: ticket }
        annotations:
          { summary: "{{ $value }} hosts are closed after {{ $labels.cause }}. `metegate hosts list` names them." }

      - alert: MetegateCacheHitsFell
        expr: >
          sum(rate(metegate_cache_requests_total[1h])) > 1
          and
            sum(rate(metegate_cache_requests_total{result=~"hit|joined"}[1h])) / sum(rate(metegate_cache_requests_total[1h]))
            < sum(rate(metegate_cache_requests_total{result=~"hit|joined"}[1d] offset 1h))
              / sum(rate(metegate_cache_requests_total[1d] offset 1h)) / 2
        for: 30m
        labels: { severity: ticket }
        annotations: { summary: "The cache answers less than half of its usual share, so hosts get more requests." }

      - alert: MetegateProfileDrawsSurge
        expr: >
          sum by (profile) (rate(metegate_profile_draws_total[15m])) > 1
          and sum by (profile) (rate(metegate_profile_draws_total[15m]))
            > 5 * sum by (profile) (rate(metegate_profile_draws_total[1d] offset 1h))
        for: 15m
        labels: { severity: ticket }
        annotations: { summary: "{{ $labels.profile }} makes five times its usual requests. An agent may be looping." }

      # Change the 100 to what one of your profiles should never spend in an hour.
      - alert: MetegateProfileSpendHigh
        expr: sum by (profile) (increase(metegate_profile_spend_total{unit="usd"}[1h])) > 100
        labels: { severity: ticket }
        annotations: { summary: "{{ $labels.profile }} has spent {{ $value | humanize }} usd in the last hour." }
