name: hall-a
racks:
  - { id: r01, partition: gpu }
nodes:
  - { id: "n[01-04]", rack: r01, gpus: 8 }
sources:
  - { id: slurm, kind: slurm, priorities: { urgent: 10 }, not_training: [inference] }
act:
  placement: { mode: auto }
