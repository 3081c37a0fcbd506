# A job holds 64 GPUs and leaves 16 of them idle, each 620 W below its cap, while another job waits.
site:
  racks: [{ id: r1 }]
  nodes: [{ id: "n[1-8]", rack: r1, gpus: 8, gpu_cap: { max: 700 W } }]
jobs:
  - { id: train, nodes: "n[1-8]", tenant: vision }
  - { id: next, gpus: 16 }
series:
  "n[1-8]/gpu[0-7].util": 95% for 15m
  "n[1-8]/gpu[0-7].power": 600 W
  "n[7-8]/gpu[0-7].util": 0%
  "n[7-8]/gpu[0-7].power": 80 W

cases:
  - name: a job is found once it has left a quarter of its GPUs idle for ten minutes
    expect:
      - { at: 9m, findings: [] }
      - at: 10m
        findings: [{ pattern: OPJA, entity: train, stranded: 9.92 kW, message: holds 64 GPUs and uses 48 }] # 16 * 620 W
        proposals: []

  - name: fewer than a quarter are no finding
    series:
      n7/gpu0.util: 95%
      n7/gpu0.power: 600 W
    expect: { findings: [] }

  - name: idle GPUs are no finding while no job waits
    jobs: [{ id: train, nodes: "n[1-8]" }]
    expect: { findings: [] }

  - name: GPUs that rest for a long checkpoint are not unused
    series:
      "n[1-8]/gpu[0-7].util": 95% for 10m, 0% for 9m, 95% for 5m
      "n[1-8]/gpu[0-7].power": 600 W for 10m, 80 W for 9m, 600 W for 5m
    expect: { at: 18m, findings: [] }

  - name: the finding closes when the job starts to use its GPUs
    series:
      "n[7-8]/gpu[0-7].util": 0% for 15m, 95% for 1m
      "n[7-8]/gpu[0-7].power": 80 W for 15m, 600 W for 1m
    expect:
      - { at: 14m, findings: [{ pattern: OPJA, entity: train, stranded: 9.92 kW }] }
      - { at: 16m, findings: [] }

  - name: when the GPUs' utilisation goes missing, it abstains and the finding stays
    series:
      "n[1-6]/gpu[0-7].util": 95% for 15m, missing for 5m
      "n[7-8]/gpu[0-7].util": 0% for 15m, missing for 5m
    expect: { findings: [{ pattern: OPJA, entity: train }], abstained: [site, train] }
