# 200 L/min of water warm by 5 K, so half of that flow would carry the 69.4 kW at the design rise of 10 K.
# The pump draws 200 / 60 * 250 kPa / 0.65 = 1282 W.
# At a share s of the flow, it saves 1282 W * 0.95 * (1 - 0.3 * s - 0.7 * s^3).
site:
  cooling_loops: [{ id: cdu, flow: { min: 50 L/min, max: 200 L/min, safe: 200 L/min } }]
series:
  cdu.supply_temp: 25 C for 30m
  cdu.return_temp: 30 C
  cdu.flow: 200 L/min

cases:
  - name: a loop pumps twice what its heat needs
    expect:
      findings: [{ pattern: LCFM, entity: cdu, wasted: 929 W }] # s = 0.5
      proposals: [{ kind: flow, target: cdu, value: 100 L/min }]

  - name: a loop with next to no heat keeps its lowest flow
    series:
      cdu.return_temp: 25.5 C
    expect:
      findings: [{ pattern: LCFM, entity: cdu, wasted: 1113 W }] # s = 0.25
      proposals: [{ kind: flow, target: cdu, value: 50 L/min }]

  - name: the flow stays as it is until over a quarter of it is spare
    series:
      cdu.return_temp: 32.6 C for 35m, 32.4 C for 35m
    expect:
      - { at: 30m, findings: [], proposals: [{ kind: flow, target: cdu, value: 200 L/min }] } # s = 0.76
      - at: 70m
        findings: [{ pattern: LCFM, entity: cdu, wasted: 602 W }] # s = 0.74
        proposals: [{ kind: flow, target: cdu, value: 148 L/min }]

  - name: a saving under 0.5% of the heat is no finding
    series:
      cdu.dp: 90 kPa for 35m, 100 kPa for 5m
    expect:
      - { at: 30m, findings: [] } # 929 W * 90 / 250 = 334 W, against 347 W
      - { at: 40m, findings: [{ pattern: LCFM, entity: cdu, wasted: 371 W }] }

  - name: the GPUs must have kept over 5 K of margin for half an hour
    series:
      cdu.thermal_margin: 4.8 K for 30m, 5.2 K for 35m
    expect:
      - { at: 55m, findings: [] }
      - { at: 65m, findings: [{ pattern: LCFM, entity: cdu, wasted: 929 W }] }

  - name: a lowered flow rises once the heat needs a tenth more, as far as its safe value
    series:
      cdu.flow: 100 L/min
      cdu.return_temp: 35.8 C for 35m, 36.2 C for 5m, 50 C for 2m, 35 C for 7m
    expect:
      - { at: 30m, findings: [], proposals: [{ kind: flow, target: cdu, value: 100 L/min }] } # it needs 108
      - { at: 36m, findings: [], proposals: [{ kind: flow, target: cdu, value: 112 L/min }] }
      - { at: 41m, findings: [], proposals: [{ kind: flow, target: cdu, value: 200 L/min }] } # it needs 250
      - { at: 46m, proposals: [{ kind: flow, target: cdu, value: 200 L/min }] } # a peak counts for 5 minutes
      - { at: 48m, proposals: [{ kind: flow, target: cdu, value: 100 L/min }] }

  - name: without the return temperature, it abstains
    series:
      cdu.return_temp: missing
    expect: { findings: [], proposals: [], abstained: [cdu] }
