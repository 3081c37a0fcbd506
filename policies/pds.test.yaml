# 64 GPUs draw 400 W each under caps of 500 W. Of the feed's 100 kW, 5 kW are never claimed.
site:
  feeds: [{ id: pdu, limit: 100 kW, other_load: 50 kW }]
  racks: [{ id: r1, feeds: [pdu] }]
  nodes: [{ id: "n[1-8]", rack: r1, gpus: 8, overhead: 2 kW, gpu_cap: { max: 700 W } }]
series:
  pdu.power: 45 kW for 1h
  "n[1-8]/gpu[0-7].power_cap": 500 W
  "n[1-8]/gpu[0-7].power": 400 W
  "n[1-8]/gpu[0-7].util": 90%
  "n[1-8]/gpu[0-7].thermal_throttle": 0

cases:
  - name: a feed strands what its peak leaves, though a few GPUs reach their caps
    series:
      pdu.power: 45 kW for 30m, 60 kW for 5m, 45 kW for 25m
      "n1/gpu[0-5].power": 500 W
    expect:
      findings: [{ pattern: PDS, entity: pdu, stranded: 35 kW }] # 100 - 60 - 5
      proposals: [{ kind: power_cap, target: pdu, value: 700 W }]

  - name: once a tenth of the GPUs reach their caps, all count at their caps
    series:
      "n1/gpu[0-6].power": 500 W
    expect:
      findings: [{ pattern: PDS, entity: pdu, stranded: 42.59 kW }] # 100 - 45 - 5 - 1.3 * 57 * 0.1

  - name: what idle and throttled GPUs would draw is not stranded
    series:
      "n[1-2]/gpu[0-7].util": 0%
      "n[1-2]/gpu[0-7].power": 100 W
      "n3/gpu[0-7].thermal_throttle": 1
    expect:
      findings: [{ pattern: PDS, entity: pdu, stranded: 40.64 kW }] # 100 - 45 - 5 - 1.3 * (16 * 0.4 + 8 * 0.1)

  - name: under a tenth of the limit is no finding
    series:
      pdu.power: 85.5 kW for 1h # 100 - 85.5 - 5 is 9.5
    expect: { findings: [], proposals: [] }

  - name: a tenth of the limit must stay unclaimed for a whole hour
    series:
      pdu.power: 85.5 kW for 1h, 84.5 kW for 65m
    expect:
      - { at: 115m, findings: [], proposals: [] }
      - { at: 125m, findings: [{ pattern: PDS, entity: pdu, stranded: 10.5 kW }] }

  - name: redundant feeds strand only what is left with one of them lost, and count it once
    site:
      feeds: [{ id: pdu, limit: 100 kW }, { id: pdu-b, limit: 100 kW }]
      racks: [{ id: r1, feeds: [pdu, pdu-b] }]
    series:
      pdu.power: 20 kW for 1h
      pdu-b.power: 20 kW
    expect:
      findings: [{ pattern: PDS, entity: pdu, stranded: 55 kW, message: even with a partner lost }] # 100 - 2 * 20 - 5

  - name: the contract limits the room as a feed does
    site:
      contracted_power: 80 kW
    expect:
      findings: [{ pattern: PDS, entity: pdu, stranded: 31 kW }] # 80 - 45 - 4

  - name: with a catcher behind them, two feeds each strand all of their own room
    site:
      feeds: [{ id: pdu, limit: 100 kW }, { id: pdu-b, limit: 100 kW }, { id: spare, limit: 100 kW, catcher: true }]
      racks: [{ id: r1, feeds: [pdu, spare] }, { id: r2, feeds: [pdu-b, spare] }]
    series:
      pdu-b.power: 45 kW
      spare.power: 0 kW
    expect:
      findings: [{ pattern: PDS, entity: pdu, stranded: 100 kW }] # 2 * (100 - 45 - 5)

  - name: while a feed is on battery, it offers nothing
    series:
      pdu.on_battery: 1
    expect: { findings: [], proposals: [] }

  - name: when the meter dies, the finding stays open and the higher caps are withdrawn
    series:
      pdu.power: 45 kW for 1h, missing for 5m
    expect:
      - { at: 55m, proposals: [{ kind: power_cap, target: pdu, value: 700 W }] }
      - { at: 65m, findings: [{ pattern: PDS, entity: pdu, stranded: 50 kW }], proposals: [], abstained: [pdu] }

  - name: without a reading of the feed, it abstains
    series:
      pdu.power: missing for 1h
    expect: { findings: [], proposals: [], abstained: [pdu] }
