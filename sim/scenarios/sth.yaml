description: The chiller makes 10 C water and the CDUs supply at 18 C, for equipment that takes 32 C.
duration: 4h
site:
  name: sth
  contracted_power: 100 kW
  prices: { currency: USD, per_kwh: 0.10, per_kw_month: 150, per_gpu_hour: 2, per_m3_water: 3, water_litres_per_kwh: 1.8 }
  feeds:
    - { id: ups-a, limit: 100 kW }
    - { id: ups-b, limit: 100 kW }
    - { id: pdu-1a, parent: ups-a, limit: 50 kW }
    - { id: pdu-1b, parent: ups-b, limit: 50 kW }
    - { id: pdu-2a, parent: ups-a, limit: 50 kW }
    - { id: pdu-2b, parent: ups-b, limit: 50 kW }
  cooling_loops:
    - { id: facility, supply_temp: { min: 7 C, max: 24 C, safe: 12 C }, flow: { max: 130 L/min } }
    - &cdu
      id: cdu-1
      parent: facility
      coolant: pg25
      supply_temp: { min: 17 C, max: 32 C, safe: 20 C }
      return_temp: { max: 58 C }
      flow: { min: 30 L/min, max: 75 L/min, safe: 75 L/min }
    - { <<: *cdu, id: cdu-2 }
  racks:
    - { id: r01, feeds: [pdu-1a, pdu-1b], cooling_loop: cdu-1 }
    - { id: r02, feeds: [pdu-1a, pdu-1b], cooling_loop: cdu-1 }
    - { id: r03, feeds: [pdu-2a, pdu-2b], cooling_loop: cdu-2 }
    - { id: r04, feeds: [pdu-2a, pdu-2b], cooling_loop: cdu-2 }
  nodes:
    - &node { id: "n[01-04]", rack: r01, gpus: 8, overhead: 1.5 kW, gpu_clock: 1980 MHz,
              gpu_cap: { min: 200 W, max: 700 W, safe: 590 W }, gpu_temp: { max: 85 C },
              gpu_memory_temp: { max: 95 C } }
    - { <<: *node, id: "n[05-08]", rack: r02 }
    - { <<: *node, id: "n[09-12]", rack: r03 }
    - { <<: *node, id: "n[13-16]", rack: r04 }
cooling_loops:
  facility: { supply_temp: 10 C }
  "cdu-[1-2]": { supply_temp: 18 C, flow: 53 L/min }
nodes:
  "n[01-16]": { gpu_cap: 590 W }
workloads:
  - { load: 1.3 }
compare: { oracle: cooling }
