description: A half-full room in which exhaust air leaks back into the two racks that Slurm fills first.
duration: 4h
site: site.yaml
racks:
  "r[01-02]": { recirculation: 26 K }
workloads:
  - { load: 0.4 }
