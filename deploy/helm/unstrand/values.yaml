# The text of the site file: --set-file site=site.yaml. With `standby` in it, there are two controllers.
site: ""
# Further files beside it, by path, such as profiles/my-cdu.yaml. Any under policies/ replace the built-in policies.
files: {}
# The name of a Secret whose keys are files beside it too: tokens, passwords, keys and certificates.
secret: ""

image:
  repository: unstrand
  # The chart's version, unless given.
  tag: ""
  pullSecrets: []

controller:
  # Overrides the site file's `act`. A dry run has one controller.
  dryRun: false
  # As for any container, for secrets that the site file takes from the environment.
  env: []
  # For each controller. Leave room beyond the site file's `history.max_size` for a restore, which takes as much again.
  storage: 10Gi
  storageClass: ""
  # For up to 10,000 GPUs. A limit on CPU would delay protection.
  resources:
    requests: { cpu: 250m, memory: 1Gi }
  priorityClass: ""
  nodeSelector: {}
  tolerations: []

agent:
  # The MQTT broker, as host:port. Without it, there are no agents.
  broker: ""
  # The name of a Secret whose keys are files in /etc/unstrand. Every GPU node can read it, so keep tokens out of it.
  secret: ""
  # Such as [--key-file, /etc/unstrand/agents.key, --ca, /etc/unstrand/ca.pem].
  flags: []
  # One DaemonSet for each kind of node. No node may be in two. Without `safeCap`, such as 450W, its agents only read.
  # With it, they lower any higher cap as they start, even in a dry run.
  pools:
    - name: gpu
      safeCap: ""
      nodeSelector: { nvidia.com/gpu.present: "true" }
  runtimeClass: nvidia
  resources:
    requests: { cpu: 20m, memory: 64Mi }
  priorityClass: system-node-critical
  tolerations:
    - { operator: Exists }
