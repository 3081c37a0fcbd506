# Heat slows all 32 GPUs of r1, by 100 W each. In another room, r2 has 5.2 K of margin and four free GPUs.
site:
  cooling_loops: [{ id: east, medium: air }, { id: west, medium: air }]
  racks: [{ id: r1, cooling_loop: east }, { id: r2, cooling_loop: west }]
  nodes:
    - { id: "n[1-4]", rack: r1, gpus: 8, gpu_cap: { max: 700 W }, gpu_temp: { max: 85 C } }
    - { id: "n[5-8]", rack: r2, gpus: 8, gpu_cap: { max: 700 W }, gpu_temp: { max: 85 C } }
series:
  "n[1-8]/gpu[0-7].util": 95% for 15m
  "n[1-4]/gpu[0-7].power": 600 W
  "n[1-4]/gpu[0-7].temp": 85 C
  "n[1-4]/gpu[0-7].thermal_throttle": 1
  "n[5-8]/gpu[0-7].power": 700 W
  "n[5-8]/gpu[0-7].temp": 79.8 C
  "n8/gpu[0-3].util": 0%
  "n8/gpu[0-3].power": 80 W
  "n8/gpu[0-3].temp": 30 C

cases:
  - name: jobs are kept from a hot rack while a cool one has room, and until it has 5 K of margin itself
    series:
      r1.thermal_margin: -3 K for 20m, 4.8 K for 20m, 5.2 K for 20m
    expect:
      - { at: 11m, findings: [], abstained: [r1, r2] } # too little of the 15 minutes is known
      - at: 15m
        findings: [{ pattern: NATS, entity: r1, stranded: 400 W, message: room for 4 of them }] # 4 * 100 W
        proposals: [{ kind: placement, target: r1, value: 0 }, { kind: placement, target: r2, value: 0.5 }]
      - at: 38m
        findings: []
        proposals: [{ kind: placement, target: r1, value: 0 }, { kind: placement, target: r2, value: 0.5 }]
      - { at: 60m, findings: [], proposals: [{ kind: placement, target: "r[1-2]", value: 0.5 }] }

  - name: a rack that would be too hot at its caps must also have run within 5 K of its limit
    series:
      "n[1-4]/gpu[0-7].temp": 79.8 C for 20m, 80.2 C for 5m
    expect:
      - { at: 15m, findings: [], proposals: [{ kind: placement, target: r2, value: 0.5 }] }
      - { at: 25m, findings: [{ pattern: NATS, entity: r1, stranded: 400 W }] }

  - name: a rack with under 5 K of margin is no place to move to
    series:
      n5/gpu0.temp: 80.2 C
    expect: { findings: [], proposals: [] }

  - name: room for under a tenth of the hot rack's GPUs is no finding
    series:
      n8/gpu3.util: 95% for 13m, 0% for 4m
    expect:
      - { at: 15m, findings: [], proposals: [{ kind: placement, target: r2, value: 0.5 }] } # 3.13 are free, against 3.2
      - { at: 17m, findings: [{ pattern: NATS, entity: r1, stranded: 400 W }] } # 3.27, and of late all four

  - name: GPUs that stay free while a job waits are of no use
    jobs: [{ id: big, gpus: 8 }]
    expect:
      findings: []
      proposals: [{ kind: placement, target: r2, value: 0.5 }]

  - name: work cannot move to another partition
    site:
      racks: [{ id: r1, cooling_loop: east, partition: train }, { id: r2, cooling_loop: west, partition: serve }]
    expect:
      findings: []
      proposals: [{ kind: placement, target: r2, value: 0.5 }]

  - name: on a shared liquid loop, a rack with untried GPUs is cool if its thermometers say so
    site:
      cooling_loops: [{ id: cdu }]
      racks: [{ id: r1, cooling_loop: cdu }, { id: r2, cooling_loop: cdu }]
    expect:
      findings: [{ pattern: NATS, entity: r1, stranded: 400 W }]
      proposals: [{ kind: placement, target: r1, value: 0 }]

  - name: without the GPUs' temperatures, it abstains
    series:
      "n[1-8]/gpu[0-7].temp": missing
    expect: { findings: [], proposals: [], abstained: [r1, r2] }

  - name: when the cool rack falls silent, it abstains and the finding stays
    series:
      "n[5-8]/gpu[0-7].temp": 79.8 C for 20m, missing for 5m
      "n8/gpu[0-3].temp": 30 C for 20m, missing for 5m
    expect: { findings: [{ pattern: NATS, entity: r1 }], abstained: [r1, r2] }
