# Prometheus rules for the metrics of telemetry/prom. The limits on lag are the default MaxLag.
# The runbook in production.md says what to do.
groups:
  - name: corral
    rules:
      - alert: CorralRedisDown
        expr: corral_cache_redis_up == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "A Redis node does not answer, so each instance loads for itself."}
      - alert: CorralLagging
        expr: corral_cache_lag_seconds > 5
        for: 1m
        labels: {severity: warning}
        annotations: {summary: "The invalidation log of {{ $labels.cache }} cannot be read, so its L1 entries last MaxLag only."}
      - alert: CorralWritesUndelivered
        expr: corral_cache_pending_invalidations > 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "Other instances may serve values of {{ $labels.cache }} that this one has deleted."}
      - alert: CorralNotFollowed
        expr: corral_follow_lag_seconds > 5
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "Nobody follows the database for {{ $labels.follower }}, so entries last MaxLag only. Its Status says why."}
      - alert: CorralWrongEntries
        expr: increase(corral_cache_wrong_entries_total[15m]) > 0
        labels: {severity: warning}
        annotations: {summary: "An audit found wrong entries in {{ $labels.cache }}: some write does not invalidate."}
      - alert: CorralLoadsFailing
        expr: rate(corral_cache_load_errors_total[5m]) > 0.05 * rate(corral_cache_loads_total[5m])
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Over 5% of the loads of {{ $labels.cache }} fail."}
      - alert: CorralShedding
        expr: rate(corral_cache_shed_reads_total[1m]) > 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "Misses of {{ $labels.cache }} come faster than they can be loaded."}
      - alert: CorralUncacheableValues
        expr: rate(corral_cache_uncacheable_values_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Some keys of {{ $labels.cache }} are loaded at every read. The log says why."}
      - alert: CorralBadEntries
        expr: rate(corral_cache_bad_entries_total[5m]) > 0
        for: 1h
        labels: {severity: warning}
        annotations: {summary: "Unless a deploy is under way, two programs use the name {{ $labels.cache }} for different values."}
      - alert: CorralLocksLost
        expr: increase(corral_lock_losses_total[15m]) > 0
        labels: {severity: warning}
        annotations: {summary: "A lock ended before its Unlock: work was cut short, or may have overlapped."}
