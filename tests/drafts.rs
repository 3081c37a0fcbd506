//! `init` on files as other programs export them.

use serde_json::Value;

use crate::exports::{JOBS, rows};
use crate::support::{Folder, assert_within};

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

/// The highest value of each signal whose name ends so, after drafting from these files and assessing.
fn peaks(files: &[(&str, String)], signal: &str) -> Vec<(String, f64)> {
    let folder = Folder::with(&[]);
    files.iter().for_each(|(name, text)| folder.write(name, text));
    init(&folder, &files.iter().map(|file| file.0).collect::<Vec<_>>().join(" "));
    fill_in(&folder, "limit", "500 kW");
    let outcome = folder.run("assess site.yaml --json");
    let result: Value =
        serde_json::from_str(&outcome.stdout).unwrap_or_else(|_| panic!("{}", outcome.stderr));
    let signals = result["signals"].as_object().unwrap().iter();
    let peak = |(name, figures): (&String, &Value)| {
        Some((name.strip_suffix(signal)?.into(), figures["max"].as_f64()?.round()))
    };
    let mut peaks: Vec<(String, f64)> = signals.filter_map(peak).collect();
    peaks.sort_by(|a, b| a.0.cmp(&b.0));
    peaks
}

#[test]
fn the_layouts_of_historians_and_building_systems_are_drafted() {
    let each = |row: fn(String, usize) -> String| rows(row).concat();
    let annotated = "#datatype,string,long,dateTime,dateTime,double,string,string\n,result,table,_start,_time,_value,_field,circuit\n";
    let mut total = 7000.0;
    let counter = (0..16).map(|quarter| {
        total += if quarter == 9 { 17.5 } else { 10.0 };
        format!("2026-03-01 {:02}:{:02},{total},{}\n", quarter / 4, quarter % 4 * 15, total * 2.0)
    });
    for text in [
        // Sorted by series, with a tag whose name tells nothing.
        annotated.to_owned()
            + &*each(|clock, kw| {
                format!(",_result,0,2026-03-01T00:00:00Z,2026-03-01T{clock}:00Z,{kw},kw,ups-1\n")
            })
            + &*each(|clock, kw| {
                format!(",_result,1,2026-03-01T00:00:00Z,2026-03-01T{clock}:00Z,{},kw,ups-2\n", kw * 2)
            }),
        "Key\nP1:,UPS 1 kW\nP2:,UPS 2 kW\nRange:,1 March\n\nDate,Time,P1,P2\n".to_owned()
            + &*each(|clock, kw| format!("2026-03-01,{clock},{kw},{}\n", kw * 2)),
        ";UPS 1;;UPS 2;\nTime;Power;Voltage;Power;Voltage\n;[W];[V];[W];[V]\n".to_owned()
            + &*each(|clock, kw| format!("01.03.2026 {clock};{kw}000;230;{}000;230\n", kw * 2)),
        "# Source: Plant\nTime,UPS 1 K W,UPS 2 kW avg\n".to_owned()
            + &*each(|clock, kw| format!("2026-03-01 {clock},{kw},{}\n", kw * 2)),
        r#"Time,"load_kw{instance=""ups-1:161"",job=""snmp""}","load_kw{instance=""ups-2:161"",job=""snmp""}""#.to_owned()
            + &*each(|clock, kw| format!("\n2026-03-01 {clock},{kw},{}", kw * 2)),
        "Timestamp,UPS 1,UPS 2\n".to_owned() + &*each(|clock, kw| format!("2026-03-01 {clock},{kw} kW {{ok}},{} kW {{alarm}}\n", kw * 2)),
        ",ups 1 power,ups 2 power\n".to_owned()
            + &*each(|clock, kw| format!("2026-03-01 {clock},{kw} kW,0.{:03} MW\n", kw * 2)),
        "Timestamp UTC,Source,Measurement,Value,Unit\n".to_owned()
            + &*each(|clock, kw| {
                let row = |ups: usize| {
                    format!("2026-03-01 {clock},UPS 1,Real Power,{},kW\n", kw * ups)
                        .replace("UPS 1", &format!("UPS {ups}"))
                };
                format!("{}{}2026-03-01 {clock},UPS 1,Apparent Power,999,kVA\n", row(1), row(2))
            }),
        "Time,UPS 1 Energy (kWh),UPS 2 kWh Delivered\n".to_owned() + counter.collect::<String>().as_str(),
        // A meter is added long after the first rows.
        format!(
            "Time,UPS 1 kW\n{}Time,UPS 2 kW,UPS 1 kW\n2026-03-01 04:00,140,1\n",
            each(|clock, kw| format!("2026-03-01 {clock},{kw}\n"))
        ),
    ] {
        let expected = [("ups-1".into(), 70e3), ("ups-2".into(), 140e3)];
        assert_eq!(peaks(&[("f.csv", text.clone())], ".power"), expected, "{text:.300}");
    }

    let of_one_point = |ups: usize| {
        let body = rows(|clock, kw| format!("01-Mar-26 {clock}:00 CET,{{ }},{{ok}},{}\n", kw * ups)).concat();
        format!("history:Plant/UPS{ups}_Power\n\nTimestamp,Trend Flags,Status,Value (kW)\n{body}")
    };
    let found = peaks(&[("a.csv", of_one_point(1)), ("b.csv", of_one_point(2))], ".power");
    assert_eq!(found, [("ups1".into(), 70e3), ("ups2".into(), 140e3)]);
}

#[test]
fn many_gpus_are_drafted_as_ranges() {
    let row = |row: usize| {
        format!(
            "{},h{:02},nvidia{},{}\n",
            1_772_323_200 + row / 24 * 60,
            row % 24 / 4 + 8,
            row % 4,
            300 + row % 24
        )
    };
    let numbered = format!("timestamp,Hostname,gpu,POWER_USAGE\n{}", (0..240).map(row).collect::<String>());
    let named = numbered.replace("nvidia", "gpu");
    let of_smi = numbered.replace("nvidia", "").replace("gpu,POWER_USAGE", "index,power.draw [W]");
    for text in [&numbered, &named, &of_smi] {
        let found = peaks(&[("f.csv", text.clone())], "/gpu3.power");
        assert_eq!((found.len(), &found[5]), (6, &("h13".into(), 323.0)));
    }
    let draft = Folder::with(&[("f.csv", &named)]).run("init f.csv").stdout;
    assert!(
        draft.contains(r#""h[08-13]/gpu[0-3].power": { name: "{id}", column: POWER_USAGE, unit: W }"#),
        "{draft}"
    );
}

#[test]
fn a_draft_says_what_it_maps_and_what_it_leaves() {
    let body = rows(|clock, kw| format!("2026-03-01 {clock},1,{kw},99,7,\n")).concat();
    let folder =
        Folder::with(&[("f.csv", &format!("time,PDU min kW,PDU mean kW,PDU max kW,Door,Spare kW\n{body}"))]);
    let drafted = init(&folder, "f.csv");
    let file = &drafted["files"][0];
    let left: Vec<_> = file["left"].as_array().unwrap().iter().map(|left| &left["name"]).collect();
    assert_eq!(file["mapped"], serde_json::json!(["pdu.power"]));
    assert_eq!(left, ["PDU min kW", "Door", "Spare kW"]);
    assert!(drafted["site_file"].as_str().unwrap().contains(r#"max_column: "PDU max kW""#));
    let said = folder.run("init f.csv").stderr;
    assert!(
        said.contains("`Spare kW`: it holds no number") && said.contains("240 readings of 1 point"),
        "{said}"
    );
}

#[test]
fn the_peak_comes_from_the_maximum_and_the_mean_from_the_mean() {
    let site = "name: hall\nfeeds: [{ id: pdu, limit: 120 kW }]\nsources:
  - { id: f, kind: csv, path: f.csv, time: { column: time }, points: { pdu.power: { column: mean, max_column: max, unit: kW } } }";
    let body = "time,mean,max\n2026-03-01 00:00,40,45\n2026-03-01 00:15,50,99\n2026-03-01 00:30,60,65\n";
    let folder = Folder::with(&[("site.yaml", site), ("f.csv", body)]);
    let result: serde_json::Value =
        serde_json::from_str(&folder.run("assess site.yaml --json").stdout).unwrap();
    let feed = &result["feeds"][0];
    assert_eq!([&feed["mean"], &feed["peak"], &feed["failover_peak"]], [50e3, 99e3, 99e3]);
}

#[test]
fn energy_beside_the_start_of_an_interval_is_that_of_the_time_after_it() {
    let body = rows(|clock, _| format!("2026-03-01 {clock},{}\n", 10 + clock.as_bytes()[4] % 2)).concat();
    for (time, kind) in [("Interval Start", "interval_start"), ("Timestamp", "interval_end")] {
        let drafted = init(&Folder::with(&[("f.csv", &format!("{time},PDU 1 kWh\n{body}"))]), "f.csv");
        let text = drafted["site_file"].as_str().unwrap();
        assert!(text.contains(&format!("energy: {kind}")), "{text}");
    }
}

#[test]
fn a_draft_asks_for_a_point_where_no_name_tells_anything() {
    let folder = Folder::with(&[(
        "f.csv",
        "itemid;clock;value\n7;1772323200;1.250\n8;1772323200;2.500\n7;1772323260;1.500\n",
    )]);
    let drafted = init(&folder, "f.csv");
    let text = drafted["site_file"].as_str().unwrap();
    for line in ["column: clock, unit: s", "decimal: FILL_IN", r#"FILL_IN: { name: "7", unit: FILL_IN }"#] {
        assert!(text.contains(line) && !text.contains("feeds"), "{text}");
    }
}

#[test]
fn a_draft_that_assess_would_refuse_fails() {
    let late_fault = format!(
        "time,PDU kW\n{}2026-03-41 00:00,5\n",
        rows(|clock, kw| format!("2026-03-01 {clock},{kw}\n")).concat()
    );
    let folder = Folder::with(&[
        ("f.csv", &late_fault),
        ("n1.csv", "timestamp, index, power.draw [W]\n2026/03/01 12:00:00.001, 4294967296, 69.85 W\n"),
        ("nodes.csv", "hostname,gpus\nn1,8\n"),
    ]);
    for (file, words) in [("f.csv", "f.csv:242: the time"), ("n1.csv", "gpus"), ("nodes.csv", "no history")] {
        let outcome = folder.run(&format!("init {file}"));
        assert!(outcome.status == 2 && outcome.stderr.contains(words), "{file}: {}", outcome.stderr);
    }
}

#[test]
fn every_node_of_a_job_history_is_drafted() {
    let pieces: Vec<_> = (0..20).map(|piece| format!("{:03}-{:03}", piece * 3, piece * 3 + 1)).collect();
    let times = "2026-03-01T00:00:00|2026-03-01T01:00:00";
    let jobs = format!(
        "JobID|JobName|Start|End|AllocTRES|NodeList\n1|\"a|{times}|gres/gpu=80|g[{}]\n2|b|c|{times}|gres/gpu=4|x1\n",
        pieces.join(",")
    );
    let folder = Folder::with(&[("jobs.txt", &jobs)]);
    init(&folder, "jobs.txt");
    assert_within(&folder.run("assess site.yaml --json").json(0)["jobs"]["gpu_hours"], 84.0, 1e-9);
}

#[test]
fn results_that_only_an_annotation_names_are_told_apart() {
    let table = |result: &str, above: u32| {
        let rows = rows(|clock, kw| format!(",,0,2026-03-01T{clock}:00Z,{},power_kw\n", kw as u32 + above));
        format!("#default,{result},,,,\n,result,table,_time,_value,_field\n{}\n", rows.concat())
    };
    let folder = Folder::with(&[("f.csv", &[table("pdu-1", 0), table("pdu-2", 10)].concat())]);
    init(&folder, "f.csv");
    fill_in(&folder, "limit", "100 kW");
    let signals = &folder.run("assess site.yaml --json").json(0)["signals"];
    assert_within(&signals["pdu-1.power"]["max"], 70_000.0, 1e-4);
    assert_within(&signals["pdu-2.power"]["max"], 80_000.0, 1e-4);
}

#[test]
fn an_energy_is_drafted_by_its_name_and_across_the_end_of_summer_time() {
    let hours = [
        "01:00+02:00",
        "01:30+02:00",
        "02:00+02:00",
        "02:30+02:00",
        "02:00+01:00",
        "02:30+01:00",
        "03:00+01:00",
    ];
    let rows: String =
        hours.iter().zip(0..).map(|(time, row)| format!("2025-10-26T{time},{}\n", 40 + row)).collect();
    for (name, kind) in [("PDU 1 kWh", "counter"), ("PDU 1 Interval Energy (kWh)", "interval_end")] {
        let folder = Folder::with(&[("meter.csv", &format!("Time,{name}\n{rows}"))]);
        let draft = folder.run("init meter.csv").stdout;
        assert!(draft.contains(&format!("energy: {kind} }}")), "{draft}");
    }
}

#[test]
fn a_column_of_zones_and_the_columns_of_a_later_header_are_drafted() {
    let export = |name: &str| {
        format!(
            "Time,Time Zone,{name}\n2026-07-01 08:00,America/New_York,60\n2026-07-01 08:15,America/New_York,70\n"
        )
    };
    let folder = Folder::with(&[("meters.csv", &["PDU 1 kW", "PDU 2 kW"].map(export).concat())]);
    assert_eq!(
        init(&folder, "meters.csv")["files"][0]["mapped"],
        serde_json::json!(["pdu-1.power", "pdu-2.power"])
    );
    fill_in(&folder, "limit", "100 kW");
    let assessed: Value = serde_json::from_str(&folder.run("assess site.yaml --json").stdout).unwrap();
    assert_eq!(assessed["start"], "2026-07-01T12:00:00Z");
}

#[test]
fn a_log_without_a_header_is_not_drafted() {
    let rows: String =
        (0..9).map(|row| format!("2026/03/14 00:00:0{row}.000, 0, 152.9{row} W, 65\n")).collect();
    Folder::with(&[("n01.csv", &rows)]).run("init n01.csv").assert_fails(2, "begins with readings");
}
