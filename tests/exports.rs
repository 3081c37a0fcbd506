//! `assess` and `init` on files as other programs export them.

use serde_json::Value;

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

const JOBS: &str = "JobID|Account|State|Submit|Start|End|AllocTRES|NodeList
1|vision|COMPLETED|2026-02-27T00:00:00|2026-02-27T00:00:00|2026-02-28T00:00:00|gres/gpu=4|n[1-2]
2|vision|COMPLETED|2026-02-28T00:00:00|2026-02-28T01:00:00|2026-03-01T02:00:00|gres/gpu=2|n1
2.batch|vision|COMPLETED|2026-02-28T01:00:00|2026-02-28T01:00:00|2026-03-01T02:00:00|gres/gpu=2|n1
3|speech|COMPLETED|2026-03-01T00:00:00|2026-03-01T01:00:00|2026-03-01T04:00:00|gres/gpu=1|n2
";

/// One row for each minute of the first four hours of 1 March 2026. `row` formats it from the time of day and
/// a power that rises each hour.
fn rows(row: impl Fn(String, usize) -> String) -> Vec<String> {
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

/// Drafts `site.yaml`, and returns the draft.
fn init(folder: &Folder, files: &str) -> Value {
    let drafted = folder.run(&format!("init {files} --json")).json(0);
    folder.write("site.yaml", drafted["site_file"].as_str().unwrap());
    drafted
}

fn fill_in(folder: &Folder, key: &str, value: &str) {
    let text = std::fs::read_to_string(folder.path("site.yaml")).unwrap();
    folder.write("site.yaml", &text.replace(&format!("{key}: FILL_IN"), &format!("{key}: {value}")));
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

#[test]
fn a_draft_invents_no_limit_and_is_assessed_once_that_is_filled_in() {
    let header = "Date;Time;PDU-1 Power (kW);CDU 1 Supply Temp [°F];CDU 1 ReturnTemp °F;cdu_1_flow_gpm;Rack 7 inlet;Energy (kWh)";
    let body = rows(|clock, kw| format!("01.03.2026;{clock};{kw},5;68;77;50;22;9\n")).concat();
    let folder = Folder::with(&[("bms.csv", &format!("Trend report\n\n{header}\n{body}"))]);
    let drafted = init(&folder, "bms.csv");
    assert_eq!(
        (&drafted["files"][0]["format"], drafted["fill_in"].as_array().unwrap().len()),
        (&"wide".into(), 1)
    );
    let text = folder.run("init bms.csv").stdout;
    assert_eq!(text, drafted["site_file"].as_str().unwrap());
    assert!(
        text.lines()
            .filter(|line| line.contains("column:") && !line.contains("kWh"))
            .all(|line| line.contains("# guess:"))
    );

    let line = &drafted["fill_in"][0]["line"];
    folder.run("check site.yaml").assert_fails(2, &format!("site.yaml:{line}: limit: replace FILL_IN"));
    fill_in(&folder, "limit", "100 kW");
    let signals = &folder.run("assess site.yaml --json").json(0)["signals"];
    for (name, highest) in [
        ("pdu-1.power", 70_500.0),
        ("cdu-1.supply_temp", 20.0),
        ("cdu-1.return_temp", 25.0),
        ("cdu-1.flow", 189.27),
        ("rack-7.inlet_temp", 22.0),
    ] {
        assert_within(&signals[name]["max"], highest, 1e-4);
    }
}

#[test]
fn a_draft_leaves_open_what_could_be_read_in_two_ways() {
    let folder = Folder::with(&[("f.csv", "time,loop 1 flow\n01/03/2026 00:00,50\n01/03/2026 00:01,50\n")]);
    assert_eq!(init(&folder, "f.csv")["fill_in"].as_array().unwrap().len(), 2);
    folder.run("check site.yaml").assert_fails(2, "order: replace FILL_IN");
    fill_in(&folder, "order", "dmy");
    folder.run("check site.yaml").assert_fails(2, "unit: replace FILL_IN");
    folder.write("notes.csv", "who,what\nme,this\n");
    folder.run("init f.csv notes.csv").assert_fails(2, "notes.csv:1: ");
}

#[test]
fn one_draft_joins_files_of_every_format() {
    let long = rows(|clock, kw| {
        format!("2026-03-01T{clock}Z,UPS-A.Power,{kw},kW\n2026-03-01T{clock}Z,Site IT Power,{kw}000,W\n")
    });
    let log = rows(|clock, kw| {
        [0, 1].map(|gpu| format!("2026/03/01 {clock}:00.00{gpu}, {kw}{gpu} W, 90 %\n")).concat()
    });
    let folder = Folder::with(&[
        ("long.csv", &format!("ts,tag,value,unit\n{}", long.concat())),
        ("smi_n2_march.csv", &format!("timestamp, power.draw [W], utilization.gpu [%]\n{}", log.concat())),
        ("jobs.txt", JOBS),
        ("pods.csv", "name,num_gpu,gpu_milli,start_time,end_time\np,1,500,1772323200,1772330400\n"),
        ("nodes.csv", "hostname,rack,gpus\nn1,r1,2\nn2,r1,2\n"),
    ]);
    let drafted = init(&folder, "long.csv smi_n2_march.csv jobs.txt pods.csv nodes.csv");
    let formats: Vec<_> = drafted["files"].as_array().unwrap().iter().map(|file| &file["format"]).collect();
    assert_eq!(formats, ["nodes", "long", "nvidia-smi", "sacct", "jobs"]);
    fill_in(&folder, "limit", "100 kW");
    let result = folder.run("assess site.yaml --json").json(0);
    for (name, highest) in
        [("ups-a.power", 70e3), ("site.it_power", 70e3), ("n2/gpu1.power", 701.0), ("n2/gpu0.util", 0.9)]
    {
        assert_within(&result["signals"][name]["max"], highest, 1e-9);
    }
    assert_within(&result["jobs"]["gpu_hours"], 2.0 * 2.0 + 3.0 + 0.5 * 2.0, 1e-6);
    assert_eq!(folder.run("read site.yaml --json").json(0)["signals"]["n2/gpu1.power"]["quality"], "stale");
}

#[test]
fn hostile_text_in_a_header_stays_text_in_the_draft() {
    let names = [
        "a }\nact: {} # kW",
        "<b>x</b> kW",
        "=1+1 kW",
        "*x &y !!z: kW",
        "q\"\\\u{1b}[0m\u{85}\u{2028} kW",
        "b\n]: [",
    ];
    let header: String = names.iter().map(|name| format!(",\"{}\"", name.replace('"', "\"\""))).collect();
    let folder = Folder::with(&[(
        "[x]:#.csv",
        &format!("time{header}\n{}", rows(|clock, _| format!("2026-03-01 {clock},1,2,3,4,5,6\n")).concat()),
    )]);
    let drafted = init(&folder, "[x]:#.csv");
    assert!(!drafted["site_file"].as_str().unwrap().contains(|c: char| c.is_control() && c != '\n'));
    fill_in(&folder, "limit", "10 kW");
    let result = folder.run("assess site.yaml --json").json(0);
    let powers = result["signals"].as_object().unwrap().iter().filter(|(name, _)| name.ends_with(".power"));
    assert_eq!(
        powers.map(|(_, power)| power["max"].as_f64().unwrap()).collect::<Vec<_>>(),
        [1e3, 2e3, 3e3, 4e3, 5e3]
    );
}

#[test]
fn a_row_for_each_gpu_is_drafted_as_gpus() {
    let header =
        "timestamp,Hostname,gpu,DCGM_FI_DEV_GPU_UTIL,DCGM_FI_PROF_SM_ACTIVE,DCGM_FI_DEV_POWER_USAGE\n";
    let rows = (0..40).map(|row| {
        format!("2026-03-02 00:{:02}:00,n0{},{},90,0.8,{}\n", row / 4, row % 4 / 2, row % 2, 500 + row % 4)
    });
    let folder =
        Folder::with(&[("dcgm.csv", &[header.to_owned()].into_iter().chain(rows).collect::<String>())]);
    folder.write("site.yaml", &folder.run("init dcgm.csv").stdout);
    let outcome = folder.run("assess site.yaml --json");
    let result: Value =
        serde_json::from_str(&outcome.stdout).unwrap_or_else(|_| panic!("{}", outcome.stderr));
    for (signal, max) in [("n01/gpu1.power", 503.0), ("n00/gpu1.sm_active", 0.8), ("n01/gpu0.util", 0.9)] {
        assert_eq!(result["signals"][signal]["max"], max, "{signal}");
    }
}

#[test]
fn a_draft_from_a_log_with_an_absurd_index_is_refused_by_check() {
    let log = "timestamp, index, power.draw [W]\n2026/03/01 12:00:00.001, 4294967296, 69.85 W\n";
    let folder = Folder::with(&[("n1.csv", log)]);
    init(&folder, "n1.csv");
    folder.run("check site.yaml").assert_fails(2, "gpus");
}
