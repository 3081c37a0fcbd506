# For the Helm chart, beside --set-file site=site.yaml.
image: { repository: registry.example/unstrand }
secret: unstrand
agent:
  broker: broker.example:8883
  secret: unstrand-agent
  flags: [--key-file, /etc/unstrand/agents.key, --ca, /etc/unstrand/ca.pem]
  pools:
    - { name: gpu, safeCap: 450W, nodeSelector: { nvidia.com/gpu.present: "true" } }
