# A simulated hall to practise on. Its GPUs are held at 420 W, on feeds that could carry far more.
#   unstrand run deploy/acting.yaml
# The caps of one row rise by themselves, and those of the other wait for `unstrand approve`.
name: acting
contracted_power: 108 kW
feeds:
  - { id: ups-a, limit: 108 kW }
  - { id: ups-b, limit: 108 kW }
  - { id: pdu-1a, parent: ups-a, limit: 54 kW, static_cap: 36 kW }
  - { id: pdu-1b, parent: ups-b, limit: 54 kW, static_cap: 36 kW }
  - { id: pdu-2a, parent: ups-a, limit: 54 kW, static_cap: 36 kW }
  - { id: pdu-2b, parent: ups-b, limit: 54 kW, static_cap: 36 kW }
cooling_loops:
  - { id: facility, supply_temp: { min: 7 C, max: 24 C, safe: 12 C } }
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
            gpu_cap: { min: 200 W, max: 700 W, safe: 420 W }, gpu_temp: { max: 85 C },
            gpu_memory_temp: { max: 95 C } }
  - { <<: *node, id: "n[05-08]", rack: r02 }
  - { <<: *node, id: "n[09-12]", rack: r03 }
  - { <<: *node, id: "n[13-16]", rack: r04 }
sources:
  - { id: plant, kind: sim, scenario: pds }
params:
  # Far shorter than a real hall should use, so that the first findings come within two minutes.
  pds: { window: 1m }
  pcb: { window: 1m }
act:
  power_cap:
    - { mode: auto, only: [pdu-1a] }
    - { mode: approve, only: [pdu-2a] }
