# One export of each kind.
name: samples
contracted_power: 40 kW
prices: { currency: EUR, per_kwh: 0.14, per_gpu_hour: 2 }
feeds:
  - { id: pdu, limit: 40 kW, static_cap: 26 kW }
cooling_loops:
  - { id: cdu, supply_temp: { min: 18 C, max: 32 C, safe: 24 C }, flow: { min: 15 L/min, max: 40 L/min, safe: 40 L/min } }
racks:
  - { id: r1, feeds: [pdu], cooling_loop: cdu }
nodes:
  - { id: "n[1-2]", rack: r1, gpus: 2, overhead: 1 kW, gpu_cap: { min: 200 W, max: 700 W, safe: 450 W }, gpu_temp: { max: 85 C } }
sources:
  - id: bms
    kind: csv
    path: wide.csv
    time: { column: [Date, Time], zone: Europe/Berlin }
    points:
      pdu.power: { column: PDU 1 Power (kW), unit: kW }
      cdu.flow: { column: CDU Flow (L/min), unit: L/min }
  - id: historian
    kind: csv
    path: long.csv
    time: { column: Timestamp }
    long: { point: Tag, value: Value, quality: Quality }
    points:
      cdu.supply_temp: { name: CDU.SUPPLY, unit: F }
      site.it_power: { name: IT.KW, unit: kW }
  - { id: n1-log, kind: nvidia-smi, node: n1, path: n1.csv }
  - { id: slurm, kind: sacct, path: sacct.txt }
  - id: pods
    kind: jobs
    path: pods.csv
    time: { unit: s }
    columns: { id: name, gpus: gpus, nodes: nodes, submit: created, start: started, end: ended, compute: compute }
