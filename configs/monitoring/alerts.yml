# Prometheus alert rules. Name this file under rule_files, and call the scrape job "laneway".
# docs/how-to/monitor.md says what to do about each alert.
groups:
  - name: laneway
    rules:
      - alert: LanewayDown
        expr: up{job="laneway"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The target at {{ $labels.instance }} gives no metrics."

      - alert: LanewayVolumeUnavailable
        expr: laneway_volume_available == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Volume {{ $labels.volume }} is not being served."

      - alert: LanewayDiskFailing
        expr: laneway_volume_condition{condition=~"full|read_only|failing|lost_writes"} == 1
        labels: {severity: critical}
        annotations:
          summary: "The disk of volume {{ $labels.volume }} has the condition {{ $labels.condition }}."

      - alert: LanewayPoolUnavailable
        expr: laneway_pool_available == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Pool {{ $labels.pool }} cannot be reached."

      - alert: LanewayPoolNearlyFull
        expr: laneway_pool_free_bytes / laneway_pool_size_bytes < 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Pool {{ $labels.pool }} has less than a tenth free."

      # Set the 10 ms to what your latency tenants need.
      - alert: LanewayLatencyTenantSlow
        expr: >-
          histogram_quantile(0.99,
            sum by (instance, tenant, le) (rate(laneway_tenant_latency_seconds_bucket{lane="latency"}[5m]))
          ) > 0.01
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Tenant {{ $labels.tenant }} has a p99 of over 10 ms in the latency lane."

      - alert: LanewayHostsRefused
        expr: rate(laneway_refused_connects_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Hosts keep being refused, for the cause {{ $labels.cause }}."
