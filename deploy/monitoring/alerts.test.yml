# In each test, hall `a` fires and hall `b` nearly does. Every alert that fires is compared, so none fires unasked.
rule_files: [alerts.yml]
tests:
  - name: one hall is down, and one misses two scrapes
    interval: 1m
    input_series:
      - { series: 'up{job="unstrand", instance="a"}', values: '0x10' }
      - { series: 'up{job="unstrand", instance="b"}', values: 1x8 0 0 }
      - &up { series: 'up{job="unstrand", instance="c"}', values: 1x400 }
    promql_expr_test:
      - expr: &firing max without (alertstate, job) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - { labels: '{alertname="UnstrandDown", severity="critical", instance="a"}', value: 1 }

  - name: no target is left
    interval: 1m
    input_series:
      - { series: 'up{job="unstrand", instance="a"}', values: 1 stale }
      - { series: 'up{job="other", instance="b"}', values: 1x10 }
    promql_expr_test:
      - { expr: *firing, eval_time: 5m, exp_samples: [] }
      - expr: *firing
        eval_time: 6m
        exp_samples:
          - { labels: '{alertname="UnstrandAbsent", severity="critical"}', value: 1 }

  - name: each hall has its own limit for a feed of the same name
    interval: 1m
    input_series:
      - *up
      - { series: 'unstrand_feed_power_watts{instance="a", entity="pdu"}', values: 101x10 }
      - { series: 'unstrand_feed_power_watts{instance="b", entity="pdu"}', values: 110x10 }
      - { series: 'unstrand_feed_limit_watts{instance="a", entity="pdu"}', values: 100x10 }
      - { series: 'unstrand_feed_limit_watts{instance="b", entity="pdu"}', values: 110x10 }
      - { series: 'unstrand_shortfall_watts{instance="a", feed="pdu"}', values: 500x10 }
      - { series: 'unstrand_shortfall_watts{instance="b", feed="pdu"}', values: _x6 500x4 }
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - { labels: '{alertname="UnstrandFeedOverLimit", severity="critical", instance="a", entity="pdu"}', value: 1 }
          - { labels: '{alertname="UnstrandShortfall", severity="warning", instance="a", feed="pdu"}', value: 1 }

  - name: the controller's alerts have a severity by kind
    interval: 1m
    input_series:
      - *up
      - { series: 'unstrand_alerts{instance="a", kind="journal"}', values: 1x10 }
      - { series: 'unstrand_alerts{instance="a", kind="dew_point"}', values: 1x10 }
      - { series: 'unstrand_alerts{instance="a", kind="limit"}', values: 1x10 }
      - { series: 'unstrand_alerts{instance="a", kind="leak"}', values: 1x10 }
      - { series: 'unstrand_alerts{instance="b", kind="limit"}', values: 0x9 1 }
      - { series: 'unstrand_alerts{instance="a", kind="agent"}', values: 3x10 }
      - { series: 'unstrand_alerts{instance="b", kind="agent"}', values: 0x5 3x4 }
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - { labels: '{alertname="UnstrandControllerCritical", severity="critical", instance="a", kind="journal"}', value: 1 }
          - { labels: '{alertname="UnstrandControllerCritical", severity="critical", instance="a", kind="dew_point"}', value: 1 }
          - { labels: '{alertname="UnstrandControllerCritical", severity="critical", instance="a", kind="limit"}', value: 1 }
          - { labels: '{alertname="UnstrandControllerCritical", severity="critical", instance="a", kind="leak"}', value: 1 }
          - { labels: '{alertname="UnstrandControllerWarning", severity="warning", instance="a", kind="agent"}', value: 1 }

  - name: readings fail, and missing points count neither way
    interval: 1m
    input_series:
      - *up
      - { series: 'unstrand_source_up{instance="a", source="bms"}', values: '0x15' }
      - { series: 'unstrand_source_up{instance="b", source="bms"}', values: 1x10 0x4 }
      - { series: 'unstrand_entity_mismatches{instance="a", entity="pdu"}', values: 1x15 }
      - { series: 'unstrand_entity_mismatches{instance="b", entity="pdu"}', values: _ 1x14 }
      - { series: 'unstrand_points{instance="a", quality="good"}', values: 89x15 }
      - { series: 'unstrand_points{instance="b", quality="good"}', values: 90x15 }
      - { series: 'unstrand_points{instance="a", quality="stale"}', values: 6x15 }
      - { series: 'unstrand_points{instance="b", quality="stale"}', values: 5x15 }
      - { series: 'unstrand_points{instance="a", quality="bad"}', values: 5x15 }
      - { series: 'unstrand_points{instance="b", quality="bad"}', values: 5x15 }
      - { series: 'unstrand_points{instance="a", quality="missing"}', values: 50x15 }
      - { series: 'unstrand_points{instance="b", quality="missing"}', values: 50x15 }
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - { labels: '{alertname="UnstrandSourceDown", severity="warning", instance="a", source="bms"}', value: 1 }
          - { labels: '{alertname="UnstrandMeterMismatch", severity="warning", instance="a", entity="pdu"}', value: 1 }
          - { labels: '{alertname="UnstrandPointsStaleOrBad", severity="warning", instance="a"}', value: 1 }

  - name: ticks stall, or pause for a restart
    interval: 1m
    input_series:
      - *up
      - { series: 'unstrand_tick_seconds_count{instance="a"}', values: 0+12x5 60x4 }
      - { series: 'unstrand_tick_seconds_count{instance="b"}', values: 0+12x7 0 0 12 }
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - { labels: '{alertname="UnstrandTicksStalled", severity="critical", instance="a"}', value: 1 }

  - name: ticks take just over half of the time, or just under
    interval: 1m
    input_series:
      - *up
      - { series: 'unstrand_tick_seconds_sum{instance="a"}', values: 0+31x25 }
      - { series: 'unstrand_tick_seconds_sum{instance="b"}', values: 0+29x25 }
    promql_expr_test:
      - expr: *firing
        eval_time: 25m
        exp_samples:
          - { labels: '{alertname="UnstrandTicksSlow", severity="warning", instance="a"}', value: 1 }

  - name: failures are fresh, or brief or over
    interval: 1m
    input_series:
      - *up
      - { series: 'unstrand_policy_errors{instance="a", policy="pds"}', values: 1x20 }
      - { series: 'unstrand_policy_errors{instance="b", policy="pds"}', values: _x16 1x4 }
      - { series: 'unstrand_store_failures_total{instance="a"}', values: 0x10 1x9 }
      - { series: 'unstrand_store_failures_total{instance="b"}', values: 0 1x19 }
      - { series: 'unstrand_samples_dropped_total{instance="a"}', values: 0x10 2000000x9 }
      - { series: 'unstrand_samples_dropped_total{instance="b"}', values: 2000000x10 0x9 }
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - { labels: '{alertname="UnstrandPolicyErrors", severity="warning", instance="a", policy="pds"}', value: 1 }
          - { labels: '{alertname="UnstrandStoreFailures", severity="warning", instance="a"}', value: 1 }
          - { labels: '{alertname="UnstrandSamplesDropped", severity="warning", instance="a"}', value: 1 }

  - name: a stop lasts four hours, or a little less
    interval: 5m
    input_series:
      - *up
      - { series: 'unstrand_mode{instance="a", mode="stopped"}', values: 1x48 }
      - { series: 'unstrand_mode{instance="b", mode="stopped"}', values: _ 1x47 }
    promql_expr_test:
      - expr: *firing
        eval_time: 4h
        exp_samples:
          - { labels: '{alertname="UnstrandStoppedForLong", severity="warning", instance="a", mode="stopped"}', value: 1 }

  - name: indices are 18 hours old or 17, and hall `c` has none
    interval: 5m
    input_series:
      - *up
      - { series: 'unstrand_info{instance="a"}', values: 1x72 }
      - { series: 'unstrand_info{instance="b"}', values: 1x72 }
      - { series: 'unstrand_info{instance="c"}', values: 1x72 }
      - { series: 'unstrand_indices_timestamp_seconds{instance="a"}', values: -43200x72 }
      - { series: 'unstrand_indices_timestamp_seconds{instance="b"}', values: -39600x72 }
    promql_expr_test:
      - expr: *firing
        eval_time: 6h
        exp_samples:
          - { labels: '{alertname="UnstrandIndicesStale", severity="info", instance="a"}', value: 1 }
          - { labels: '{alertname="UnstrandIndicesStale", severity="info", instance="c"}', value: 1 }
