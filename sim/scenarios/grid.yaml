description: >-
  A busy hall, filled by its nodes' measured peak, is told to draw a quarter less for three hours.
  A third of it runs jobs of top priority.
duration: 4h
site:
  name: grid
  contracted_power: 252 kW
  prices: { currency: USD, per_kwh: 0.10, per_kw_month: 150, per_gpu_hour: 2, per_m3_water: 3, water_litres_per_kwh: 1.8 }
  feeds:
    - { id: busway-a, limit: 252 kW }
    - { id: busway-b, limit: 252 kW }
  cooling_loops:
    - { id: room, medium: air, supply_temp: { min: 18 C, max: 25 C, safe: 24 C }, flow: { max: 45000 cfm } }
  racks:
    - &rack { id: r01, feeds: [busway-a, busway-b], cooling_loop: room }
    - { <<: *rack, id: r02 }
    - { <<: *rack, id: r03 }
    - { <<: *rack, id: r04 }
    - { <<: *rack, id: r05 }
    - { <<: *rack, id: r06 }
  nodes:
    - &node { id: "n[01-05]", rack: r01, gpus: 8, overhead: 2.8 kW, idle_overhead: 1.1 kW, gpu_clock: 1980 MHz,
              gpu_cap: { min: 200 W, max: 700 W, safe: 700 W }, gpu_temp: { max: 85 C },
              gpu_memory_temp: { max: 95 C } }
    - { <<: *node, id: "n[06-10]", rack: r02 }
    - { <<: *node, id: "n[11-15]", rack: r03 }
    - { <<: *node, id: "n[16-20]", rack: r04 }
    - { <<: *node, id: "n[21-25]", rack: r05 }
    - { <<: *node, id: "n[26-30]", rack: r06 }
  act:
    power_cap: { mode: auto }
workloads:
  - { nodes: "n[01-10]", load: 1.3, priority: 10 }
  - { nodes: "n[11-30]", load: 1.3 }
grid_event: { at: 30m, lasts: 3h, share: 0.75 }
