description: >-
  Two rows with all nine patterns. The liquid-cooled row is capped low, kept cold and over-pumped, and has
  slow uplinks, a faulty node and jobs that ask for too much.
  In the air-cooled row, the scheduler fills a hot rack first.
duration: 4h
site:
  name: hall-a
  contracted_power: 204 kW
  prices: { currency: USD, per_kwh: 0.10, per_kw_month: 150, per_gpu_hour: 2, per_m3_water: 3, water_litres_per_kwh: 1.8 }
  feeds:
    - { id: liquid-a, limit: 108 kW, static_cap: 72 kW }
    - { id: liquid-b, limit: 108 kW, static_cap: 72 kW }
    - { id: air-a, limit: 96 kW }
    - { id: air-b, limit: 96 kW }
  cooling_loops:
    - { id: facility, supply_temp: { min: 7 C, max: 24 C, safe: 12 C }, flow: { max: 130 L/min } }
    - id: cdu-1
      parent: facility
      coolant: pg25
      supply_temp: { min: 17 C, max: 32 C, safe: 20 C }
      return_temp: { max: 58 C }
      flow: { min: 60 L/min, max: 150 L/min, safe: 150 L/min }
    - { id: room, medium: air, supply_temp: { min: 18 C, max: 27 C, safe: 24 C }, flow: { max: 18000 cfm } }
  racks:
    - &liquid { id: r01, feeds: [liquid-a, liquid-b], cooling_loop: cdu-1, partition: liquid }
    - { <<: *liquid, id: r02 }
    - &air { id: r03, feeds: [air-a, air-b], cooling_loop: room, partition: air }
    - { <<: *air, id: r04 }
    - { <<: *air, id: r05 }
  nodes:
    - &cold_plates { id: "n[01-08]", rack: r01, gpus: 8, overhead: 1.5 kW, gpu_clock: 1980 MHz,
                     gpu_cap: { min: 200 W, max: 700 W, safe: 420 W }, gpu_temp: { max: 85 C },
                     gpu_memory_temp: { max: 95 C } }
    - { <<: *cold_plates, id: "n[09-16]", rack: r02 }
    - &fans { id: "n[17-20]", rack: r03, gpus: 8, overhead: 2.8 kW, gpu_clock: 1980 MHz,
              gpu_cap: { min: 200 W, max: 700 W, safe: 650 W }, gpu_temp: { max: 85 C },
              gpu_memory_temp: { max: 95 C } }
    - { <<: *fans, id: "n[21-24]", rack: r04 }
    - { <<: *fans, id: "n[25-28]", rack: r05 }
cooling_loops:
  facility: { supply_temp: 10 C }
  cdu-1: { supply_temp: 18 C }
racks:
  r02: { uplink_share: 0.35 }
  r03: { recirculation: 28 K }
nodes:
  "n[01-16]": { gpu_cap: 420 W }
  n03: { gpu_cap: 420 W, speed: 0.75 }
workloads:
  - { nodes: "n[01-16]", load: 1.3, largest_job: 4, over_asking: 0.1 }
  - { nodes: "n[17-28]", load: 0.5 }
