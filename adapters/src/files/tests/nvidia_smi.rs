use unstrand_model::signal::Signal;

use super::{Contents, assert_refused, assert_warns, read};

fn log(keys: &str, text: &str) -> Result<Contents, String> {
    read(&format!("kind: nvidia-smi, path: f.csv, node: n1, {keys}"), &[("f.csv", text)])
}

fn values(contents: &Contents, gpu: usize, signal: Signal) -> Vec<Option<f64>> {
    let tracks = contents
        .tracks
        .iter()
        .filter(|track| (track.signal().entity.index(), track.signal().signal) == (gpu, signal));
    tracks.flat_map(|track| track.samples()).map(|sample| sample.value.ok()).collect()
}

#[test]
fn every_field_becomes_its_signal_in_its_unit() {
    let header = "timestamp, index, name, power.draw [W], power.limit [W], enforced.power.limit [W], temperature.gpu, utilization.gpu [%], clocks.current.sm [MHz], memory.used [MiB], clocks_throttle_reasons.active\n";
    let text = format!(
        "{header}2026/03/01 12:00:00.001, 1, NVIDIA H100, 69.85 W, 700.00 W, 450.00 W, 41, 50 %, 1980 MHz, 2 MiB, 0x0000000000000024
Unable to determine the device handle for GPU0000:19:00.0: Unknown Error
{header}2026/03/01 12:00:01.001, 1, NVIDIA H100, [N/A], 700.00, [N/A], 42, [Unknown Error], 345, 0, 0x0000000000000001
2026/03/01 12:00:02.001, 1, NVIDIA H100, 6"
    );
    let contents = log("", &text).unwrap();
    for (signal, expected) in [
        (Signal::Power, [Some(69.85), None]),
        (Signal::PowerCap, [Some(450.0), Some(700.0)]),
        (Signal::Temp, [Some(41.0), Some(42.0)]),
        (Signal::Util, [Some(0.5), None]),
        (Signal::Clock, [Some(1980.0), Some(345.0)]),
        (Signal::MemoryUsed, [Some(2_097_152.0), Some(0.0)]),
        (Signal::ThermalThrottle, [Some(1.0), Some(0.0)]),
        (Signal::PowerThrottle, [Some(1.0), Some(0.0)]),
    ] {
        assert_eq!(values(&contents, 1, signal), expected, "{signal:?}");
    }
    assert_warns(
        &contents,
        &[
            "f.csv:3: rows that hold no time are left out: 1",
            "f.csv:5: cells that hold no number count as bad readings: 2",
            "f.csv:6: rows that are cut short",
            "such as n1/gpu0",
        ],
    );
}

#[test]
fn a_log_without_units_that_ends_within_a_number_loses_that_row() {
    let contents =
        log("gpu: 0", "timestamp, power.draw [W]\n2026/03/01 12:00:00, 150.00\n2026/03/01 12:00:01, 15")
            .unwrap();
    assert_eq!(values(&contents, 0, Signal::Power), [Some(150.0)]);
    assert_warns(&contents, &["rows that are cut short"]);
}

#[test]
fn gpus_are_told_apart_without_an_index() {
    let rows = |extra: [&str; 2]| -> String {
        (0..4)
            .map(|row| format!("2026/03/01 12:00:0{}.00{row}, {}{}\n", row / 2, 100 + row, extra[row % 2]))
            .collect()
    };
    for (keys, text) in [
        ("", format!("timestamp, power.draw [W]\n{}", rows(["", ""]))),
        ("", format!("timestamp, power.draw [W], uuid\n{}", rows([", GPU-f", ", GPU-a"]))),
        ("query: 'timestamp,power.draw,index'", rows([", 0", ", 1"])),
    ] {
        assert_eq!(
            values(&log(keys, &text).unwrap(), 1, Signal::Power),
            [Some(101.0), Some(103.0)],
            "{text}"
        );
    }
}

#[test]
fn a_log_that_does_not_fit_its_node_is_refused() {
    let rows: String =
        (0..4).map(|second| format!("2026/03/01 12:00:0{second}.000, Not Active, Active\n")).collect();
    let one_gpu = format!(
        "timestamp, clocks_event_reasons.sw_thermal_slowdown, clocks_event_reasons.hw_thermal_slowdown\n{rows}"
    );
    assert_refused(log("", &one_gpu), 2, "add `gpu: 0`");
    assert_eq!(values(&log("gpu: 1", &one_gpu).unwrap(), 1, Signal::ThermalThrottle), [Some(1.0); 4]);
    assert_refused(log("", "timestamp, index, power.draw\n2026/03/01 12:00:00, 2, 70"), 2, "the node has 2");
    let two_nodes = "timestamp,host,index,power.draw\n2026/03/01 12:00:00,a,0,70\n2026/03/01 12:00:01,b,0,70";
    assert_refused(log("", two_nodes), 3, "another node");
    assert_refused(log("", &rows), 1, "its `query`");
}

/// A log without `index` of a node with two GPUs, which draw 100 and 200 W. Each `.` is a pause.
fn rounds(pattern: &str) -> String {
    let mut millis = 0;
    let rows = pattern.chars().filter_map(|mark| {
        millis += if mark == '.' { 500 } else { 2 };
        let gpu = mark.to_digit(10)?;
        Some(format!("2026/03/01 12:00:{:02}.{:03}, {}00.00 W\n", millis / 1000, millis % 1000, gpu + 1))
    });
    format!("timestamp, power.draw [W]\n{}", rows.collect::<String>())
}

#[test]
fn stalls_and_short_rounds_move_no_reading_to_another_gpu() {
    let restarted = format!("{}2026/03/01 12:00:0{}", rounds("01.01.0"), rounds("....01.01"));
    for (text, counts, warnings) in [
        (rounds("01.01.0.1.01.01"), [5, 5], &[][..]),
        (rounds("01.01.0.101.01.01"), [6, 6], &[]),
        (rounds("01.01.01.0"), [4, 3], &[]),
        (rounds("01.01.1.01.01"), [4, 4], &["f.csv:6: rows of rounds that lack a GPU are left out: 1"]),
        (rounds("01.01.01.1.0.1.01.01"), [5, 5], &["lack a GPU are left out: 3"]),
        (
            rounds("01.01.01").trim_end_matches("0.00 W\n").into(),
            [3, 2],
            &["f.csv:7: rows that are cut short"],
        ),
        (restarted, [5, 4], &["f.csv:7: rows that are cut short"]),
    ] {
        let contents = log("", &text).unwrap();
        for (gpu, watts) in [100.0, 200.0].into_iter().enumerate() {
            assert_eq!(values(&contents, gpu, Signal::Power), vec![Some(watts); counts[gpu]], "{text}");
        }
        assert_warns(&contents, warnings);
    }
}

#[test]
fn the_columns_of_dmon_are_signals() {
    let header = "#Date       Time        gpu    pwr  gtemp  mtemp     sm   pclk  pviol  tviol     fb
#YYYYMMDD   HH:MM:SS    Idx      W      C      C      %    MHz      %   bool     MB\n";
    let rows = |second: u8| -> String {
        (0..2)
            .map(|gpu| {
                format!(" 20260301   12:00:0{second}  {gpu}  6{gpu}{second}  70  -  95  1755  40  1  2\n")
            })
            .collect()
    };
    let contents = log("", &format!("{header}{}{header}{}", rows(0), rows(5))).unwrap();
    assert_eq!(values(&contents, 1, Signal::Power), [Some(610.0), Some(615.0)]);
    for (signal, value) in
        [(Signal::Util, 0.95), (Signal::PowerThrottle, 0.4), (Signal::ThermalThrottle, 1.0)]
    {
        assert!((values(&contents, 0, signal)[0].unwrap() - value).abs() < 1e-9, "{signal:?}");
    }
    assert_eq!(values(&contents, 0, Signal::MemoryTemp), []);
    assert_warns(&contents, &[]);
    assert_refused(log("", "# gpu    pwr  gtemp\n# Idx      W      C\n    0     60     40\n"), 1, "`-o DT`");
}
