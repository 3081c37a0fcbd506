name: hall-a
feeds:
  - { id: pdu-1, limit: 60 kW }
  - { id: pdu-2, limit: 60 kW }
racks:
  - { id: r01, feeds: [pdu-1, pdu-2] }
nodes:
  - { id: "n[01-04]", rack: r01, gpus: 8 }
sources:
  - { id: gpus, kind: dcgm, node: "n[01-04]", url: "http://{id}:9400/metrics" }
  - id: pdus
    kind: prometheus
    points:
      pdu-[1-2].power: { url: "http://snmp.example:9116/snmp?target={id}", metric: 'inlet_watts{inlet="1"}', unit: W }
  - id: last-week
    kind: prometheus-history
    url: http://prometheus.example:9090
    dcgm: true
    points:
      pdu-[1-2].power: { query: 'inlet_watts{instance="{id}"}', unit: W }
