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
    assert_refused(log("", &rows), 1, "its `query`");
}
