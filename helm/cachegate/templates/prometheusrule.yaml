{{- if .Values.prometheusRule.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "cachegate.metadata" (list . "" .Values.prometheusRule.labels) | nindent 2 }}
{{- $job := printf "job=%q" (include "cachegate.job" .) }}
{{- /* Alertmanager routes by `namespace`, taking it for Kubernetes's. So the gateway's becomes `cache_namespace`. */}}
{{- $where := printf "namespace: %q" .Release.Namespace }}
{{- $whereInCache := printf "%s, cache_namespace: %q" $where "{{ $labels.namespace }}" }}
{{- $limits := .Values.prometheusRule }}
spec:
  groups:
    - name: cachegate
      rules:
        - alert: CachegateDown
          expr: absent(up{ {{- $job -}} } == 1)
          for: 2m
          labels: {severity: critical, {{ $where }}}
          annotations:
            summary: No replica answers scrapes.
        - alert: CachegateLowHitRatio
          expr: |
            1 - sum by (job, namespace) (rate(cachegate_gets_total{ {{- $job }}, tier=~"origin|fallback"}[10m]))
              / (sum by (job, namespace) (rate(cachegate_gets_total{ {{- $job -}} }[10m])) > 1)
              < {{ $limits.minHitRatio }}
          for: 15m
          labels: {severity: warning, {{ $whereInCache }}}
          annotations:
            summary: {{`The hit ratio of {{ $labels.namespace }} is {{ $value | humanizePercentage }}.`}}
        - alert: CachegateErrors
          expr: |
            sum by (job, namespace) (rate(cachegate_get_errors_total{ {{- $job -}} }[5m]))
              / sum by (job, namespace) (rate(cachegate_get_duration_seconds_count{ {{- $job -}} }[5m]))
              > {{ $limits.maxErrorRatio }}
          for: 5m
          labels: {severity: warning, {{ $whereInCache }}}
          annotations:
            summary: {{`Of the calls to {{ $labels.namespace }}, {{ $value | humanizePercentage }} fail.`}}
        - alert: CachegateSlowQueries
          expr: |
            sum by (job, namespace) (rate(cachegate_origin_slow_queries_total{ {{- $job -}} }[5m]))
              / sum by (job, namespace) (rate(cachegate_origin_queries_total{ {{- $job -}} }[5m]))
              > {{ $limits.maxSlowQueryRatio }}
          for: 10m
          labels: {severity: warning, {{ $whereInCache }}}
          annotations:
            summary: {{`Of the queries for {{ $labels.namespace }}, {{ $value | humanizePercentage }} are slow.`}}
        - alert: CachegateRefreshQueueFull
          expr: |
            avg_over_time(cachegate_refresh_queued{ {{- $job -}} }[5m])
              / cachegate_refresh_queue_capacity{ {{- $job -}} } > 0.8
          for: 5m
          labels: {severity: warning, {{ $where }}}
          annotations:
            summary: {{`The refresh queue of {{ $labels.instance }} is {{ $value | humanizePercentage }} full.`}}
        - alert: CachegateOriginBreakerOpen
          expr: max by (job, origin) (cachegate_origin_breaker_open{ {{- $job -}} }) == 1
          for: 1m
          labels: {severity: critical, {{ $where }}}
          annotations:
            summary: {{`The breaker of origin {{ $labels.origin }} is open, so misses fail.`}}
        - alert: CachegateOriginNotFollowed
          expr: max by (job, origin) (cachegate_follow_unverified_namespaces{ {{- $job -}} }) > 0
          for: 2m
          labels: {severity: critical, {{ $where }}}
          annotations:
            summary: {{`Origin {{ $labels.origin }} is not followed up to now, so its cached answers are UNVERIFIED.`}}
        - alert: CachegateRedisBreakerOpen
          expr: max by (job) (cachegate_redis_breaker_open{ {{- $job -}} }) == 1
          for: 1m
          labels: {severity: warning, {{ $where }}}
          annotations:
            summary: Redis's breaker is open, so L1 misses go to the origin.
        - alert: CachegateLeaseLost
          expr: cachegate_lease_held{ {{- $job -}} } == 0
          for: 1m
          labels: {severity: critical, {{ $where }}}
          annotations:
            summary: {{`Replica {{ $labels.instance }} holds no lease, so it cannot confirm invalidations.`}}
        - alert: CachegateRedisMemoryHigh
          expr: |
            max by (job) (cachegate_redis_used_memory_bytes{ {{- $job -}} }
              / (cachegate_redis_max_memory_bytes{ {{- $job -}} } > 0)) > 0.9
          for: 15m
          labels: {severity: warning, {{ $where }}}
          annotations:
            summary: {{`Redis uses {{ $value | humanizePercentage }} of its maxmemory.`}}
        - alert: CachegateRedisConnectionsHigh
          expr: |
            max by (job) (cachegate_redis_connected_clients{ {{- $job -}} }
              / (cachegate_redis_max_clients{ {{- $job -}} } > 0)) > 0.8
          for: 5m
          labels: {severity: warning, {{ $where }}}
          annotations:
            summary: {{`Redis has {{ $value | humanizePercentage }} of its maxclients connected.`}}
        - alert: CachegatePolicyProblems
          expr: max by (job) (cachegate_policy_problems{ {{- $job -}} }) > 0
          for: 2m
          labels: {severity: warning, {{ $where }}}
          annotations:
            summary: A policy is broken. Running replicas keep the last good one, but a new replica has none.
{{- end }}
