# Two busy racks of 32 GPUs. Two GPUs in r1 are at their limit, and draw 200 W less than their caps.
site:
  racks: [{ id: r1 }, { id: r2 }]
  nodes:
    - { id: "n[1-4]", rack: r1, gpus: 8, gpu_cap: { max: 700 W }, gpu_temp: { max: 85 C } }
    - { id: "n[5-8]", rack: r2, gpus: 8, gpu_cap: { max: 700 W }, gpu_temp: { max: 85 C } }
series:
  "n[1-8]/gpu[0-7].util": 95% for 15m
  "n[1-8]/gpu[0-7].power": 700 W
  "n[1-8]/gpu[0-7].temp": 74.5 C
  "n[1-8]/gpu[0-7].thermal_throttle": 0
  "n1/gpu[0-1].thermal_throttle": 1
  "n1/gpu[0-1].power": 500 W
  "n1/gpu[0-1].temp": 85 C

cases:
  - name: heat slows two GPUs, while another rack runs over 10 K cooler
    expect:
      findings: [{ pattern: UTT, entity: r1, stranded: 400 W, message: r2 runs 10.5 K cooler }] # 2 * 200 W
      proposals: [{ kind: placement, target: r1, value: 0 }, { kind: placement, target: r2, value: 0.5 }]

  - name: a spread under 10 K is no imbalance
    series:
      "n[5-8]/gpu[0-7].temp": 75.5 C
    expect:
      findings: []
      proposals: [{ kind: placement, target: r2, value: 0.5 }]

  - name: throttling in under 5% of a rack is no finding
    series:
      n1/gpu1.thermal_throttle: 0 for 7m, 1 for 10m
    expect:
      - { at: 15m, findings: [], proposals: [{ kind: placement, target: r2, value: 0.5 }] } # 1.53 GPUs, against 1.6
      - { at: 17m, findings: [{ pattern: UTT, entity: r1 }] } # 1.67

  - name: without the throttle flag, a rack within 3 K of its limit must have clocks 3% below the hall's
    series:
      "n[1-8]/gpu[0-7].thermal_throttle": unmapped
      "n1/gpu[0-1].temp": 82.5 C for 40m, 81.5 C for 50m
      "n[5-8]/gpu[0-7].temp": 70 C
      "n[1-4]/gpu[0-7].clock": 1870 MHz for 20m, 1860 MHz
      "n[5-8]/gpu[0-7].clock": 1980 MHz
    expect:
      - { at: 15m, findings: [] } # 1870 is 97.1% of 1925
      - at: 40m # 1860 is 96.9% of 1920
        findings: [{ pattern: UTT, entity: r1 }]
        proposals: [{ kind: placement, target: r1, value: 0 }, { kind: placement, target: r2, value: 0.5 }]
      - { at: 90m, findings: [] }

  - name: jobs are kept away after the throttling ends, until the rack has thermal margin again
    series:
      "n1/gpu[0-1].thermal_throttle": 1 for 20m, 0
      r1.thermal_margin: -0.5 K for 45m, 0.5 K
    expect:
      - at: 40m
        findings: []
        proposals: [{ kind: placement, target: r1, value: 0 }, { kind: placement, target: r2, value: 0.5 }]
      - { at: 50m, findings: [], proposals: [{ kind: placement, target: "r[1-2]", value: 0.5 }] }

  - name: with a silent throttle flag, it abstains
    series:
      "n[1-8]/gpu[0-7].thermal_throttle": missing
    expect: { findings: [], proposals: [], abstained: [r1, r2] }

  - name: when the cooler rack falls silent, it abstains and the finding stays
    series:
      "n[5-8]/gpu[0-7].temp": 74.5 C for 20m, missing for 5m
    expect: { findings: [{ pattern: UTT, entity: r1 }], abstained: [r1] }
