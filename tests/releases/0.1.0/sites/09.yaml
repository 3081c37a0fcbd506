name: hall-a
contracted_power: 800 kW
feeds:
  - { id: ups-a, limit: 400 kW, other_load: 90 kW }
  - { id: ups-b, limit: 400 kW, other_load: 90 kW }
  - { id: pdu-a, parent: ups-a, limit: 56.5 kW, static_cap: 37 kW }
  - { id: pdu-b, parent: ups-b, limit: 80 A, voltage: 415 V, phases: 3, power_factor: 0.98 }
cooling_loops:
  - id: cdu-1
    coolant: pg25
    supply_temp: { min: 18 C, max: 32 C, safe: 24 C }
    return_temp: { max: 55 C }
    flow: { min: 30 L/min, max: 90 L/min, safe: 90 L/min }
racks:
  - { id: r01, feeds: [pdu-a, pdu-b], cooling_loop: cdu-1 }
nodes:
  - { id: "n[01-08]", rack: r01, gpus: 8, overhead: 1.5 kW,
      gpu_cap: { min: 200 W, max: 700 W, safe: 450 W }, gpu_temp: { max: 85 C } }
sources:
  - id: meters
    kind: modbus
    address: 127.0.0.1:5020
    points:
      pdu-a.power: { holding: 3059, type: f32, unit: kW }
      pdu-b.power: { holding: 3159, type: f32, unit: kW }
  - id: bms
    kind: mqtt
    address: 127.0.0.1:1883
    points:
      cdu-1.supply_temp: { topic: bms/cdu1, json: /supply, unit: F }
      cdu-1.return_temp: { topic: bms/cdu1, json: /return, unit: F }
      cdu-1.flow: { topic: bms/cdu1, json: /flow, unit: gpm }
      site.dew_point: { topic: bms/dew_point, unit: C }
  - { id: local, kind: nvml, node: n01 }
params:
  pds: { margin: 0.05 }
