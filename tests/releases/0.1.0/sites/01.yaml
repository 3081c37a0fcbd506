name: hall-a
feeds:
  - { id: BUS-1, limit: 280 kW }
  - { id: TAP-1, parent: BUS-1, limit: 70 kW }
cooling_loops:
  - { id: CDU-1, coolant: pg25, supply_temp: { min: 25 C, max: 40 C, safe: 32 C } }
racks:
  - { id: r01, feeds: [TAP-1], cooling_loop: CDU-1 }
sources:
  - id: bms
    kind: dsx
    address: bms.example:8883
    tls: { ca: ca.pem }
    ids: { r01: Pod1-E01 }
    integration: unstrand
act:
  supply_temp: { mode: approve }
