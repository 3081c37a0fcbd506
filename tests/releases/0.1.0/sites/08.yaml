name: hall-a
racks: [{ id: r01 }]
nodes: [{ id: "n[01-04]", rack: r01, gpus: 8 }]
sources:
  - id: gpus
    kind: agents
    address: broker.example:8883
    username: unstrand
    password: { env: BROKER_PASSWORD }
    tls: { ca: ca.pem, cert: client.pem, key: client.key }
    key: { file: agents.key }
http:
  tls: { cert: server.pem, key: server.key }
  tokens:
    - { name: prometheus, role: view, token: { file: view.token } }
    - { name: trainers, role: jobs, token: { file: jobs.token } }
    - { name: night-shift, role: operate, token: { env: OPERATE_TOKEN } }
