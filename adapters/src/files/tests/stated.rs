//! What a file says about its own readings: units, zones, statuses and maxima.

use super::{Contents, assert_refused, assert_warns, feed, kilowatts, read, values};

const TIME: &str = "column: t, unit: s";
const LONG: &str = "kind: csv, path: f.csv, time: { column: t, unit: s }, long: { point: tag, value: v }";

fn maxima(contents: &Contents) -> Option<Vec<f64>> {
    Some(contents.tracks[0].maxima()?.map(|sample| sample.value.unwrap() / 1e3).collect())
}

#[test]
fn a_unit_in_a_cell_is_believed() {
    let text = "t,p\n0,950 W\n60,2.5 kW\n120,1.25 MW\n180,7\n";
    assert_eq!(values(&feed(TIME, "column: p, unit: kW", text).unwrap().tracks[0]), [0.95, 2.5, 1250.0, 7.0]);
    assert_refused(feed(TIME, "column: p, unit: W, scale: 1000", text), 3, "remove the point's `scale`");
}

#[test]
fn a_unit_that_contradicts_the_site_file_is_refused() {
    for (column, rows, line) in [
        ("p (W)", "0,1", 1),
        ("p_kwh", "0,1", 1),
        ("p kVA", "0,1", 1),
        ("load [%]", "0,1", 1),
        ("p", ",[MW]\n0,1", 2),
    ] {
        let read = |keys| {
            feed(TIME, &format!("column: '{column}', unit: kW, {keys}"), format!("t,{column}\n{rows}"))
        };
        assert_refused(read(""), line, "correct the point's `unit`");
        assert_eq!(values(&read("scale: 2").unwrap().tracks[0]), [2.0]);
    }
    assert!(feed(TIME, "column: Load K W, unit: kW", "t,Load K W\n0,1").is_ok());
    assert!(feed(TIME, "column: Feed (A), unit: kW", "t,Feed (A)\n0,1").is_ok());
    let keys = format!("{LONG}, points: {{ a.power: {{ unit: kW }} }}");
    assert_refused(
        read(&keys, &[("f.csv", "t,tag,v,Units\n0,x,1,V\n0,a.power,1,kW\n60,a.power,900,W")]),
        4,
        "in W",
    );
}

#[test]
fn a_stated_zone_is_believed_or_contradicts_the_site_file() {
    for (above, name, date, agreeing) in [
        ("", "Time (UTC)", "2026-03-01 12:00", "Europe/London"),
        ("", "Time (GMT+1)", "2026-03-01 13:00", "Europe/Paris"),
        ("Time zone:,America/Denver\n", "Time", "2026-03-01 05:00", "America/Denver"),
        ("", "Time (CET/CEST)", "2026-03-01 13:00", "Europe/Paris"),
        ("", "Time", "2026-03-01 07:00 EST", "America/New_York"),
    ] {
        let text = format!("{above}{name},kW\n{date},1");
        let read = |zone: &str| feed(&format!("column: {name}, {zone}"), "column: kW, unit: kW", &text);
        for zone in [String::new(), format!("zone: {agreeing}")] {
            assert_eq!(kilowatts(&read(&zone).unwrap().tracks[0]), [(0, Some(1.0))], "{text}");
        }
        assert!(read("zone: Asia/Tokyo").unwrap_err().contains("is in another zone"), "{text}");
    }
    // The abbreviation settles the hour that a clock change repeats.
    let text = "t,kW\n2026-11-01 01:30 EST,2\n2026-11-01 01:45 EDT,1";
    let readings = kilowatts(
        &feed("column: t, zone: America/New_York", "column: kW, unit: kW", text).unwrap().tracks[0],
    );
    assert_eq!((readings[0].1, readings[1].0 - readings[0].0), (Some(1.0), 45));
}

#[test]
fn summer_time_is_kept_wherever_the_file_states_its_zone() {
    let noon_on_1_july = 122 * 24 * 60;
    for (above, header, row) in [
        ("Time Zone: (UTC-05:00) Eastern Time (US & Canada)\n", "t", "08:00"),
        ("\"Time Zone: (UTC+01:00) Amsterdam, Berlin, Bern\"\n", "t", "14:00"),
        ("Time Zone: (UTC+00:00) Dublin\n", "t", "13:00"),
        ("Time Zone: (UTC-07:00) Arizona\n", "t", "05:00"),
        ("Time Zone: (UTC-06:00) Central America\n", "t", "06:00"),
        ("Time Zone: CET/CEST\n", "t", "14:00"),
        ("Time Zone: GMT/BST\n", "t", "13:00"),
        ("", "t,Time Zone", "08:00,America/New_York"),
        ("", "t,Time Zone", "05:00,Pacific Standard Time"),
        ("", "t,TZ", "08:00,EDT"),
        ("", "t,UTC Offset (minutes)", "08:00,-240"),
        ("", "t,utc_offset", "17:30,5.5"),
        ("", "t,utc_offset", "17:30,+0530"),
        ("", "t,utc_offset", "14:00,7200"),
    ] {
        let text = format!("{above}{header},kW\n2026-07-01 {row},1\n");
        let read = |zone: &str| feed(&format!("column: t, {zone}"), "column: kW, unit: kW", &text);
        assert_eq!(kilowatts(&read("").unwrap().tracks[0]), [(noon_on_1_july, Some(1.0))], "{text}");
        assert!(read("zone: Asia/Tokyo").unwrap_err().contains("is in another zone"), "{text}");
    }
    let read = |text| feed("column: t", "column: kW, unit: kW", text);
    let repeated = read("t,tz,kW\n2026-11-01 01:30,-4,1\n2026-11-01 01:30,-5,2\n").unwrap();
    let readings = kilowatts(&repeated.tracks[0]);
    assert_eq!(readings[1].0 - readings[0].0, 60);
    assert_refused(read("t,tz,kW\n2026-11-01 01:30,local,1\n"), 2, "unknown zone `local`");
}

#[test]
fn a_maximum_in_another_unit_is_converted() {
    let contents =
        feed(TIME, "column: Avg (kW), unit: kW", "t,Avg (kW),Max (W),Max (A)\n0,2,5000,9\n60,3,4 kW,9\n")
            .unwrap();
    assert_eq!(maxima(&contents), Some(vec![5.0, 4.0]));
}

#[test]
fn a_number_that_the_end_of_the_file_cuts_short_is_left_out() {
    for (end, last, warnings) in [
        ("7", 80.0, &["may have cut short"][..]),
        ("7\n", 7.0, &[]),
        ("75", 75.0, &[]),
        ("7.5", 7.5, &[]),
        ("0", 0.0, &[]),
    ] {
        let contents = feed(TIME, "column: p, unit: kW", format!("t,p\n0,70\n60,80\n120,{end}")).unwrap();
        assert_eq!(values(&contents.tracks[0]).last(), Some(&last), "{end}");
        assert_warns(&contents, warnings);
    }
}

#[test]
fn joined_exports_of_two_meters_are_not_read_as_one() {
    let export = |title: &str, start: usize| {
        let rows: String = (0..5000).map(|row| format!("{},30\n", start + row * 900)).collect();
        format!("{title}\nt,p\n{rows}")
    };
    let read = |title, start| {
        feed(TIME, "column: p, unit: kW", export("history:Hall/PDU1", 0) + &export(title, start))
    };
    for title in ["history:Hall/PDU2", "Meter:,PDU 2"] {
        assert_refused(read(title, 420), 5005, "same columns and period");
    }
    for (title, start, count) in
        [("Next month", 4_500_000, 10_000), ("history:Hall/PDU1\nExported 2026-04-01", 900, 5001)]
    {
        assert_eq!(read(title, start).unwrap().tracks[0].samples().count(), count, "{title}");
    }
}

#[test]
fn a_status_beside_a_reading_is_believed() {
    let text = "t,Status,p\n0,{ok},1\n60,\"{fault,stale}\",2\n120,{unackedAlarm},3\n180,Comm Loss,4\n240,Running,5\n300,,6";
    let contents = feed(TIME, "column: p, unit: kW", text).unwrap();
    assert_eq!(values(&contents.tracks[0]), [1.0, -1.0, 3.0, -1.0, 5.0, 6.0]);
    assert_warns(
        &contents,
        &[
            "f.csv:3: readings whose status is not good count as bad: 2",
            "f.csv:6: readings with a status of unknown",
        ],
    );

    let in_cells = feed(TIME, "column: p, unit: kW", "t,p\n0,1.5 kW {ok}\n60,2 kW {down}").unwrap();
    assert_eq!(values(&in_cells.tracks[0]), [1.5, -1.0]);

    let keys = "kind: csv, path: f.csv, time: { column: t, unit: s }, points: { a.power: { column: a kW, unit: kW }, b.power: { column: b kW, unit: kW } }";
    for header in ["t,a kW,a Quality,b kW,b Quality", "t,a kW,Status,b kW,Status"] {
        let tracks = read(keys, &[("f.csv", format!("{header}\n0,1,Good,2,Bad"))]).unwrap().tracks;
        assert_eq!([values(&tracks[0]), values(&tracks[1])], [[1.0], [-1.0]], "{header}");
    }
    let named =
        read(&format!("{keys}, quality: q, good: [0]"), &[("f.csv", "t,a kW,b kW,q\n0,1,1,0\n60,2,2,8")]);
    assert_eq!(values(&named.unwrap().tracks[0]), [1.0, -1.0]);
}

#[test]
fn the_maximum_beside_a_mean_is_kept_with_it() {
    let rows = "0,1,2,5\n60,1,3,\n120,1,4,N/A\n180,1,,9";
    for (header, point) in [
        ("t,p min,p avg,p max", "column: p avg"),
        ("t,MinPower,Power,MaxPower", "column: Power"),
        ("t,x,y,z", "column: y, max_column: z"),
    ] {
        let contents = feed(TIME, &format!("{point}, unit: kW"), format!("{header}\n{rows}")).unwrap();
        assert_eq!(values(&contents.tracks[0]), [2.0, 3.0, 4.0, 9.0], "{header}");
        assert_eq!(maxima(&contents), Some(vec![5.0, 3.0, 4.0, 9.0]), "{header}");
    }
    // Beside a plain value alone, a maximum may be a rating.
    assert_eq!(maxima(&feed(TIME, "column: p, unit: kW", "t,p,p max\n0,1,50").unwrap()), None);
    assert_refused(feed(TIME, "column: p, max_column: top, unit: kW", "t,p\n0,1"), 1, "no column `top`");

    let keys = format!("{LONG}, points: {{ a.power: {{ name: mean, max_name: top, unit: kW }} }}");
    let contents = read(&keys, &[("f.csv", "t,tag,v\n0,top,7\n60,top,8\n0,mean,2\n60,mean,3")]).unwrap();
    assert_eq!((values(&contents.tracks[0]), maxima(&contents)), (vec![2.0, 3.0], Some(vec![7.0, 8.0])));
}

#[test]
fn a_log_of_changes_stands_until_the_next_and_any_other_gets_a_hint() {
    let log = |name: &str| {
        feed(
            &format!("column: {name}, unit: s"),
            "column: p, unit: kW",
            format!("{name},p\n0,1\n60,2\n120,1\n180,9\n90000,1"),
        )
        .unwrap()
    };
    let stands_until_next =
        |contents: &Contents| contents.tracks[0].samples().nth(3).unwrap().fresh_for.0 >= 89_820_000;
    let (of_changes, other) = (log("changed_at"), log("t"));
    assert!(stands_until_next(&of_changes) && !stands_until_next(&other));
    assert_warns(&of_changes, &[]);
    assert_warns(&other, &["`stale_after`"]);
}

#[test]
fn each_reading_takes_its_own_status_wherever_that_stands() {
    let points = "points: { a.power: { column: A kW, unit: kW }, b.power: { column: B kW, unit: kW } }";
    for (header, row) in [
        ("A kW,B kW,A Status,B Status", "1,2,bad,ok"),
        ("B Status,A Status,A kW,B kW", "ok,bad,1,2"),
        ("A kW,A Max kW,A Status,B kW", "1,3,bad,2"),
        ("Status,A kW,Status,B kW", "bad,1,ok,2"),
        ("A kW,Status,B kW,Status,Note", "1,bad,2,ok,"),
    ] {
        let keys = format!("kind: csv, path: f.csv, time: {{ column: t }}, {points}");
        let contents = read(&keys, &[("f.csv", format!("t,{header}\n2026-03-01 12:00,{row}\n"))]).unwrap();
        assert_eq!([0, 1].map(|track| values(&contents.tracks[track])), [[-1.0], [2.0]], "{header}");
    }
}

#[test]
fn a_maximum_without_a_mean_is_the_reading() {
    let text = "t,mean,max\n2026-03-01 12:00,70,80\n2026-03-01 12:15,,109\n2026-03-01 12:30,N/A,95\n";
    let contents = feed("column: t", "column: mean, max_column: max, unit: kW", text).unwrap();
    assert_eq!(values(&contents.tracks[0]), [70.0, 109.0, 95.0]);
    assert_warns(&contents, &["maxima without a mean count as the reading: 2", "hold no number"]);
}
