description: One busy server whose GPUs were once capped at 450 W, on a PDU with room to spare.
duration: 4h
site: site.yaml
cooling_loops:
  room: { supply_temp: 22 C, flow: 1500 cfm }
nodes:
  server: { gpu_cap: 450 W }
workloads:
  - { load: 1.3, largest_job: 1 }
