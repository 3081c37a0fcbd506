description: An air-cooled room in which exhaust air leaks back into two racks, and the scheduler fills those first.
duration: 4h
site:
  name: nats
  contracted_power: 135 kW
  prices: { currency: USD, per_kwh: 0.10, per_kw_month: 150, per_gpu_hour: 2, per_m3_water: 3, water_litres_per_kwh: 1.8 }
  feeds:
    - { id: pdu-a, limit: 135 kW }
    - { id: pdu-b, limit: 135 kW }
  cooling_loops:
    - { id: room, medium: air, supply_temp: { min: 18 C, max: 27 C, safe: 24 C }, flow: { max: 24000 cfm } }
  racks:
    - &rack { id: r01, feeds: [pdu-a, pdu-b], cooling_loop: room, zone: west }
    - { <<: *rack, id: r02 }
    - { <<: *rack, id: r03, zone: east }
    - { <<: *rack, id: r04, zone: east }
  nodes:
    - &node { id: "n[01-04]", rack: r01, gpus: 8, overhead: 2.8 kW, gpu_clock: 1980 MHz,
              gpu_cap: { min: 200 W, max: 700 W, safe: 700 W }, gpu_temp: { max: 85 C },
              gpu_memory_temp: { max: 95 C } }
    - { <<: *node, id: "n[05-08]", rack: r02 }
    - { <<: *node, id: "n[09-12]", rack: r03 }
    - { <<: *node, id: "n[13-16]", rack: r04 }
racks:
  "r[01-02]": { recirculation: 24 K }
workloads:
  - { load: 0.5 }
