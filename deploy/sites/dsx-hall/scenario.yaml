description: A busy hall whose GPUs are held at 450 W, on feeds that could carry far more.
duration: 4h
site: site.yaml
nodes:
  "gpu-[01-16]": { gpu_cap: 450 W }
workloads:
  - { load: 1.3 }
