description: Two servers whose caps are far below what their feed could carry.
duration: 20m
site:
  name: small
  contracted_power: 20 kW
  feeds: [{ id: pdu, limit: 20 kW }]
  cooling_loops:
    - { id: cdu, supply_temp: { min: 18 C, max: 32 C, safe: 24 C }, flow: { min: 5 L/min, max: 20 L/min, safe: 20 L/min } }
  racks: [{ id: r1, feeds: [pdu], cooling_loop: cdu }]
  nodes:
    - { id: "n[1-2]", rack: r1, gpus: 2, overhead: 1.5 kW, gpu_clock: 1980 MHz,
        gpu_cap: { min: 200 W, max: 700 W, safe: 400 W }, gpu_temp: { max: 85 C } }
  params: { pds: { window: 2m }, pcb: { window: 2m }, sth: { window: 2m }, lcfm: { window: 2m } }
weather: { wet_bulb: 20 C, swing: 2 K, dew_point: 9 C, economiser: true }
cooling_loops:
  cdu: { supply_temp: 24 C, flow: 20 L/min }
racks:
  r1: { recirculation: 2 K, flow_share: 0.9, uplink_share: 1 }
nodes:
  "n[1-2]": { gpu_cap: 400 W, speed: 1 }
workloads:
  - { load: 1.4, swing: 0.1, period: 1h, inference: 0.2, offered: [0.8, 1], job_length: 5m, largest_job: 2, tenants: 3 }
grid_event: { at: 15m, lasts: 2m, share: 0.9 }
