use std::io::{Cursor, Write};

use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use super::{Contents, assert_warns, kilowatts, read, values};

/// A workbook with these sheets. In their rows, `|` separates cells, `@` marks a number as a date, and `=` begins a formula.
fn workbook(properties: &str, sheets: &[(&str, &str)]) -> Vec<u8> {
    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    let mut add = |name: &str, xml: String| {
        archive
            .start_file(name, SimpleFileOptions::default().compression_method(CompressionMethod::Stored))
            .unwrap();
        archive.write_all(xml.as_bytes()).unwrap();
    };
    let relation = |id: &str, kind: &str, target: &str| {
        let kind = format!("http://schemas.openxmlformats.org/officeDocument/2006/relationships/{kind}");
        format!(r#"<Relationship Id="{id}" Type="{kind}" Target="{target}"/>"#)
    };
    let (mut list, mut relations) = (String::new(), String::new());
    for (id, (name, rows)) in (1..).zip(sheets) {
        let row = |(row, cells): (usize, &str)| {
            let cell = |(column, cell): (char, &str)| match cell.strip_prefix('@') {
                Some(days) => format!(r#"<c r="{column}{row}" s="1"><v>{days}</v></c>"#),
                None if cell.starts_with('=') => {
                    format!(r#"<c r="{column}{row}"><f>{}</f><v/></c>"#, &cell[1..])
                }
                None if cell.is_empty() => String::new(),
                None if cell.parse::<f64>().is_ok() => format!(r#"<c r="{column}{row}"><v>{cell}</v></c>"#),
                None => format!(r#"<c r="{column}{row}" t="inlineStr"><is><t>{cell}</t></is></c>"#),
            };
            format!(r#"<row r="{row}">{}</row>"#, ('A'..).zip(cells.split('|')).map(cell).collect::<String>())
        };
        let rows: String = (1..).zip(rows.lines()).map(row).collect();
        add(
            &format!("xl/worksheets/{id}.xml"),
            format!("<worksheet><sheetData>{rows}</sheetData></worksheet>"),
        );
        list += &format!(r#"<sheet name="{name}" sheetId="{id}" r:id="s{id}"/>"#);
        relations += &relation(&format!("s{id}"), "worksheet", &format!("worksheets/{id}.xml"));
    }
    add(
        "_rels/.rels",
        format!("<Relationships>{}</Relationships>", relation("w", "officeDocument", "xl/workbook.xml")),
    );
    add("xl/workbook.xml", format!("<workbook><workbookPr {properties}/><sheets>{list}</sheets></workbook>"));
    add("xl/_rels/workbook.xml.rels", format!("<Relationships>{relations}</Relationships>"));
    add(
        "xl/styles.xml",
        r#"<styleSheet><cellXfs><xf numFmtId="0"/><xf numFmtId="22"/></cellXfs></styleSheet>"#.into(),
    );
    archive.finish().unwrap().into_inner()
}

fn power(path: &str, time: &str, bytes: Vec<u8>) -> Result<Contents, String> {
    let points = "points: { a.power: { column: 'Load, kW', unit: kW } }";
    read(&format!("kind: csv, path: '{path}', time: {{ column: {time} }}, {points}"), &[("f.xlsx", bytes)])
}

#[test]
fn dates_and_numbers_are_read_as_the_cells_hold_them() {
    for (properties, time, rows) in [
        ("", "Time", "Hall A\n\n|Time|Load, kW\n|@46082.5|1.234\n|@46082.51041666666|80"),
        (r#"date1904="1""#, "Time", "Time|Load, kW\n@44620.5|1.234\n@44620.51041666666|80"),
        ("", "[Day, Time]", "Day|Time|Load, kW\n@46082|@0.5|1.234\n@46082|@0.5104166666666|80"),
        ("", "Time", "Time|Load, kW\n01.03.2026 12:00|1,2340\n01.03.2026 12:15|80 kW"),
    ] {
        let contents = power("f.xlsx", time, workbook(properties, &[("Data", rows)])).unwrap();
        assert_eq!(kilowatts(&contents.tracks[0]), [(0, Some(1.234)), (15, Some(80.0))], "{rows}");
    }
}

#[test]
fn every_sheet_with_the_columns_is_read_unless_the_path_names_one() {
    let sheets = [
        ("Notes", "Made by|Facilities"),
        ("March", "Time|Load, kW\n@46082|1"),
        ("April", "Time|Load, kW\n\n@46113|2\n@46114|lost"),
    ];
    let read = |path| power(path, "Time", workbook("", &sheets));
    let all = read("f.xlsx").unwrap();
    assert_eq!(values(&all.tracks[0]), [1.0, 2.0, -1.0]);
    assert_warns(&all, &["f.xlsx#April:4: cells that hold no number", "stale for over a fifth"]);
    assert_eq!(values(&read("*.xlsx#march").unwrap().tracks[0]), [1.0]);
    assert!(read("f.xlsx#Marhc").unwrap_err().contains("did you mean `March`?"));
}

#[test]
fn a_sheet_with_a_renamed_column_and_a_formula_without_its_value_get_warnings() {
    let sheets = [("March", "Time|Load, kW\n@46082|1\n@46083|=B2*2"), ("April", "Time|Total load\n@46113|2")];
    let contents = power("f.xlsx", "Time", workbook("", &sheets)).unwrap();
    assert_eq!(values(&contents.tracks[0]), [1.0, -1.0]);
    assert_warns(&contents, &["f.xlsx#April:1: sheets that have none", "a formula without a saved value"]);
}

#[test]
fn a_damaged_or_oversized_workbook_is_refused() {
    let mut bytes = workbook("", &[("Data", "Time|Load, kW\n@46082|1")]);
    assert!(power("f.xlsx", "Time", bytes[..200].into()).unwrap_err().contains("cannot be read as an .xlsx"));
    // The archive's directory states each part's unpacked size 24 bytes into its entry.
    let entry = bytes.windows(4).position(|start| start == b"PK\x01\x02").unwrap();
    bytes[entry + 24..entry + 28].copy_from_slice(&3_000_000_000_u32.to_le_bytes());
    assert!(power("f.xlsx", "Time", bytes).unwrap_err().contains("more than the limit of 2048 MiB"));
}
