use unstrand_model::time::{Span, Time};

use super::{assert_refused, assert_warns, kilowatts, read};
use crate::files::{Period, Timeline, Track};

const LONG: &str = "kind: csv, path: '*.csv', time: { column: time }, long: { point: tag, value: value },
    points: { a.power: { name: PDU A, unit: kW }, b.power: { unit: kW } }";
const COUNTED: &str = "kind: csv, path: '*.csv', time: { column: t, unit: s },
    points: { a.power: { column: a, unit: kW }, b.power: { column: b, unit: kW } }";

#[test]
fn long_rows_go_to_their_points_in_any_order() {
    let text =
        "tag,time,value\nb.power,2026-03-01 12:01,4\npdu_a,2026-03-01 12:01,N/A\nother,2026-03-01 12:00,7
PDU A,2026-03-01 12:00,1\nb.power,2026-03-01 12:00,3\nb.power,2026-03-01 12:01,4";
    let contents = read(LONG, &[("f.csv", text)]).unwrap();
    assert_eq!(kilowatts(&contents.tracks[0]), [(0, Some(1.0)), (1, None)]);
    assert_eq!(kilowatts(&contents.tracks[1]), [(0, Some(3.0)), (1, Some(4.0))]);
    assert_warns(&contents, &["f.csv:3: cells that hold no number"]);
}

#[test]
fn a_name_that_no_row_has_gets_the_nearest_that_one_has() {
    let contents =
        read(LONG, &[("f.csv", "time,tag,value\n2026-03-01,PDU A,1\n2026-03-01,b.powr,1")]).unwrap();
    assert_warns(&contents, &["did you mean `b.powr`?", "without any reading: 1, such as b.power"]);
    assert!(
        read(LONG, &[("f.csv", "time,tag,value\n2026-03-01,PDU 1,1")])
            .unwrap_err()
            .contains("no row is of the point `PDU A`")
    );
}

#[test]
fn a_reading_of_bad_quality_is_not_its_number() {
    let keys = "kind: csv, path: f.csv, time: { column: time }, long: { point: [row, pdu], quality: q },
        points: { a.power: { name: east/1, column: kW, unit: kW } }";
    let text = "time,row,pdu,kW,q\n2026-03-01 12:00,east,1,5,Good\n2026-03-01 12:01,east,1,0,Comm Fail\n2026-03-01 12:01,west,1,9,Good";
    assert_eq!(kilowatts(&read(keys, &[("f.csv", text)]).unwrap().tracks[0]), [(0, Some(5.0)), (1, None)]);
}

#[test]
fn a_date_and_a_clock_may_have_a_column_each() {
    let keys = |time| {
        format!(
            "kind: csv, path: f.csv, time: {{ column: [Date, Time], {time} }}, points: {{ a.power: {{ column: kW, unit: kW }} }}"
        )
    };
    for (time, row) in [
        ("", "01.03.2026;12:05"),
        ("order: mdy", "3/1/2026;12:05:00 PM"),
        ("", "2026-03-01 00:00:00;12:05:00"),
        ("", "20260301;1205"),
        ("unit: excel", "46082;12:05"),
        ("unit: excel", "46082;0,503472222"),
    ] {
        let contents = read(
            &keys(time),
            &[("f.csv", format!("Date;Time;kW\n{row};2\n{};;3", row.split(';').next().unwrap()))],
        )
        .unwrap();
        assert_eq!(kilowatts(&contents.tracks[0]), [(5, Some(2.0))], "{row}");
        assert_warns(&contents, &["f.csv:3: rows with no time"]);
    }
}

#[test]
fn files_may_overlap_and_differ_in_form_and_columns() {
    let files = [("2.csv", "t,a\n0,1\n60,2\nt,a\n120,3"), ("1.csv", "b;a;t\n7;3;120\n8;4,5;180")];
    let contents = read(COUNTED, &files).unwrap();
    let values = |track| kilowatts(track).into_iter().map(|reading| reading.1.unwrap()).collect::<Vec<_>>();
    assert_eq!(
        (values(&contents.tracks[0]), values(&contents.tracks[1])),
        (vec![1.0, 2.0, 3.0, 4.5], vec![7.0, 8.0])
    );
    assert_warns(&contents, &[]);

    assert_refused(read(COUNTED, &files[..1]), 1, "no column `b`");
    assert_refused(read(COUNTED, &[("0.csv", "t,c\n0,1"), files[1]]), 1, "no column `a`");
    assert!(read(COUNTED, &[("f.txt", "")]).unwrap_err().contains("matches no file"));
}

#[test]
fn of_two_values_for_one_time_the_higher_wins() {
    let contents = read(COUNTED, &[("f.csv", "t,a,b\n0,9,1\n0,N/A,1\n0,2,1\n0,9,1")]).unwrap();
    assert_eq!(
        kilowatts(&contents.tracks[0]).into_iter().map(|reading| reading.1).collect::<Vec<_>>(),
        [None, Some(2.0), Some(9.0)]
    );
    assert_warns(&contents, &["repeat a time with another value: 1", "no number"]);
}

#[test]
fn a_value_goes_stale_after_three_of_its_own_files_usual_gaps() {
    let files = [
        ("1.csv", "t,a,b\n0,1,1\n900,1,1\n1800,1,1\n2700,1,1"),
        ("2.csv", "t,a\n3600,1\n3660,1\n3720,1\n3780,1\n3840,1\n9000,1"),
    ];
    let minutes = |keys: &str| {
        read(keys, &files).unwrap().tracks[0]
            .samples()
            .map(|sample| sample.fresh_for.0 / 60_000)
            .collect::<Vec<_>>()
    };
    assert_eq!(minutes(COUNTED), [45, 45, 45, 45, 3, 3, 3, 3, 3, 3]);
    assert_eq!(minutes(&format!("{COUNTED}, stale_after: 2h")), [120; 10]);
}

#[test]
fn readings_a_few_seconds_apart_share_a_moment_and_keep_their_own_times() {
    let tracks =
        read(COUNTED, &[("f.csv", "t,a,b\n0,1,\n2,,1\n60,1,\n62,,1\n120,1,\n122,,1\n180,1,\n210,,1")])
            .unwrap()
            .tracks;
    let period = Period::covering(tracks.iter().filter_map(Track::period)).unwrap();
    let mut moments = Vec::new();
    Timeline { tracks: &tracks, jobs: &[], period }.play(|now, inputs, _| {
        moments.push((now, inputs.samples.iter().map(|sample| now - sample.time).collect::<Vec<_>>()));
    });
    let expected = [(0, &[0][..]), (2, &[0]), (62, &[2, 0]), (122, &[2, 0]), (180, &[0]), (210, &[0])];
    assert_eq!(
        moments,
        expected.map(|(now, ages)| (Time(now * 1000), ages.iter().map(|&age| Span::seconds(age)).collect()))
    );
}
