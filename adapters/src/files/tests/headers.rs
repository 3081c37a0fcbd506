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
    assert!(read(keys, &[("f.csv", "tag,t,v\n,60,9")]).unwrap_err().contains("`tag` is blank in every row"));
}

#[test]
fn each_of_joined_files_has_its_own_groups() {
    let first = ",A,,B,\nt,kW,V,kW,V\n0,1,230,7,230\n";
    for later in [
        ",A,,B,\nt,kW,V,kW,V\n60,2,230,8,230",
        ",B,,A,\nt,kW,V,kW,V\n60,8,230,2,230",
        "\u{feff}Report\n\n,B,,A,\nt,V,kW,V,kW\n60,230,8,230,2",
        "\u{feff},C,B,A\nt,kW,kW,kW\n60,9,8,2",
        "B,A,Clock\nkW,kW,t\n8,2,60",
        // A report in pages repeats only the names.
        "t,kW,V,kW,V\n60,2,230,8,230",
    ] {
        let contents = feed(TIME, "column: A/kW, unit: kW", format!("{first}{later}")).unwrap();
        assert_eq!(values(&contents.tracks[0]), [1.0, 2.0], "{later}");
        assert_warns(&contents, &[]);
        let contents = feed(TIME, "column: A/kW, unit: kW", format!("{first}{later}\n{first}")).unwrap();
        assert_eq!(values(&contents.tracks[0]), [1.0, 2.0], "{later}");
    }
}

#[test]
fn the_time_may_be_named_in_the_row_of_groups() {
    let text = "t,Left,,Right,\n,Power,Current,Power,Current\n0,1,5,7,5\nt,Right,,Left,\n,Current,Power,Current,Power\n60,5,8,5,2";
    let contents = feed(TIME, "column: Left/Power, unit: kW", text).unwrap();
    assert_eq!(values(&contents.tracks[0]), [1.0, 2.0]);
    assert_warns(&contents, &[]);
}

#[test]
fn groups_apply_although_their_header_is_in_the_next_block() {
    let file = |row: usize| match row % 2 {
        0 => format!(",Left,Right\nt,kW,kW\n{row},1,7\n"),
        _ => format!(",Right,Left\nt,kW,kW\n{row},7,1\n"),
    };
    // The first block ends at each place in turn.
    for title in (0..32).step_by(4) {
        let text = "x".repeat(title) + "\n" + &(0..1200).map(file).collect::<String>();
        assert!(values(&feed(TIME, "column: Left/kW, unit: kW", text).unwrap().tracks[0]) == [1.0; 1200]);
    }
}

#[test]
fn each_of_joined_files_has_its_own_legend() {
    let text = "P_1:,East,5 minutes\nP_2:,West,5 minutes\n\nt,P_1,P_2\n0,1,7
P_1:,West,5 minutes\nP_2:,East,5 minutes\nExported,2026-03-01\n\nt,P_1,P_2\n60,8,2";
    assert_eq!(values(&feed(TIME, "column: East, unit: kW", text).unwrap().tracks[0]), [1.0, 2.0]);
}

#[test]
fn a_later_header_is_known_however_it_spells_the_time() {
    for time in ["\u{feff}t", "\u{feff}\"t\"", "_T"] {
        let contents =
            feed(TIME, "column: a, unit: kW", format!("t,a,b\n0,1,7\n{time},b,a\n60,8,2")).unwrap();
        assert_eq!(values(&contents.tracks[0]), [1.0, 2.0], "{time}");
    }
    let contents =
        feed(TIME, "column: east, unit: kW", "t,east,west\n0,1,7\nwhen,west,east\n60,8,2").unwrap();
    assert_eq!(values(&contents.tracks[0]), [1.0]);
    assert_warns(&contents, &["f.csv:4: rows under a header that lacks a column"]);
}

#[test]
fn a_later_file_settles_the_decimal_mark_and_the_order_from_its_own_columns() {
    let text = "t;a;b\n01/03/2026;1,500;1\nb;t;a\n1.5;13/03/2026;2,5";
    assert_eq!(values(&feed("column: t", "column: a, unit: kW", text).unwrap().tracks[0]), [1.5, 2.5]);
}

#[test]
fn joined_files_of_different_zones_are_refused() {
    let text = "Time zone: UTC\nt,a\n2026-03-01 12:00,1\nTime zone: Asia/Tokyo\nt,a\n2026-03-02 12:00,2";
    assert_refused(feed("column: t", "column: a, unit: kW", text), 5, "`Time zone: Asia/Tokyo`");
}

#[test]
fn a_blank_cell_of_annotated_csv_is_its_columns_default() {
    let table = |result: &str, kw: u32| {
        format!(
            "#group,false,false,false,false\n#default,{result},,,\n#datatype,string,long,long,double
,result,table,t,_value\n,,0,0,{kw}\n,other,0,60,99\n,,,,\n"
        )
    };
    let keys = "kind: csv, path: f.csv, time: { column: t, unit: s }, long: { point: result, value: _value },
        points: { a.power: { name: east, unit: kW }, b.power: { name: west, unit: kW } }";
    let contents = read(keys, &[("f.csv", table("east", 1) + &table("west", 7))]).unwrap();
    assert_eq!([values(&contents.tracks[0]), values(&contents.tracks[1])], [[1.0], [7.0]]);
    assert_warns(&contents, &[]);
}
