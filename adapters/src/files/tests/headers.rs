use super::{assert_refused, assert_warns, feed, read, values};

const TIME: &str = "column: t, unit: s";

#[test]
fn each_header_of_joined_files_applies_to_the_rows_below_it() {
    let contents =
        feed(TIME, "column: a, unit: kW", "t,a\n0,1\nx,t,a\n9,60,2\nt,b\n120,7\n180,7\na,t\n3,240").unwrap();
    assert_eq!(values(&contents.tracks[0]), [1.0, 2.0, 3.0]);
    assert_warns(&contents, &["f.csv:6: rows under a header that lacks a column are left out: 2"]);

    let contents = feed(TIME, "column: a, unit: kW", "0,8\n60,9\nt,a\n120,1").unwrap();
    assert_warns(&contents, &["f.csv:1: rows above the first header are left out: 2"]);
}

#[test]
fn a_large_file_reads_alike_on_any_number_of_cores() {
    // Headers change, and quoted notes with line breaks straddle the blocks.
    let note = format!("\"{}\"", "some, text\n".repeat(30));
    let row = |row: usize| {
        let header =
            if !row.is_multiple_of(2500) { "" } else { ["t,a,note\n", "note,a,t\n"][row / 2500 % 2] };
        let kw = if row == 7000 { "N/A".into() } else { format!("{},5", row % 700) };
        let [first, last] = if (row / 2500).is_multiple_of(2) {
            [&row.to_string(), &note].map(String::clone)
        } else {
            [note.clone(), row.to_string()]
        };
        format!("{header}{first},\"{kw}\",{last}\n")
    };
    let text: String = (0..9000).map(row).collect();
    let expected: Vec<_> =
        (0..9000).map(|row| if row == 7000 { -1.0 } else { f64::from(row % 700) + 0.5 }).collect();
    for cores in [1, 2, 7] {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(cores).build().unwrap();
        let contents = pool.install(|| feed(TIME, "column: a, unit: kW", &text)).unwrap();
        assert!(values(&contents.tracks[0]) == expected, "{cores} cores");
        assert_warns(&contents, &[&format!("f.csv:{}: cells that hold no number", 7000 * 31 + 4)]);
    }
}

#[test]
fn a_repeated_name_is_told_apart_by_its_group_or_its_number() {
    let text = "Report\n,Left,,Right,\nt,kW,A,kW,A\n0,1,2,3,4";
    for (column, kw) in [("Left/kW", 1.0), ("right/kW", 3.0), ("'kW#2'", 3.0)] {
        assert_eq!(
            values(&feed(TIME, &format!("column: {column}, unit: kW"), text).unwrap().tracks[0]),
            [kw]
        );
    }
    assert_refused(feed(TIME, "column: kW, unit: kW", text), 3, "as `Left/kW` or `Right/kW`");
}

#[test]
fn a_legend_above_the_header_names_the_columns() {
    let report = |points: usize| {
        let legend: String =
            (1..=points).map(|point| format!("Col_{point}:,Meter {point},5 minutes\n")).collect();
        format!("{legend}\nt,Col_1,Col_2\n0,5,6")
    };
    for column in ["Meter 2", "Col_2"] {
        assert_eq!(
            values(&feed(TIME, &format!("column: {column}, unit: kW"), report(400)).unwrap().tracks[0]),
            [6.0]
        );
    }
    assert_refused(feed(TIME, "column: Col_2, unit: kW", report(10_001)), 1, "within the first 10000 rows");
}

#[test]
fn a_name_matches_although_the_file_is_not_utf8() {
    let contents = feed(TIME, "column: Zähler Süd, unit: kW", b"t;Z\xe4hler S\xfcd\n0;4").unwrap();
    assert_eq!(values(&contents.tracks[0]), [4.0]);
}

#[test]
fn a_row_that_names_no_point_is_counted() {
    let keys = "kind: csv, path: f.csv, time: { column: t, unit: s }, long: { point: tag, value: v }, points: { a.power: { unit: kW } }";
    let contents = read(keys, &[("f.csv", "tag,t,v\na.power,0,1\n,60,9")]).unwrap();
    assert_warns(&contents, &["f.csv:3: rows that name no point are left out: 1"]);
}
