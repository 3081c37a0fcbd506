name: hall-a
feeds:
  - { id: pdu-1, limit: 40 kW }
racks:
  - { id: r01, feeds: [pdu-1] }
nodes:
  - { id: "n[01-04]", rack: r01, gpus: 8, overhead: 2.4 kW, gpu_cap: { min: 200 W, max: 700 W, safe: 450 W } }
sources:
  - id: servers
    kind: redfish
    entity: "n[01-04]"
    url: "https://{id}-bmc.example"
    username: unstrand
    password: { file: bmc.password }
    tls: { ca: bmc-ca.pem }
    writable: true
  - id: pdu
    kind: redfish
    entity: pdu-1
    url: https://pdu-1.example
    username: unstrand
    password: { env: PDU_PASSWORD }
    points:
      r01.inlet_temp: { path: /redfish/v1/PowerEquipment/RackPDUs/1/Sensors/Air, json: /Reading, unit: C }
act:
  power_cap: { mode: approve }
