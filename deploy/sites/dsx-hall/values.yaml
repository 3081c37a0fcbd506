# For the Helm chart, beside --set-file site=site.yaml. As it stands, nothing is written and no cap is set.
image: { repository: registry.example/unstrand }
secret: unstrand
controller:
  dryRun: true
agent:
  broker: broker.example:8883
  secret: unstrand-agent
  flags: [--key-file, /etc/unstrand/agents.key, --ca, /etc/unstrand/ca.pem]
  pools:
    - name: gpu
      nodeSelector: { hall: dsx-hall }
      # safeCap: 450W
