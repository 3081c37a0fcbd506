name: hall-a
feeds:
  - { id: pdu-1, limit: 28 kW, ride_through: 10s }
cooling_loops:
  - id: cdu-1
    supply_temp: { min: 18 C, max: 32 C, safe: 24 C }
    flow: { min: 30 L/min, max: 90 L/min, safe: 90 L/min }
racks:
  - { id: r01, feeds: [pdu-1], cooling_loop: cdu-1 }
nodes:
  - { id: "n[01-04]", rack: r01, gpus: 8, overhead: 1.5 kW, gpu_clock: 1980 MHz,
      gpu_cap: { min: 200 W, max: 700 W, safe: 450 W }, gpu_temp: { max: 85 C } }
sources:
  - { id: gpus, kind: agents, address: "127.0.0.1:1883", key: { file: agents.key } }
  - id: plant
    kind: modbus
    address: 127.0.0.1:5020
    stale_after: 3s
    points:
      pdu-1.power: { holding: 3059, type: f32, unit: kW }
      site.dew_point: { input: 13, type: i16, scale: 0.1, unit: C }
      cdu-1.supply_temp: { input: 14, type: i16, scale: 0.1, unit: C }
      cdu-1.return_temp: { input: 15, type: i16, scale: 0.1, unit: C }
      cdu-1.flow: { input: 16, type: u16, unit: L/min }
      cdu-1.supply_setpoint: { holding: 100, type: i16, scale: 0.1, unit: C, writable: true }
      cdu-1.heartbeat: { holding: 101, type: u16, writable: true }
act:
  power_cap:
    - { mode: auto, only: ["n[01-02]"] }
    - { mode: approve }
  supply_temp: { mode: approve, only: [cdu-1], step: 0.5 C, every: 5m }
