# 64 GPUs are pinned at caps of 500 W, and could take 700 W. Of the feed's 100 kW, 5 kW are never claimed.
site:
  feeds: [{ id: pdu, limit: 100 kW, other_load: 50 kW }]
  racks: [{ id: r1, feeds: [pdu] }]
  nodes:
    - { id: "n[1-8]", rack: r1, gpus: 8, overhead: 2 kW,
        gpu_cap: { min: 200 W, max: 700 W, safe: 500 W }, gpu_temp: { max: 85 C } }
series:
  pdu.power: 50 kW for 1h
  "n[1-8]/gpu[0-7].power_cap": 500 W
  "n[1-8]/gpu[0-7].power": 500 W
  "n[1-8]/gpu[0-7].util": 95%
  "n[1-8]/gpu[0-7].temp": 60 C

cases:
  - name: a quarter of the GPUs are pinned, on a feed with watts to spare
    series:
      "n[3-8]/gpu[0-7].power": 400 W
    expect:
      findings: [{ pattern: PCB, entity: r1, stranded: 3.2 kW, message: 16 of its 64 GPUs }] # 16 * (700 - 500) W
      proposals: [{ kind: power_cap, target: r1, value: 700 W }]

  - name: fewer than a quarter are no finding
    series:
      "n[3-8]/gpu[0-7].power": 400 W
      n2/gpu7.power: 400 W
    expect: { findings: [], proposals: [] }

  - name: the feed must have had 25 W for each pinned GPU for a whole hour
    series:
      pdu.power: 93 kW for 1h, 92.8 kW for 65m
    expect:
      - { at: 55m, findings: [], proposals: [] } # (100 - 93 - 5) kW / 1.3 is 24 W each
      - { at: 115m, findings: [], proposals: [] }
      - at: 125m
        findings: [{ pattern: PCB, entity: r1, stranded: 1692 W }] # (100 - 92.8 - 5) kW / 1.3 is 26 W each
        proposals: [{ kind: power_cap, target: r1, value: 700 W }]

  - name: GPUs need some thermal margin to use higher caps
    series:
      r1.thermal_margin: -0.5 K for 1h, 0.5 K for 1h
    expect:
      - { at: 55m, findings: [], proposals: [] }
      - { at: 2h, findings: [{ pattern: PCB, entity: r1, stranded: 12.8 kW }] } # 64 * (700 - 500) W

  - name: where power is shared, the highest caps are proposed without a finding
    site:
      act: { power_cap: { mode: dry-run, share: true } }
    series:
      "n[1-8]/gpu[0-7].power": 400 W
    expect:
      findings: []
      proposals: [{ kind: power_cap, target: r1, value: 700 W }]

  - name: without a reading of the feed, it abstains
    series:
      pdu.power: missing for 1h
    expect: { findings: [], proposals: [], abstained: [r1] }

  - name: with dead thermometers, it abstains
    series:
      "n[1-8]/gpu[0-7].temp": missing
    expect: { findings: [], proposals: [], abstained: [r1] }

  - name: behind a catcher, a full feed borrows nothing from an emptier one
    site:
      feeds: [{ id: pdu, limit: 52 kW }, { id: pdu-b, limit: 100 kW }, { id: spare, limit: 100 kW, catcher: true }]
      racks: [{ id: r1, feeds: [pdu, spare] }, { id: r2, feeds: [pdu-b, spare] }]
    series:
      pdu.power: 48 kW for 1h
      pdu-b.power: 10 kW
      spare.power: 0 kW
    expect: { findings: [], proposals: [] }
