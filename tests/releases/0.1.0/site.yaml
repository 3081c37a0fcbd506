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
sources: [{ id: plant, kind: sim, scenario: samples/scenario.yaml }]
act: { power_cap: { mode: auto }, supply_temp: { mode: auto }, flow: { mode: approve } }
prices: { currency: EUR, per_kwh: 0.14 }
