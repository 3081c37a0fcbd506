description: >-
  65 air-cooled nodes on feeds that carry 50 at their measured peak, and 41 by their nameplate.
  Training and inference share them, and jobs always wait.
duration: 4h
site:
  name: dense
  contracted_power: 420 kW
  prices: { currency: USD, per_kwh: 0.10, per_kw_month: 150, per_gpu_hour: 2, per_m3_water: 3, water_litres_per_kwh: 1.8 }
  feeds:
    - { id: busway-a, limit: 420 kW }
    - { id: busway-b, limit: 420 kW }
  cooling_loops:
    - { id: room, medium: air, supply_temp: { min: 18 C, max: 25 C, safe: 24 C }, flow: { max: 74000 cfm } }
  racks:
    - &rack { id: r01, feeds: [busway-a, busway-b], cooling_loop: room }
    - { <<: *rack, id: r02 }
    - { <<: *rack, id: r03 }
    - { <<: *rack, id: r04 }
    - { <<: *rack, id: r05 }
    - { <<: *rack, id: r06 }
    - { <<: *rack, id: r07 }
    - { <<: *rack, id: r08 }
    - { <<: *rack, id: r09 }
    - { <<: *rack, id: r10 }
    - { <<: *rack, id: r11 }
    - { <<: *rack, id: r12 }
    - { <<: *rack, id: r13 }
  nodes:
    - &node { id: "n[01-05]", rack: r01, gpus: 8, overhead: 2.8 kW, idle_overhead: 1.1 kW, gpu_clock: 1980 MHz,
              gpu_cap: { min: 200 W, max: 700 W, safe: 510 W }, gpu_temp: { max: 85 C },
              gpu_memory_temp: { max: 95 C } }
    - { <<: *node, id: "n[06-10]", rack: r02 }
    - { <<: *node, id: "n[11-15]", rack: r03 }
    - { <<: *node, id: "n[16-20]", rack: r04 }
    - { <<: *node, id: "n[21-25]", rack: r05 }
    - { <<: *node, id: "n[26-30]", rack: r06 }
    - { <<: *node, id: "n[31-35]", rack: r07 }
    - { <<: *node, id: "n[36-40]", rack: r08 }
    - { <<: *node, id: "n[41-45]", rack: r09 }
    - { <<: *node, id: "n[46-50]", rack: r10 }
    - { <<: *node, id: "n[51-55]", rack: r11 }
    - { <<: *node, id: "n[56-60]", rack: r12 }
    - { <<: *node, id: "n[61-65]", rack: r13 }
  act:
    power_cap: { mode: auto, power_mode: measured }
nodes:
  # About the highest cap at which all GPUs together cannot overload a feed. `best_fixed` finds it for each seed.
  "n[01-65]": { gpu_cap: 528 W }
workloads:
  - { load: 1.3, inference: 0.2, offered: [0.4, 0.8], largest_job: 2 }
compare: { nameplate: 10.2 kW, measured_peak: 8.4 kW, oracle: caps }
