name: hall-a
feeds:
  - { id: pdu-1, limit: 120 kW }
  - { id: pdu-2, limit: 120 kW }
racks: [{ id: r01 }, { id: r02 }, { id: r03 }]
sources:
  - { id: meters, kind: modbus, address: "gateway.example:502", profile: schneider-pm5000, entity: "pdu-[1-2]", unit_id: 11 }
  - id: busway
    kind: modbus
    address: gateway.example:502
    points:
      r[01-03].power: { holding: { from: 100, step: 2 }, type: f32, unit: kW }
  - id: sensors
    kind: mqtt
    address: broker.example:1883
    points:
      r[01-03].inlet_temp: { topic: "hall/{id}/inlet", unit: C }
