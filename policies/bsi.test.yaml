# A training job on two nodes. The GPUs of n1 compute for 90% of each step, and those of n2 are done after 80%.
site:
  racks: [{ id: r1 }]
  nodes: [{ id: "n[1-2]", rack: r1, gpus: 8, gpu_cap: { max: 700 W } }]
jobs: [{ id: train, nodes: "n[1-2]" }]
series:
  "n[1-2]/gpu[0-7].util": 100% for 15m
  "n[1-2]/gpu[0-7].power_cap": 700 W
  "n[1-2]/gpu[0-7].power": 500 W
  "n[1-2]/gpu[0-7].thermal_throttle": 0
  "n1/gpu[0-7].sm_active": 90%
  "n2/gpu[0-7].sm_active": 80%

cases:
  - name: a node that its cap slows is given the highest cap
    series:
      "n1/gpu[0-7].power_cap": 500 W
    expect:
      findings: [{ pattern: BSI, entity: n1, stranded: 560 W, message: its cap holds it back }] # 8 * 700 W * 0.1
      proposals: [{ kind: power_cap, target: n1, value: 700 W }]

  - name: a node that heat slows is given no higher cap
    series:
      "n1/gpu[0-7].power_cap": 500 W
      n1/gpu0.thermal_throttle: 1
    expect:
      findings: [{ pattern: BSI, entity: n1, stranded: 560 W, message: heat throttles it }]
      proposals: []

  - name: a cap that holds its peers back as well is not the cause
    series:
      "n[1-2]/gpu[0-7].power_cap": 500 W
    expect:
      findings: [{ pattern: BSI, entity: n1, stranded: 400 W, message: neither heat nor its cap }] # 8 * 500 W * 0.1
      proposals: []

  - name: a cap that is well below those of its pinned peers is the cause
    series:
      "n1/gpu[0-7].power_cap": 500 W
      "n2/gpu[0-7].power_cap": 550 W
      "n2/gpu[0-7].power": 550 W
    expect:
      findings: [{ pattern: BSI, entity: n1, stranded: 440 W, remedy: the same GPU cap }] # 8 * 550 W * 0.1

  - name: without the throttle flag, a slow node near its temperature limit is not one to drain
    site:
      nodes: [{ id: "n[1-2]", rack: r1, gpus: 8, gpu_cap: { max: 700 W }, gpu_temp: { max: 85 C } }]
    series:
      "n[1-2]/gpu[0-7].thermal_throttle": unmapped
      "n1/gpu[0-7].temp": 83 C
      "n2/gpu[0-7].temp": 65 C
    expect:
      findings: [{ pattern: BSI, entity: n1, remedy: Restore the cooling of n1 }]

  - name: a loss under 4% of the node's GPU time is no finding
    series:
      "n2/gpu[0-7].sm_active": 86.2% for 20m, 85.8% for 20m
    expect:
      - { at: 11m, findings: [], abstained: [n1, n2] } # too little of the 15 minutes is known
      - { at: 15m, findings: [], proposals: [] }
      - { at: 40m, findings: [{ pattern: BSI, entity: n1, stranded: 235 W }], proposals: [] } # 8 * 700 W * 0.042

  - name: GPUs that do not advance in step wait for nobody
    jobs: [{ id: serve, nodes: "n[1-2]", training: false }]
    expect: { findings: [], proposals: [] }

  - name: without the GPUs' utilisation, it abstains
    series:
      "n1/gpu[0-7].power_cap": 500 W
      "n[1-2]/gpu[0-7].util": missing for 15m
    expect: { findings: [], proposals: [], abstained: [n1, n2] }

  - name: with neither a sign of computing nor a clock, it abstains
    series:
      "n[1-2]/gpu[0-7].sm_active": missing
    expect: { findings: [], proposals: [], abstained: [n1, n2] }
