use proptest::prelude::*;
use unstrand_model::time::Time;

use super::{Contents, assert_warns, kilowatts, read, seeded};
use crate::files::Request;
use crate::files::table::SIZE_LIMIT;
use crate::testing::{START, parse};

/// Reads a file whose `kW` column is a feed's power. `time` and `keys` add to the source's settings.
fn contents(bytes: impl AsRef<[u8]>, time: &str, keys: &str) -> Result<Contents, String> {
    let points = "points: { a.power: { column: kW, unit: kW } }";
    read(
        &format!("kind: csv, path: f.csv, time: {{ column: time, {time} }}, {keys} {points}"),
        &[("f.csv", bytes)],
    )
}

fn readings(bytes: impl AsRef<[u8]>, time: &str, keys: &str) -> Result<Vec<(i64, Option<f64>)>, String> {
    Ok(kilowatts(&contents(bytes, time, keys)?.tracks[0]))
}

#[test]
fn ordinary_files_read_like_a_clean_one() {
    let clean = "time,kW\n2026-03-01T12:00:00Z,1234.5\n2026-03-01T12:05:00Z,80\n";
    let utf16: Vec<u8> =
        "\u{feff}".encode_utf16().chain(clean.encode_utf16()).flat_map(u16::to_le_bytes).collect();
    let texts = [
        clean.into(),
        format!("\u{feff}{}", clean.replace('\n', "\r\n")),
        clean.replace('\n', "\r"),
        clean.replace(',', "\t"),
        clean.replace(',', " | "),
        clean.replace(',', ";").replace("1234.5", "1.234,5"),
        clean.replace(',', ";").replace("1234.5", "1\u{a0}234,5"),
        clean.replace("1234.5", "\"1,234.5\""),
        clean.replace(',', ";").replace("1234.5", "1 234,500"),
        clean.replace("1234.5", "1.2345E+03"),
        clean.replace("1234.5", "1234.5 kW"),
        clean.replace("1234.5", "１２３４．５").replace("kW", "ｋＷ"),
        clean.replace("time,kW", " TIME ,\"Kw\""),
        format!(
            "sep=,\nPower report, hall A\n\n{}Total,1314.5\nExported 2026-03-02\n",
            clean.replace('\n', "\n,\n\n")
        ),
        "kW,note,time\n80,\"a, b\nc\",2026-03-01 12:05\n1234.5,,2026-03-01 12:00\n80,,2026-03-01 12:05\n"
            .into(),
    ];
    for bytes in texts.map(String::into_bytes).into_iter().chain([utf16]) {
        assert_eq!(
            readings(&bytes, "", ""),
            Ok(vec![(0, Some(1234.5)), (5, Some(80.0))]),
            "{}",
            String::from_utf8_lossy(&bytes)
        );
    }
}

#[test]
fn dates_are_read_in_their_usual_spellings() {
    for (date, time) in [
        ("2026-03-01 12:00:00", ""),
        ("2026/03/01 12:00:00.000", ""),
        ("2026-03-01T05:00:00-07:00", ""),
        ("2026-03-01 17:30 +0530", ""),
        ("2026-03-01 12:00:00 UTC", "zone: Asia/Tokyo"),
        ("2026-03-01 13:00", "zone: Europe/Berlin"),
        ("2026-03-01 13:00 CET", "zone: '+01:00'"),
        ("01.03.2026 12:00", ""),
        ("1/3/26 12:00", "order: dmy"),
        ("3/1/2026 12:00:00 PM", "order: mdy"),
        ("01-Mar-26 12:00:00", ""),
        ("\"Sunday, March 1st, 2026 at 12:00 p.m.\"", ""),
        ("Sun Mar  1 12:00:00 UTC 2026", ""),
        ("20260301T12:00:00Z", ""),
        ("20260301T120000Z", ""),
        ("202603011200", ""),
        ("1.3.2026 12.00.00", ""),
        ("Mar 1 2026 12:00\u{202f}PM", ""),
        ("2026-03-01T13:00:00+01:00[Europe/Berlin]", ""),
        ("1 März 2026 12:00 Uhr", ""),
        ("1 de marzo de 2026 12:00 p. m.", ""),
        ("01-mrt-26 12:00", ""),
        ("2026/03/01 下午 12:00:00", ""),
        ("1-Mar-26 7:00:00 AM EST", ""),
        ("2026-03-01 20:00 CST", "zone: Asia/Shanghai"),
        ("2026-03-01 06:00 CST", "zone: America/Chicago"),
        ("1772366400", "unit: s"),
        ("46082.5416666667", "unit: Excel, zone: Europe/Berlin"),
        ("1.7723664e15", "unit: us"),
    ] {
        assert_eq!(readings(format!("time,kW\n{date},1"), time, ""), Ok(vec![(0, Some(1.0))]), "{date}");
    }
    assert_eq!(
        readings("time,kW\n3/1/2026 12:00 AM,1\n3/13/2026 12:00 PM,2", "", ""),
        Ok(vec![(-720, Some(1.0)), (12 * 1440, Some(2.0))])
    );
}

#[test]
fn times_a_second_apart_keep_their_seconds() {
    let seconds = [57, 58, 59, 60, 61, 75, 63];
    let rows: String = seconds
        .iter()
        .map(|second| format!("01.03.2026 13:0{}:{:02},1\n", second / 60, second % 60))
        .collect();
    let read = contents(format!("time,kW\n{rows}"), "zone: Europe/Berlin", "").unwrap();
    let found: Vec<_> = read.tracks[0].samples().map(|sample| (sample.time - START).0 / 1000).collect();
    assert_eq!(found, [57, 58, 59, 60, 61, 63, 75]);
}

#[test]
fn the_hour_that_a_clock_change_repeats_is_read_in_any_order_of_rows() {
    let clocks = ["01:30", "02:00", "02:30", "02:00", "02:30", "03:00"];
    let first: Time = "2026-10-24T23:30:00Z".parse().unwrap();
    let expected: Vec<_> = (0..6).map(|row| (first.0 + row * 1_800_000, Ok(row as f64 * 1e3))).collect();
    // The rows are in true order, newest first, sorted by local time, and with one row duplicated.
    for rows in [&[0, 1, 2, 3, 4, 5][..], &[5, 4, 3, 2, 1, 0], &[0, 1, 3, 2, 4, 5], &[0, 1, 1, 2, 3, 4, 5]] {
        let text: String = rows.iter().map(|&row| format!("2026-10-25 {},{row}\n", clocks[row])).collect();
        let read = contents(format!("time,kW\n{text}"), "zone: Europe/Berlin", "").unwrap();
        let found: Vec<_> = read.tracks[0].samples().map(|sample| (sample.time.0, sample.value)).collect();
        assert_eq!(found, expected, "{rows:?}");
    }
}

#[test]
fn the_hour_that_a_clock_change_skips_leaves_no_gap_and_hides_no_peak() {
    let day = |rows: &str| {
        contents(format!("time,kW\n2026-03-29 01:30,1\n{rows}2026-03-29 03:00,2"), "zone: Europe/Berlin", "")
            .unwrap()
    };
    let clean = kilowatts(&day("").tracks[0]);
    assert_eq!(clean[1].0 - clean[0].0, 30);
    assert_eq!(kilowatts(&day("2026-03-29 02:30,N/A\n").tracks[0]), clean);

    let doubtful = day("2026-03-29 02:30,9\n");
    assert_eq!(kilowatts(&doubtful.tracks[0])[2].1, Some(9.0));
    assert_warns(&doubtful, &["f.csv:3: times in the hour that a clock change skipped"]);
}

#[test]
fn an_ambiguous_or_broken_file_gets_its_line_and_cause() {
    for (text, line, words) in [
        ("time,kW\r\n\r\n01/03/2026 12:00,1", 3, "`order: dmy`"),
        ("time;kW\n2026-03-01;1.234", 2, "`decimal: point`"),
        ("time,kW\n2026-03-01,\"1,234\"", 2, "`decimal: point`"),
        ("time;kW\n2026-03-01;1,5\n2026-03-02;2.5\n2026-03-03;2.125", 4, "`decimal: point`"),
        ("time,kW\n2026-03-01,12,5", 2, "3 cells and the header 2"),
        ("time,kW\n1772366400,1", 2, "add `unit: s`"),
        ("time,kW\n2026-02-30,1", 2, "no valid date"),
        ("time,kW\n2026-03-01 12:00 CST,1", 2, "add a `zone`"),
        ("time,kW\n2026-03-01,5 A", 2, "is a current"),
        ("Title\ntime,kWh\n2026-03-01,1", 2, "no column `kW`; did you mean `kWh`?"),
        ("time,kW,note\n2026-03-01,1,\"5 inch\n2026-03-02,9,\n", 2, "not closed"),
        ("time,kW,kW\n2026-03-01,1,2", 1, "2 columns are called `kW`"),
    ] {
        let error = readings(text, "", "").unwrap_err();
        assert!(error.contains(&format!("f.csv:{line}: ")) && error.contains(words), "{text}\n{error}");
    }
    assert_eq!(
        readings("time;kW\n2026-03-01 12:00;1.234", "", "decimal: comma,"),
        Ok(vec![(0, Some(1234.0))])
    );
    assert_eq!(
        readings("time;kW\n2026-03-01 12:00;1,234\n2026-03-01 12:01;0,5", "", ""),
        Ok(vec![(0, Some(1.234)), (1, Some(0.5))])
    );
}

#[test]
fn a_blank_cell_is_no_reading_and_text_is_a_bad_one() {
    let rows: String = (0..)
        .zip(["", "N/A", "-", "#VALUE!", "NaN", "inf", "false", "1.2.3", "4.5"])
        .map(|(minute, cell)| format!("2026-03-01 12:0{minute},{cell}\n"))
        .collect();
    let expected = (1..8).map(|minute| (minute, None)).chain([(8, Some(4.5))]).collect();
    assert_eq!(readings(format!("time,kW\n{rows}"), "", ""), Ok(expected));
    assert!(
        contents(format!("time,kW\n{rows}"), "", "").unwrap().warnings[0].message.contains("bad readings: 7")
    );
}

#[test]
fn a_file_past_the_limit_is_refused_unread() {
    let file = tempfile::NamedTempFile::new().unwrap();
    file.as_file().set_len(SIZE_LIMIT + 1).unwrap();
    let source = format!(
        "  - {{ id: f, kind: csv, path: {:?}, time: {{ column: t }}, points: {{ a.power: {{ column: p, unit: W }} }} }}",
        file.path()
    );
    let (site, sources) = parse(&source, "site.yaml".as_ref()).unwrap();
    assert!(
        sources
            .files()
            .next()
            .unwrap()
            .read(Request::everything(&site))
            .unwrap_err()
            .message
            .contains("limit of 32768 MiB")
    );
    let endless = format!("time,kW\n2026-03-01,1\n2026-03-02,\"{}", "2\n".repeat(9 << 20));
    assert!(readings(endless, "", "").unwrap_err().contains("f.csv:3: this row is longer than the limit"));
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn any_text_gives_readings_or_an_error_that_names_the_file(body in "(2026-03-01|99:99|12:00|[0-9]{1,9}|[-+.,;:/ \"\r\neZ−٣é]|Mar|PM){0,24}") {
        match readings(format!("time,kW\n{body},1\n2026-03-01,{body}"), "zone: Europe/Berlin", "") {
            Ok(readings) => prop_assert!(readings.iter().all(|reading| reading.1.is_none_or(|value| !value.is_nan()))),
            Err(error) => prop_assert!(error.contains("f.csv")),
        }
    }
}
