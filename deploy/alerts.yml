# Alert rules for Prometheus. They expect the scrape job to be named "tshard".
groups:
  - name: tshard
    rules:
      - alert: TshardDaemonDown
        expr: up{job="tshard"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "tshardd at {{ $labels.instance }} does not answer"

      - alert: TshardStateNotWritable
        expr: tshard_state_writable == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "tshardd cannot write its state folder, so nothing can be stored or deleted"

      - alert: TshardTensorsLost
        expr: tshard_tensors{state="lost"} > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} tensors are lost; load or put them again"

      - alert: TshardTensorsUnavailable
        expr: tshard_tensors{state="unavailable"} > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} tensors are unavailable; `tshardctl status` says why"

      - alert: TshardRankDown
        expr: tshard_rank_info and on (instance, rank) (tshard_rank_up + tshard_rank_drained == 0)
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Rank {{ $labels.rank }} ({{ $labels.node }}, {{ $labels.device }}) is down"

      - alert: TshardRankFlapping
        expr: increase(tshard_rank_outages_total[30m]) > 3
        labels: {severity: warning}
        annotations:
          summary: "Rank {{ $labels.rank }} keeps going down"

      - alert: TshardRankNearlyFull
        expr: tshard_rank_memory_used_bytes / tshard_rank_memory_limit_bytes > 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Rank {{ $labels.rank }} is {{ $value | humanizePercentage }} full"

      - alert: TshardJobsFailing
        expr: >
          sum without (state) (rate(tshard_jobs_ended_total{state=~"failed|timed_out"}[10m]))
          / sum without (state) (rate(tshard_jobs_ended_total[10m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of jobs fail or time out"
