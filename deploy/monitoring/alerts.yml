# Prometheus alert rules, for any number of halls scraped under `job_name: unstrand`, at least once a minute.
#   promtool test rules alerts.test.yml
groups:
  - name: unstrand-hall
    rules:
      - alert: UnstrandFeedOverLimit
        expr: unstrand_feed_power_watts > unstrand_feed_limit_watts
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }}: feed {{ $labels.entity }} is over its limit, at {{ $value | humanize }}W"
          description: >-
            Shed load under it now: drain nodes or lower their caps. `unstrand audit` shows whether caps were cut;
            outside `act`, unstrand only advises. If the load is not real, correct the meter's unit or the feed's `limit`.

      - alert: UnstrandShortfall
        expr: unstrand_shortfall_watts > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }}: feed {{ $labels.feed }} could pass its limit by {{ $value | humanize }}W at the lowest caps"
          description: >-
            Caps cannot protect this feed. Power nodes off or move them to another. `shortfalls` in
            /api/v1/recommendations says whether it takes the loss of a partner.

      - alert: UnstrandControllerCritical
        expr: unstrand_alerts{kind=~"journal|limit|dew_point|leak|not_safe|temperature|other_controller"} > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }}: the controller raises `{{ $labels.kind }}`"
          description: >-
            {{ if eq $labels.kind "journal" }}The journal cannot be written, so nothing is loosened. Free or repair the disk.
            {{- else if eq $labels.kind "limit" }}Caps do not keep a limit, or `site.power_limit` is silent. Shed load, or restore that point.
            {{- else if eq $labels.kind "leak" }}The plant reports a leak. Find it; unstrand raises no flow there.
            {{- else if eq $labels.kind "not_safe" }}A device has not confirmed the safe value of a stop or a hold. Set it at the device.
            {{- else if eq $labels.kind "temperature" }}A temperature or a flow is past its limit. Check the cooling and the sensor.
            {{- else if eq $labels.kind "other_controller" }}Two controllers write to the same devices. Stop one.
            {{- else }}Liquid is too near the dew point, or its sensor has failed. Warm the supply or dry the air, and look for condensation.
            {{- end }} `unstrand audit` says where and why.

      - alert: UnstrandControllerWarning
        expr: unstrand_alerts{kind!~"journal|limit|dew_point|leak|not_safe|temperature|other_controller"} > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }}: the controller raises `{{ $labels.kind }}`"
          description: >-
            {{ if eq $labels.kind "overridden" }}Someone else changed a value. Ask why; `unstrand resume LOOP` takes a loop back.
            {{- else if eq $labels.kind "out_of_writes" }}A point has used its `writes_per_day`. Lengthen `every`, or allow more if the device can take it.
            {{- else if eq $labels.kind "agent" }}Check the broker and the node's agent.
            {{- else if eq $labels.kind "scheduler" }}The scheduler does not follow. Check that it answers and lets unstrand set node weights.
            {{- else if eq $labels.kind "redundancy" }}A feed is out, on battery, on bypass or on generator. No cap in its group rises until it is back.
            {{- else if match "refused|ignored|heartbeat" $labels.kind }}Writes do not take effect. Check that the device answers and allows remote control.
            {{- else }}The alert's own message says what to check.
            {{- end }} `unstrand audit` says where and why.

      - alert: UnstrandStoppedForLong
        expr: unstrand_mode{mode="stopped"} == 1
        for: 4h
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }}: control has been stopped for over 4 hours"
          description: >-
            The hall stays at its safe values, across restarts too. `unstrand audit` shows who stopped it and why.
            Run `unstrand resume` once that is over.

  - name: unstrand-readings
    rules:
      - alert: UnstrandSourceDown
        expr: unstrand_source_up == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }}: source {{ $labels.source }} is down"
          description: >-
            Nothing that depends on its readings is judged or loosened. `sources` in /api/v1/signals gives the error.
            Check the device, the network and the credentials.

      # Missing points are left out: a device may never offer them.
      - alert: UnstrandPointsStaleOrBad
        expr: >-
          sum without (quality) (unstrand_points{quality=~"stale|bad"})
          / sum without (quality) (unstrand_points{quality!="missing"}) > 0.1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }}: {{ $value | humanizePercentage }} of points are stale or bad"
          description: >-
            /api/v1/signals lists them with their age. For stale ones, check the source and its `stale_after`.
            For bad ones, check the sensor, its unit and its clock.

      - alert: UnstrandMeterMismatch
        expr: unstrand_entity_mismatches > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }}: the readings of {{ $labels.entity }} fail a cross-check"
          description: >-
            `mismatches` in /api/v1/findings says which. Check the meter, its unit, and that the site file lists
            all that it supplies. Most mismatches keep caps there from rising.

  - name: unstrand-daemon
    rules:
      - alert: UnstrandDown
        expr: up{job="unstrand"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }}: unstrand cannot be scraped"
          description: >-
            If the daemon is dead, nothing answers an overload: start it, and read its log. If it runs, the target's
            error in Prometheus says whether the network, the certificate or the token is at fault.

      - alert: UnstrandAbsent
        expr: absent(up{job="unstrand"})
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: Prometheus has no target in the job `unstrand`
          description: No hall is watched. Check the job's name in `scrape_configs`, and its service discovery.

      # By the count and not the last tick's time, so that clocks need not agree and a first tick that hangs counts too.
      - alert: UnstrandTicksStalled
        expr: increase(unstrand_tick_seconds_count[2m]) == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }}: the control loop has stalled"
          description: The daemon answers but decides nothing, and its readings are frozen. Keep its log, and restart it.

      # A share of the time, so that it holds for any `tick`.
      - alert: UnstrandTicksSlow
        expr: rate(unstrand_tick_seconds_sum[5m]) > 0.5
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }}: ticks take {{ $value | humanizePercentage }} of the time"
          description: >-
            The control loop is close to falling behind. Give the daemon more CPU, look at policies that changed
            lately, or lengthen `tick`.

      - alert: UnstrandPolicyErrors
        expr: unstrand_policy_errors > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }}: policy {{ $labels.policy }} fails"
          description: >-
            What it proposed falls back to safe. `policy_errors` in /api/v1/findings gives the error. Correct the
            script, and try it with `unstrand check SITE --policies DIR`.

      - alert: UnstrandStoreFailures
        expr: increase(unstrand_store_failures_total[15m]) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }}: writes to the store fail"
          description: History or audit entries are being lost. Check that the disk under `--data` is not full, read-only or slow.

      - alert: UnstrandSamplesDropped
        expr: increase(unstrand_samples_dropped_total[15m]) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }}: samples are dropped"
          description: They come faster than the daemon takes them in. Slow the source that floods it, or give it more CPU.

      # On a large site a refresh takes hours. One that fails leaves no series, hence `unless`.
      - alert: UnstrandIndicesStale
        expr: unstrand_info unless on (job, instance) (time() - unstrand_indices_timestamp_seconds < 12 * 3600)
        for: 6h
        labels: { severity: info }
        annotations:
          summary: "{{ $labels.instance }}: the indices are over 18 hours old, or have been missing for 6"
          description: >-
            Control does not depend on them. Look in the log for "the indices are left out of /metrics". If that is
            not there, the replay of the last day is slow: give the daemon more CPU.
