name: hall-a
feeds:
  - { id: pdu-1, limit: 120 kW }
sources:
  - id: last-month
    kind: csv
    path: export.csv
    time: { column: timestamp }
    points:
      pdu-1.power: { column: PDU 1, unit: kW }
