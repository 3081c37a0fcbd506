# A liquid-cooled hall: its building system on DSX Exchange, its jobs on Kubernetes, and two controllers in that cluster.
# Caps rise by themselves, a change of supply waits for approval, and the scheduler is steered.
name: dsx-hall
contracted_power: 108 kW
prices: { currency: USD, per_kwh: 0.10, per_kw_month: 150, per_gpu_hour: 2 }
feeds:
  - { id: bus-a, limit: 108 kW }
  - { id: bus-b, limit: 108 kW }
cooling_loops:
  - &cdu
    id: cdu-1
    coolant: pg25
    supply_temp: { min: 18 C, max: 32 C, safe: 20 C }
    return_temp: { max: 58 C }
    flow: { min: 30 L/min, max: 75 L/min, safe: 75 L/min }
  - { <<: *cdu, id: cdu-2 }
racks:
  - &rack { id: r01, feeds: [bus-a, bus-b], cooling_loop: cdu-1 }
  - { <<: *rack, id: r02 }
  - { <<: *rack, id: r03, cooling_loop: cdu-2 }
  - { <<: *rack, id: r04, cooling_loop: cdu-2 }
nodes:
  - &node { id: "gpu-[01-04]", rack: r01, gpus: 8, overhead: 1.5 kW, gpu_clock: 1980 MHz,
            gpu_cap: { min: 200 W, max: 700 W, safe: 450 W }, gpu_temp: { max: 85 C } }
  - { <<: *node, id: "gpu-[05-08]", rack: r02 }
  - { <<: *node, id: "gpu-[09-12]", rack: r03 }
  - { <<: *node, id: "gpu-[13-16]", rack: r04 }
sources:
  - id: bms
    kind: dsx
    address: bms.example:8883
    tls: { ca: ca.pem }
    username: oauthtoken
    password: { file: dsx.token }
    ids: { "r[01-04]": "Pod1-E{n}" }
    integration: unstrand
  - { id: gpus, kind: agents, address: "broker.example:8883", tls: { ca: ca.pem }, key: { file: agents.key } }
  - { id: cluster, kind: kubernetes }
act:
  power_cap: { mode: auto }
  supply_temp: { mode: approve }
  placement: { mode: auto }
standby: { lease: dsx-hall, namespace: unstrand }
http:
  tls: { cert: server.pem, key: server.key, client_ca: scheduler-ca.pem }
  tokens:
    - { name: prometheus, role: view, token: { file: view.token } }
    - { name: operators, role: operate, token: { file: operate.token } }
