//! `assess` on files as other programs export them.

use crate::support::{Folder, assert_within};

const HALL: &str = "name: hall
feeds: [{ id: pdu, limit: 100 kW }]
racks: [{ id: r }]
nodes: [{ id: 'n[1-2]', rack: r, gpus: 2 }]
sources:
";
const WIDE: &str = "  - { id: meter, kind: csv, path: power.csv, time: { column: time },
      points: { pdu.power: { column: kW, unit: kW } } }\n";
const SLURM: &str = "  - { id: slurm, kind: sacct, path: jobs.txt }\n";

pub const JOBS: &str = "JobID|Account|State|Submit|Start|End|AllocTRES|NodeList
1|vision|COMPLETED|2026-02-27T00:00:00|2026-02-27T00:00:00|2026-02-28T00:00:00|gres/gpu=4|n[1-2]
2|vision|COMPLETED|2026-02-28T00:00:00|2026-02-28T01:00:00|2026-03-01T02:00:00|gres/gpu=2|n1
2.batch|vision|COMPLETED|2026-02-28T01:00:00|2026-02-28T01:00:00|2026-03-01T02:00:00|gres/gpu=2|n1
3|speech|COMPLETED|2026-03-01T00:00:00|2026-03-01T01:00:00|2026-03-01T04:00:00|gres/gpu=1|n2
";

/// One row for each minute of the first four hours of 1 March 2026. `row` formats it from the time of day and
/// a power that rises each hour.
pub fn rows(row: impl Fn(String, usize) -> String) -> Vec<String> {
    (0..240)
        .map(|minute| row(format!("{:02}:{:02}", minute / 60, minute % 60), 40 + minute / 60 * 10))
        .collect()
}

fn power() -> String {
    format!("time,kW\n{}", rows(|clock, kw| format!("2026-03-01 {clock},{kw}\n")).concat())
}

fn hall(sources: &str) -> Folder {
    Folder::with(&[("site.yaml", &format!("{HALL}{sources}")), ("power.csv", &power()), ("jobs.txt", JOBS)])
}

#[test]
fn every_layout_of_the_same_readings_gives_the_same_assessment() {
    let expected = hall(WIDE).run("assess site.yaml --json");
    assert_eq!(expected.stderr, "");
    assert_within(&expected.json(0)["findings"][0]["stranded_watts"], 25_000.0, 1e-9);

    let folder = hall(
        "  - { id: meter, kind: csv, path: ['logs/*.csv', last.csv], time: { column: [Day, Clock], zone: '+00:00' },
      long: { point: Tag, value: Value }, points: { pdu.power: { name: PDU.KW, unit: kW } } }",
    );
    let mut long =
        rows(|clock, kw| format!("01.03.2026;{clock};PDU.V;415\r\n01.03.2026;{clock};PDU.KW;{kw},0\r\n"));
    long.reverse();
    for (name, part) in [("logs/a.csv", 0..100), ("logs/b.csv", 90..200), ("last.csv", 200..240)] {
        folder.write(name, &format!("Hall A\r\n\r\nDay;Clock;Tag;Value\r\n{}", long[part].concat()));
    }
    let [mut found, expected] = [folder.run("assess site.yaml --json").json(0), expected.json(0)];
    assert_ne!(found["findings"][0]["site_version"], expected["findings"][0]["site_version"]);
    found["findings"][0]["site_version"] = expected["findings"][0]["site_version"].clone();
    assert_eq!(found, expected);
}

#[test]
fn from_and_to_narrow_the_period() {
    let folder = hall(WIDE);
    let result =
        folder.run("assess site.yaml --json --from 2026-03-01T01:00 --to 2026-03-01T04:00+01:00").json(0);
    let power = &result["signals"]["pdu.power"];
    assert_eq!((&power["samples"], &power["min"], &power["max"]), (&120.into(), &5e4.into(), &6e4.into()));
    assert_eq!(result["end"], "2026-03-01T02:59:00Z");
    folder.run("assess site.yaml --from 2026-04-01").assert_fails(2, "no history between --from and --to");
    folder.run("assess site.yaml --from 2026-03-02 --to 2026-03-01").assert_fails(2, "not before --to");
}

#[test]
fn a_job_history_alone_can_be_assessed() {
    let folder = hall(SLURM);
    let jobs = &folder.run("assess site.yaml --json").json(0)["jobs"];
    assert_eq!(jobs["count"], 3);
    assert_within(&jobs["gpu_hours"], 4.0 * 24.0 + 2.0 * 25.0 + 3.0, 1e-9);
    let day = folder.run("assess site.yaml --json --from 2026-02-28 --to 2026-03-01").json(0);
    assert_within(&day["jobs"]["gpu_hours"], 2.0 * 23.0, 1e-6);
}

#[test]
fn jobs_count_within_the_sensors_period() {
    let folder = hall(&format!("{WIDE}{SLURM}"));
    let outcome = folder.run("assess site.yaml --json");
    let result = outcome.json(0);
    assert_eq!((&result["start"], &result["jobs"]["count"]), (&"2026-03-01T00:00:00Z".into(), &2.into()));
    assert_within(&result["jobs"]["gpu_hours"], 2.0 * 2.0 + 3.0, 1e-9);
    assert!(outcome.stderr.contains("the sensors' period is assessed"), "{}", outcome.stderr);

    folder.write("jobs.txt", &JOBS.replace("2026", "2025"));
    let outcome = folder.run("assess site.yaml --json");
    assert!(
        outcome.json(0)["jobs"].is_null() && outcome.stderr.contains("are left out"),
        "{}",
        outcome.stderr
    );
}
