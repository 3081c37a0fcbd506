name: hall-a
racks:
  - { id: r01 }
nodes:
  - { id: "gpu-[01-04]", rack: r01, gpus: 8 }
sources:
  - { id: cluster, kind: kubernetes, url: "https://cluster.example:6443", token: { file: kube.token }, tls: { ca: kube-ca.pem } }
act:
  placement: { mode: auto }
http:
  tls: { cert: server.pem, key: server.key, client_ca: scheduler-ca.pem }
  tokens:
    - { name: operators, role: operate, token: { file: operate.token } }
