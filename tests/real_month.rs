//! `assess` and `plan` on exports with the flaws of real data: maintenance, a bad sample and slow meters.

use serde_json::{Value, json};

use crate::support::{Folder, assert_within};

const MINUTES: i64 = 1000;
const SITE: &str = "name: hall
feeds:
  - { id: a, limit: 1 MW }
  - { id: b, limit: 1 MW }
  - { id: pa, parent: a, limit: 1 MW }
  - { id: pb, parent: b, limit: 1 MW }
racks: [{ id: row, feeds: [pa, pb] }]
sources:
  - { id: ups, kind: csv, path: ups.csv, time: { column: t, unit: s },
      points: { a.power: { column: a, unit: kW }, b.power: { column: b, unit: kW } } }
  - { id: pdus, kind: csv, path: pdus.csv, time: { column: t, unit: s },
      points: { pa.power: { column: a, unit: kW }, pb.power: { column: b, unit: kW } } }";

/// Each side carries 200 kW and 300 kW by turns, so the pair's peak is 600 kW.
fn usual(minute: i64) -> [f64; 2] {
    [if minute / 47 % 2 == 0 { 200.0 } else { 300.0 }; 2]
}

fn peak_at_500(minute: i64) -> [f64; 2] {
    if minute == 500 { [400.0; 2] } else { usual(minute) }
}

/// Minutes between two readings of the UPS, and of the PDUs.
type Steps = [usize; 2];
const SLOW_PDUS: Steps = [1, 5];

/// A reading that is not a number is left blank.
fn hall_read_every(
    [ups, pdus]: Steps,
    at_ups: impl Fn(i64) -> [f64; 2],
    at_pdus: impl Fn(i64) -> [f64; 2],
) -> Folder {
    let table = |step: usize, load: &dyn Fn(i64) -> [f64; 2]| {
        let row = |minute: i64| format!("{},{},{}\n", 60 * minute, load(minute)[0], load(minute)[1]);
        format!("t,a,b\n{}", (0..MINUTES).step_by(step).map(row).collect::<String>().replace("NaN", ""))
    };
    Folder::with(&[
        ("site.yaml", SITE),
        ("ups.csv", &table(ups, &at_ups)),
        ("pdus.csv", &table(pdus, &at_pdus)),
    ])
}

fn hall(at_ups: impl Fn(i64) -> [f64; 2], at_pdus: impl Fn(i64) -> [f64; 2]) -> Folder {
    hall_read_every(SLOW_PDUS, at_ups, at_pdus)
}

/// Checks the answers of both commands against the pair's peak, and returns the assessment.
#[track_caller]
fn assert_peak(folder: &Folder, flags: &str, kilowatts: f64) -> Value {
    let assessment = folder.run(&format!("assess site.yaml --json{flags}")).json(0);
    assert_within(&assessment["recoverable"]["stranded"]["watts"], (950.0 - kilowatts) * 1e3, 1e-6);
    let plan = folder.run(&format!("plan --site site.yaml --rack-power 50kW --json{flags}")).json(0);
    assert_eq!(plan["racks"]["measured"]["racks"].as_f64(), Some((1000.0 - kilowatts) / 50.0));
    assessment
}

fn set_aside(assessment: &Value) -> Vec<[&str; 2]> {
    let list = assessment["set_aside"].as_array().unwrap();
    list.iter().map(|each| ["kind", "entity"].map(|key| each[key].as_str().unwrap())).collect()
}

#[test]
fn slow_meters_that_agree_with_fast_ones_raise_no_warning() {
    let assessment = assert_peak(&hall(usual, usual), "", 600.0);
    assert_eq!((&assessment["mismatches"], &assessment["set_aside"]), (&json!([]), &json!([])));
}

#[test]
fn a_meter_that_is_wrong_gets_one_warning_with_its_length_after_the_answer() {
    let folder = hall(usual, |minute| {
        usual(minute).map(|kw| if (300..420).contains(&minute) { 2.0 * kw } else { kw })
    });
    let mismatches = folder.run("assess site.yaml --json").json(0)["mismatches"].take();
    assert_eq!(mismatches.as_array().unwrap().len(), 2, "{mismatches}");
    assert_within(&mismatches[0]["seconds"], 7200.0, 0.15);
    let text = folder.run("assess site.yaml").stdout;
    assert!(text.find("What can be won back") < text.find("Check these readings"), "{text}");
    assert_eq!(text.matches("check the points").count(), 1, "{text}");
}

#[test]
fn a_feed_that_is_switched_off_for_two_hours_changes_no_answer_whenever_the_meters_see_it() {
    for (from, to) in [(300, 420), (302, 418), (304, 421)] {
        let load =
            |minute| if (from..to).contains(&minute) { [2.0 * usual(minute)[0], 0.0] } else { usual(minute) };
        let assessment = assert_peak(&hall(load, load), "", 600.0);
        assert_eq!(
            (set_aside(&assessment), &assessment["mismatches"]),
            (vec![["feed_not_normal", "b"]], &json!([]))
        );
    }
}

#[test]
fn a_sample_that_other_meters_contradict_is_set_aside_and_a_peak_that_they_confirm_is_not() {
    let doubled =
        |minute| if minute == 500 { [2.0 * usual(minute)[0], usual(minute)[1]] } else { usual(minute) };
    assert_eq!(
        set_aside(&assert_peak(&hall_read_every([1, 1], doubled, usual), "", 600.0)),
        [["sample", "a"]]
    );

    let assessment = assert_peak(&hall(peak_at_500, peak_at_500), "", 800.0);
    assert!(set_aside(&assessment).is_empty());
    let room = &assessment["room"];
    assert_eq!(
        (&room["binds"]["time"], &room["binds"]["watts"]),
        (&json!("1970-01-01T08:20:00Z"), &json!(800e3))
    );
    assert_eq!((&room["peak"]["watts"], &room["p99"]["watts"]), (&json!(150e3), &json!(350e3)));
}

#[test]
fn a_peak_that_only_the_fast_meters_saw_counts() {
    let load = |minute| peak_at_500(minute - 2);
    for steps in [SLOW_PDUS, [5, 1], [15, 1]] {
        assert_peak(&hall_read_every(steps, load, load), "", 800.0);
    }
    // Slow meters may report averages, and two meters are unlikely to fail together, so the peak counts.
    assert_peak(&hall(peak_at_500, usual), "", 800.0);
    assert!(
        set_aside(&hall_read_every([1, 1], peak_at_500, usual).run("assess site.yaml --json").json(0))
            .is_empty()
    );
}

#[test]
fn while_one_side_is_not_read_it_counts_as_carrying_what_the_other_does() {
    let load = |minute| {
        [peak_at_500(minute)[0], if (440..560).contains(&minute) { f64::NAN } else { usual(minute)[1] }]
    };
    let folder = hall_read_every([1, 1], load, load);
    assert_peak(&folder, "", 800.0);
    let steps =
        folder.run("plan --site site.yaml --rack-power 50kW --add 5 --json").json(0)["what_if"].take();
    assert_eq!((&steps[5]["worst_watts"], &steps[5]["minutes_over"]), (&json!(1050e3), &json!(1.0)));
}

#[test]
fn a_side_whose_meters_go_blank_as_its_partner_takes_over_does_not_count_twice() {
    let load = |minute| {
        if (300..420).contains(&minute) { [2.0 * usual(minute)[0], f64::NAN] } else { usual(minute) }
    };
    assert_peak(&hall_read_every([1, 1], load, load), "", 600.0);
}

#[test]
fn no_result_is_written_over_an_input() {
    let folder = hall(usual, usual);
    for flag in ["--waste ./ups.csv", "--report site.yaml"] {
        folder.run(&format!("assess site.yaml {flag}")).assert_fails(2, "write to another");
    }
    assert_peak(&folder, "", 600.0);
}

#[test]
fn both_commands_leave_out_the_periods_that_they_are_told_to() {
    let folder = hall(peak_at_500, peak_at_500);
    assert_peak(&folder, " --to 1970-01-01T08:00", 600.0);
    assert_peak(&folder, " --from 1970-01-01T09:00", 600.0);
    let assessment = assert_peak(&folder, " --exclude 1970-01-01T08:15..1970-01-01T08:30", 600.0);
    assert_eq!(set_aside(&assessment), [["excluded", "site"]]);
    folder.run("assess site.yaml --exclude 1970-01-02..1970-01-01").assert_fails(2, "before its end");
}

#[test]
fn no_figure_passes_the_contract() {
    let folder = hall(usual, usual);
    folder.write("site.yaml", &format!("{SITE}\ncontracted_power: 800 kW"));
    let assessment = folder.run("assess site.yaml --json").json(0);
    let (total, finding) = (&assessment["recoverable"], &assessment["findings"][0]);
    for watts in
        [&total["stranded"]["watts"], &total["actions"][0]["stranded"]["watts"], &finding["stranded_watts"]]
    {
        assert_within(watts, 760e3 - 600e3, 1e-6);
    }
}

#[test]
fn a_hall_with_no_room_at_its_peak_is_told_so() {
    let load = |minute| if minute == 500 { [490.0; 2] } else { usual(minute) };
    hall(load, load).run("assess site.yaml").assert_prints(0, &["Stranded: nothing."]);
}

#[test]
fn a_steady_meter_is_frozen_only_if_its_slower_gpus_moved_after_it_last_did() {
    let site = "name: hall\nfeeds: [{ id: f, limit: 20 kW }]\nracks: [{ id: r, feeds: [f] }]
nodes: [{ id: n, rack: r, gpus: 2, overhead: 9 kW }]\nsources:
  - { id: meter, kind: csv, path: meter.csv, time: { column: t, unit: s }, points: { f.power: { column: w0, unit: W } } }
  - { id: gpus, kind: csv, path: gpus.csv, time: { column: t, unit: s }, points: { 'n/gpu[0-1].power': { column: 'w{n}', unit: W } } }";
    let export = |every: usize, watts: &dyn Fn(i64) -> i64| {
        let rows = (0..600)
            .step_by(every)
            .map(|minute| format!("{},{1},{1}\n", 1_790_000_000 + 60 * minute, watts(minute)));
        format!("t,w0,w1\n{}", String::from_iter(rows))
    };
    // The job ends a minute after the GPUs were read.
    let gpus = export(15, &|minute| if minute < 301 { 1000 } else { 100 });
    for (steady_from, is_frozen) in [(301, false), (240, true)] {
        let meter = export(1, &|minute| if minute < steady_from { 9000 + minute } else { 8000 });
        let folder = Folder::with(&[("site.yaml", site), ("meter.csv", &meter), ("gpus.csv", &gpus)]);
        let stdout = folder.run("assess site.yaml --json").stdout;
        assert!(stdout.contains("\"mismatches\"") && stdout.contains("\"frozen\"") == is_frozen, "{stdout}");
    }
}
