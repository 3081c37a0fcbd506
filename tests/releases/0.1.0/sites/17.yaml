# An air-cooled room under Slurm. New jobs are steered to the cool racks; caps and cooling are only advised.
name: slurm-room
contracted_power: 135 kW
prices: { currency: EUR, per_kwh: 0.14, per_gpu_hour: 2 }
feeds:
  - { id: pdu-a, limit: 135 kW, other_load: 0 W }
  - { id: pdu-b, limit: 135 kW, other_load: 0 W }
cooling_loops:
  - { id: room, medium: air, supply_temp: { min: 18 C, max: 27 C, safe: 22 C }, flow: { max: 24000 cfm } }
racks:
  - &rack { id: r01, feeds: [pdu-a, pdu-b], cooling_loop: room, partition: gpu, zone: west }
  - { <<: *rack, id: r02 }
  - { <<: *rack, id: r03, zone: east }
  - { <<: *rack, id: r04, zone: east }
nodes:
  - &node { id: "n[01-04]", rack: r01, gpus: 8, overhead: 2.8 kW,
            gpu_cap: { min: 200 W, max: 700 W, safe: 700 W }, gpu_temp: { max: 85 C } }
  - { <<: *node, id: "n[05-08]", rack: r02 }
  - { <<: *node, id: "n[09-12]", rack: r03 }
  - { <<: *node, id: "n[13-16]", rack: r04 }
sources:
  - { id: meters, kind: modbus, address: "gateway.example:502", profile: schneider-pm5000, entity: "pdu-a,pdu-b", unit_id: 11 }
  - id: room
    kind: mqtt
    address: broker.example:1883
    points:
      room.supply_temp: { topic: room/crah, json: /supply, unit: C }
      room.return_temp: { topic: room/crah, json: /return, unit: C }
      r[01-04].inlet_temp: { topic: "room/{id}/inlet", unit: C }
  - { id: gpus, kind: dcgm, node: "n[01-16]", url: "http://{id}.example:9400/metrics" }
  - { id: slurm, kind: slurm, not_training: [interactive] }
act:
  placement: { mode: auto }
