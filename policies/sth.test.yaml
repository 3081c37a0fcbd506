# 100 L/min of water that warms by 10 K carry 69.4 kW, for which a chiller draws a sixth: 11.56 kW.
# The GPUs run at their caps, 15 K below their limit, and 5 K of that are kept in reserve.
site:
  cooling_loops: [{ id: cdu, supply_temp: { max: 32 C }, return_temp: { max: 45 C } }]
  racks: [{ id: r1, cooling_loop: cdu }]
  nodes: [{ id: "n[1-8]", rack: r1, gpus: 8, gpu_cap: { max: 700 W }, gpu_temp: { max: 85 C } }]
series:
  cdu.supply_temp: 20 C for 30m
  cdu.return_temp: 30 C
  cdu.flow: 100 L/min
  "n[1-8]/gpu[0-7].power": 700 W
  "n[1-8]/gpu[0-7].temp": 70 C

cases:
  - name: a supply is 10 K colder than its GPUs need
    expect:
      findings: [{ pattern: STH, entity: cdu, wasted: 2.587 kW }] # 11.56 * (1 - 0.975^10)
      proposals: [{ kind: supply_temp, target: cdu, value: 30 C }]

  - name: with the chiller's meter and the wet bulb, the saving follows the lift down to its floor
    series:
      cdu.chiller_power: 10 kW
      site.wet_bulb: 25 C
    expect:
      # The lift is 25 + 12 - 20 = 17 K, and falls only to 12 K.
      findings: [{ pattern: STH, entity: cdu, wasted: 3.174 kW }] # 10 * (1 - 12 / 17 * 293 / 303)

  - name: a cool GPU that would leave under 3 K of room at its cap is no finding
    series:
      n1/gpu0.power: 350 W
      n1/gpu0.temp: 48.6 C # at its cap 20 + 2 * 28.6 = 77.2 C, which leaves 2.8 K
    expect: { findings: [], proposals: [] }

  - name: the return must have left 3 K of room for half an hour
    series:
      cdu.return_temp: 40.2 C for 30m, 39.8 C for 35m
      cdu.flow: 50 L/min
    expect:
      - { at: 55m, findings: [], proposals: [] } # it stays 2 K below its limit: 45 - 2 - 40.2 = 2.8 K
      - at: 65m
        findings: [{ pattern: STH, entity: cdu, wasted: 891 W }] # 68.7 kW / 6 * (1 - 0.975^3.2)
        proposals: [{ kind: supply_temp, target: cdu, value: 23.2 C }]

  - name: facility water may warm until it is 5 K below the loop that it cools
    site:
      cooling_loops:
        - { id: facility, supply_temp: { max: 27 C } }
        - { id: cdu, parent: facility, supply_temp: { max: 22 C } } # its own range leaves it only 2 K
    series:
      facility.supply_temp: 10 C
    expect:
      findings: [{ pattern: STH, entity: facility, message: 15.0 °C would do }]
      proposals: [{ kind: supply_temp, target: facility, value: 15 C }]

  - name: air may warm until an inlet is 1 K below its limit
    site:
      cooling_loops: [{ id: cdu, supply_temp: { max: 22 C } }, { id: room, medium: air, supply_temp: { max: 27 C } }]
      racks: [{ id: r1, cooling_loop: cdu, air_loop: room, inlet_temp: { max: 27 C } }]
    series:
      room.supply_temp: 18 C
      r1.inlet_temp: 22 C
    expect:
      findings: [{ pattern: STH, entity: room }]
      proposals: [{ kind: supply_temp, target: room, value: 22 C }] # 18 + (27 - 1 - 22)

  - name: without the GPUs' temperatures, it abstains
    series:
      "n[1-8]/gpu[0-7].temp": missing
    expect: { findings: [], proposals: [], abstained: [cdu] }

  - name: a loop saves nothing while another on the same chiller needs the water cold
    site:
      cooling_loops:
        - { id: plant, supply_temp: { max: 30 C } }
        - { id: cdu, parent: plant, approach: 4 K, supply_temp: { max: 32 C } }
        - { id: cold, parent: plant, approach: 4 K, supply_temp: { max: 20 C } }
    series:
      plant.supply_temp: 16 C
      cold.supply_temp: 20 C
    expect:
      findings: [{ pattern: STH, entity: cdu, wasted: 0 W, message: the temperature limit of cold keeps the chiller's water at 16.0 °C }]
      proposals: []
