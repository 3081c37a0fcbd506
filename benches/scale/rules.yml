# As much of the roll-ups and policies as the GPUs' own readings give, at the same intervals.
groups:
  - name: roll-ups
    interval: 5s
    rules:
      - { record: "node:gpu_temp", expr: "max by (row, rack, instance) (DCGM_FI_DEV_GPU_TEMP)" }
      - { record: "node:gpu_power", expr: "sum by (row, rack, instance) (DCGM_FI_DEV_POWER_USAGE)" }
      - { record: "node:gpu_util", expr: "avg by (row, rack, instance) (DCGM_FI_DEV_GPU_UTIL)" }
      - { record: "node:idle_gpus", expr: "sum by (row, rack, instance) (DCGM_FI_DEV_GPU_UTIL < bool 5)" }
      - { record: "node:throttled_gpus", expr: "sum by (row, rack, instance) (DCGM_FI_DEV_CLOCKS_EVENT_REASONS >= bool 32)" }
      - { record: "node:pinned_gpus", expr: "sum by (row, rack, instance) (DCGM_FI_DEV_CLOCKS_EVENT_REASONS == bool 4)" }
      - { record: "node:unused_power", expr: "sum by (row, rack, instance) (DCGM_FI_DEV_ENFORCED_POWER_LIMIT) - node:gpu_power" }
      - { record: "rack:gpu_temp", expr: "max by (row, rack) (node:gpu_temp)" }
      - { record: "rack:gpu_power", expr: "sum by (row, rack) (node:gpu_power)" }
      - { record: "rack:idle_gpus", expr: "sum by (row, rack) (node:idle_gpus)" }
      - { record: "rack:throttled_gpus", expr: "sum by (row, rack) (node:throttled_gpus)" }
      - { record: "rack:pinned_gpus", expr: "sum by (row, rack) (node:pinned_gpus)" }
      - { record: "row:unused_power", expr: "sum by (row) (node:unused_power)" }
  - name: policies
    interval: 1m
    rules:
      - alert: UTT
        expr: >-
          avg_over_time(rack:throttled_gpus[15m]) > 3.2 and
          max_over_time(rack:gpu_temp[15m]) - on (row) group_left min by (row) (max_over_time(rack:gpu_temp[15m])) > 10
      - alert: NATS
        expr: max_over_time(rack:gpu_temp[15m]) > 80 and avg_over_time(rack:idle_gpus[15m]) < 57
      - alert: PCB
        expr: avg_over_time(rack:pinned_gpus[1h]) > 0.25 * (64 - avg_over_time(rack:idle_gpus[1h]))
      - alert: STH
        expr: max by (row) (max_over_time(rack:gpu_temp[30m])) < 77
      - alert: BSI
        expr: avg_over_time(node:throttled_gpus[15m]) > 0.1
