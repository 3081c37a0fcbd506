//! Who wastes most, from a GPU export and a job list.

use crate::support::{Folder, assert_within};

const SITE: &str = "name: hall
prices: { currency: EUR, per_kwh: 0.5, per_gpu_hour: 2 }
racks: [{ id: r }]
nodes: [{ id: 'n[1-4]', rack: r, gpus: 1, overhead: 0 W, gpu_cap: { max: 700 W } }]
sources:
  - id: gpus
    kind: csv
    path: gpus.csv
    time: { column: t, unit: s }
    points:
      n1/gpu0.util: { column: busy, unit: '%' }
      n2/gpu0.util: { column: half, unit: '%' }
      n3/gpu0.util: { column: busy, unit: '%' }
      n4/gpu0.util: { column: idle, unit: '%' }
      n1/gpu0.power: { column: watts, unit: W }
      n2/gpu0.power: { column: watts, unit: W }
      n3/gpu0.power: { column: watts, unit: W }
      n4/gpu0.power: { column: watts, unit: W }
  - { id: jobs, kind: jobs, path: jobs.csv, time: { unit: s },
      columns: { id: id, tenant: tenant, gpus: gpus, nodes: nodes, start: start, end: end } }";

/// For ten hours one job computes, another does so for the first five, and n3 is busy without any job.
fn hall() -> Folder {
    let row = |minute: i32| format!("{},100,{},0,200\n", 60 * minute, if minute < 300 { 100 } else { 0 });
    let gpus = format!("t,busy,half,idle,watts\n{}", (0..600).map(row).collect::<String>());
    let jobs = "id,tenant,gpus,nodes,start,end\nkeen,vision,1,n1,0,36000\nslack,=speech,1,n2,0,36000\n";
    Folder::with(&[("site.yaml", SITE), ("gpus.csv", &gpus), ("jobs.csv", jobs)])
}

#[test]
fn tenants_and_jobs_are_ranked_by_the_gpu_hours_that_they_wasted() {
    let folder = hall();
    let outcome = folder.run("assess site.yaml --waste waste.csv");
    assert!(
        outcome.stdout.find("=speech") < outcome.stdout.find("vision") && outcome.stdout.contains("slack")
    );
    let table = folder.read("waste.csv");
    let rows: Vec<_> = table.lines().skip(1).collect();
    assert_eq!(rows[0], "tenant,1,'=speech,'=speech,1,10.00,5.00,true,1.00,10.00,0.50,EUR");
    assert_eq!(rows[3], "job,2,keen,vision,1,10.00,0.00,true,0.00,0.00,0.00,EUR");
}

#[test]
fn a_busy_gpu_that_no_job_holds_is_not_free() {
    let funnel = serde_json::from_str::<serde_json::Value>(&hall().run("assess site.yaml --json").stdout)
        .unwrap()["funnel"]
        .take();
    for (share, expected) in [("allocated", 0.5), ("unscheduled", 0.25), ("unasked", 0.25)] {
        assert_within(&funnel[share], expected, 1e-6);
    }
}
