# One GPU server on a metered PDU, with unstrand running on the server itself. Nothing is written.
name: one-server
feeds:
  - { id: pdu, limit: 16 A, voltage: 400 V, phases: 3, power_factor: 0.98, other_load: 0 W }
cooling_loops:
  - { id: room, medium: air, partial: true, supply_temp: { min: 18 C, max: 27 C } }
racks:
  - { id: rack, feeds: [pdu], cooling_loop: room }
nodes:
  - { id: server, rack: rack, gpus: 8, overhead: 2.8 kW,
      gpu_cap: { min: 200 W, max: 700 W, safe: 450 W }, gpu_temp: { max: 85 C } }
sources:
  - { id: meter, kind: modbus, address: "pdu.example:502", profile: eastron-sdm630, entity: pdu }
  - { id: gpus, kind: nvml, node: server }
