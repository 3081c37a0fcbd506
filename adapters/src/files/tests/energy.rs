use super::{Contents, assert_warns, feed, kilowatts, values};

/// Reads a meter's kWh, given with the minutes after noon.
fn meter(keys: &str, rows: &[(i64, &str)]) -> Result<Contents, String> {
    let rows: String =
        rows.iter().map(|(minute, kwh)| format!("{},{kwh}\n", 1_772_366_400 + minute * 60)).collect();
    feed(
        "column: t, unit: s",
        &format!("column: Energy (kWh), unit: kWh, {keys}"),
        format!("t,Energy (kWh)\n{rows}"),
    )
}

fn quarter_hours(keys: &str, cells: &str) -> Result<Contents, String> {
    meter(keys, &(0..).step_by(15).zip(cells.split(' ')).collect::<Vec<_>>())
}

#[test]
fn a_counter_gives_each_intervals_power_from_its_start() {
    let contents = quarter_hours("", "500 510.5 530.5 540.5").unwrap();
    assert_eq!(kilowatts(&contents.tracks[0]), [(0, Some(42.0)), (15, Some(80.0)), (30, Some(40.0))]);
    assert_warns(&contents, &[]);
}

#[test]
fn no_fault_of_a_counter_invents_a_peak() {
    for (cells, expected, warnings) in [
        // It is reset, rolls over, drops out, and jumps once.
        ("500 510 520 2 12 22", &[40.0, 40.0, -1.0, 40.0, 40.0][..], &["counter fell"][..]),
        ("99980 99990 0 10 20", &[40.0, -1.0, 40.0, 40.0], &["counter fell"]),
        ("500 510 0 0 540 550", &[40.0, 40.0, -1.0, -1.0, 40.0], &["counter fell"]),
        ("500 510 900 530 540", &[40.0, 40.0, -1.0, 40.0], &["counter fell"]),
        ("500 510 900 900 540 550", &[40.0, 40.0, -1.0, -1.0, 40.0], &["counter fell"]),
        // It begins with the zeros of a meter that did not answer yet.
        ("0 0 5000 5010 5020 5030", &[-1.0, -1.0, 40.0, 40.0, 40.0], &["counter fell"]),
        // It is unreadable, stands still and catches up, and stands still with the load off.
        ("500 510 N/A 530 540", &[40.0, 40.0, -1.0, 40.0], &["no number"]),
        ("500 510 520 520 520 550 560", &[40.0; 6], &[]),
        ("500 510 520 520 520 530 540", &[40.0, 40.0, 0.0, 0.0, 40.0, 40.0], &[]),
        // It begins anew each hour.
        ("0 10 20 30 0 10 20 30 40", &[40.0, 40.0, 40.0, -1.0, 40.0, 40.0, 40.0, 40.0], &["counter fell"]),
    ] {
        let contents = quarter_hours("energy: counter", cells).unwrap();
        assert_eq!(values(&contents.tracks[0]), expected, "{cells}");
        assert_warns(&contents, warnings);
    }
    let gap = meter("", &[(0, "0.5"), (15, "10.5"), (30, "20.5"), (90, "60.5"), (105, "70.5")]).unwrap();
    assert_eq!(values(&gap.tracks[0]), [40.0; 4]);
}

#[test]
fn the_last_digit_of_a_counter_that_is_read_often_is_no_peak() {
    // A steady 80 kW advances it by 1 or 2 kWh a minute, which would be 60 or 120 kW.
    let counts: Vec<_> = (0..=50).map(|minute| (minute, (1000 + minute * 4 / 3).to_string())).collect();
    let rows: Vec<_> = counts.iter().map(|(minute, count)| (*minute, count.as_str())).collect();
    let powers = values(&meter("", &rows).unwrap().tracks[0]);
    assert!(powers.len() == 50 && powers.iter().all(|kw| (kw - 80.0).abs() < 3.0), "{powers:?}");
}

#[test]
fn the_energy_of_an_interval_is_dated_at_its_start() {
    let cells = "10 12 9 11 8 13 10";
    let (ends, starts) =
        (quarter_hours("", cells).unwrap(), quarter_hours("energy: interval_start", cells).unwrap());
    assert_eq!(kilowatts(&ends.tracks[0])[..2], [(-15, Some(40.0)), (0, Some(48.0))]);
    assert_eq!(kilowatts(&starts.tracks[0])[5..], [(75, Some(52.0)), (90, Some(40.0))]);
    // After a gap, a row holds either its own interval or the whole gap.
    for (kwh, from) in [("10", 75), ("40", 30)] {
        let rows = [(0, "10"), (15, "10"), (30, "10"), (90, kwh), (105, "10")];
        assert_eq!(
            kilowatts(&meter("energy: interval_end", &rows).unwrap().tracks[0])[3],
            (from, Some(40.0))
        );
    }
}

#[test]
fn a_run_of_missing_rows_is_told_from_a_longer_interval() {
    for kwh in ["20", "40"] {
        let row = |minute| (minute, if (61..=150).contains(&minute) { kwh } else { "20" });
        let rows = [0, 15, 30, 45, 60, 90, 120, 150, 165, 180].map(row);
        assert_eq!(values(&meter("energy: interval_end", &rows).unwrap().tracks[0]), [80.0; 10], "{kwh}");
    }
}

#[test]
fn energies_that_could_be_of_either_kind_are_refused() {
    for cells in ["20 20 20 20 20", "20 20 20 25 25 25 30 30 30 35 35 35"] {
        assert!(quarter_hours("", cells).unwrap_err().contains("`energy: counter`"), "{cells}");
    }
}

#[test]
fn a_load_that_keeps_climbing_and_dropping_back_is_not_taken_for_a_counter() {
    let rows: String = (0..60).map(|row| format!("{},{}\n", row * 900, 20 + row % 10)).collect();
    let result = feed("column: t, unit: s", "column: e, unit: kWh", format!("t,e\n{rows}"));
    assert!(result.unwrap_err().contains("may be a running total or each interval's energy"));
}
