# One job spans two racks of 16 GPUs, and the path through r2 is the slower. Its GPUs wait 30% of the time.
# Its traffic fills 12% of the links, so links that are 80% full would carry it in 15% of the time.
site:
  racks: [{ id: r1 }, { id: r2 }]
  nodes:
    - { id: "n[1-2]", rack: r1, gpus: 8, gpu_cap: { max: 700 W } }
    - { id: "n[3-4]", rack: r2, gpus: 8, gpu_cap: { max: 700 W } }
jobs: [{ id: train, nodes: "n[1-4]" }]
series:
  "n[1-4]/gpu[0-7].util": 100% for 15m
  "n[1-4]/gpu[0-7].sm_active": 70%
  "n[1-4].fabric_util": 12%
  "n[1-2].fabric_latency": 10 us
  "n[3-4].fabric_latency": 80 us

cases:
  - name: the wait is charged to the rack with the highest latency
    expect:
      - { at: 11m, findings: [], abstained: [r1, r2] } # too little of the 15 minutes is known
      - at: 15m
        findings: [{ pattern: UIB, entity: r2, stranded: 3.36 kW, message: 40% full }] # 32 * 700 W * (0.3 - 0.15)
        proposals: [{ kind: placement, target: r1, value: 0.5 }, { kind: placement, target: r2, value: 0.25 }]

  - name: without latencies, every rack of the job is named
    series:
      "n[1-4].fabric_latency": missing
    expect:
      findings: [{ pattern: UIB, entity: "r[1-2]", stranded: 1.68 kW }] # 16 * 700 W * (0.3 - 0.15) each
      proposals: [{ kind: placement, target: "r[1-2]", value: 0.25 }]

  - name: once its links are over 60% full during the wait, the rack is as good as any
    series:
      "n[1-4].fabric_util": 17.5% for 20m, 18.5% for 20m # 58%, then 62% of the wait
    expect:
      - { at: 15m, findings: [{ pattern: UIB, entity: r2, stranded: 1.82 kW }] } # 32 * 700 W * (0.3 - 0.175 / 0.8)
      - { at: 40m, findings: [], proposals: [{ kind: placement, target: "r[1-2]", value: 0.5 }] }

  - name: a loss under 2% of the rack's GPU time is no finding
    series:
      "n[1-4]/gpu[0-7].sm_active": 98.1%
      "n[1-4].fabric_util": 0.8%
    expect: { findings: [] } # 32 * (0.019 - 0.01) = 0.29 GPUs, against 0.32

  - name: one just over it is
    series:
      "n[1-4]/gpu[0-7].sm_active": 97.9%
      "n[1-4].fabric_util": 0.8%
    expect:
      findings: [{ pattern: UIB, entity: r2, stranded: 246 W }] # 32 * 700 W * (0.021 - 0.01)

  - name: without the links' traffic, it abstains
    series:
      "n[1-4].fabric_util": missing
    expect: { findings: [], proposals: [], abstained: [r1, r2] }
