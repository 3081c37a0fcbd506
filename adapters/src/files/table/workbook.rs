//! Turns the sheets of an Excel workbook into CSV, with one line for each row of the sheet.

use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::path::{Path, PathBuf};

use calamine::{DataRef, Reader, SheetType, Xlsx};
use jiff::Timestamp;
use unstrand_model::problem::{FileError, suggest};
use unstrand_model::text_file::MIB;

use super::plain;

/// This bounds both the unpacked archive and the text of its cells.
pub(in crate::files) const MAX_UNPACKED_BYTES: u64 = 2048 * MIB;
const MAX_ROWS: u32 = 1 << 20;
const MAX_COLUMNS: u32 = 1 << 14;

type Workbook = Xlsx<BufReader<File>>;

/// Splits a path such as `power.xlsx#March`.
pub(in crate::files) fn file_and_sheet(path: &Path) -> (&Path, Option<&str>) {
    let split = path.to_str().filter(|_| !path.exists()).and_then(|text| {
        let lower = text.to_ascii_lowercase();
        let end = lower.rfind(".xlsx#").or_else(|| lower.rfind(".xlsm#"))? + ".xlsx".len();
        Some((Path::new(&text[..end]), Some(&text[end + 1..])))
    });
    split.unwrap_or((path, None))
}

/// The name and the text of each sheet, or only of the `wanted` one.
pub(super) fn sheets(file: &Path, wanted: Option<&str>) -> Result<Vec<(PathBuf, Vec<u8>)>, FileError> {
    let read = || {
        check_unpacked_size(file)?;
        let mut workbook: Workbook = calamine::open_workbook(file).map_err(damaged)?;
        let sheets = workbook.sheets_metadata().iter().filter(|sheet| sheet.typ == SheetType::WorkSheet);
        let names: Vec<_> = sheets.map(|sheet| sheet.name.clone()).collect();
        let (mut sheets, mut room) = (Vec::new(), MAX_UNPACKED_BYTES as usize);
        for name in names.iter().filter(|name| wanted.is_none_or(|wanted| plain(wanted) == plain(name))) {
            let rows = as_csv(&mut workbook, name, room)?;
            room = room.saturating_sub(rows.len());
            let path =
                if names.len() > 1 { format!("{}#{name}", file.display()).into() } else { file.into() };
            sheets.push((path, rows));
        }
        match wanted {
            _ if !sheets.is_empty() => Ok(sheets),
            Some(wanted) => {
                Err(format!("has no sheet `{wanted}`; {}", suggest(wanted, names.iter().map(String::as_str))))
            }
            None => Err("has no sheet with cells; export it again".into()),
        }
    };
    read().map_err(|why: String| FileError::new(file, None, why))
}

fn damaged(cause: impl std::fmt::Display) -> String {
    format!("cannot be read as an .xlsx workbook: {cause}; unpack it if it is an archive, or save it again")
}

fn too_large() -> String {
    format!("unpacks to more than the limit of {} MiB; save it as CSV", MAX_UNPACKED_BYTES / MIB)
}

/// The sizes that an archive states may be false, so its parts are also unpacked and counted.
fn check_unpacked_size(file: &Path) -> Result<(), String> {
    let mut archive =
        zip::ZipArchive::new(BufReader::new(File::open(file).map_err(damaged)?)).map_err(damaged)?;
    if archive.decompressed_size().is_some_and(|size| size > MAX_UNPACKED_BYTES.into()) {
        return Err(too_large());
    }
    let mut room = MAX_UNPACKED_BYTES;
    for index in 0..archive.len() {
        let mut part = archive.by_index(index).map_err(damaged)?.take(room + 1);
        room =
            room.checked_sub(io::copy(&mut part, &mut io::sink()).map_err(damaged)?).ok_or_else(too_large)?;
    }
    Ok(())
}

fn as_csv(workbook: &mut Workbook, sheet: &str, room: usize) -> Result<Vec<u8>, String> {
    // The days from the workbook's day zero to 1970.
    let epoch = if workbook.has_1904_epoch() { 24_107.0 } else { 25_569.0 };
    let mut cells = workbook.worksheet_cells_reader(sheet).map_err(damaged)?;
    let (mut text, mut previous) = (Vec::new(), None);
    while let Some(cell) = cells.next_cell_with_formula_metadata().map_err(damaged)? {
        let (row, column) = cell.pos;
        let value = match cell.value {
            DataRef::Empty if cell.formula.is_some() => {
                DataRef::SharedString("a formula without a saved value")
            }
            DataRef::Empty => continue,
            value => value,
        };
        if previous >= Some((row, column)) || row >= MAX_ROWS || column >= MAX_COLUMNS {
            return Err(damaged("its cells are out of order"));
        }
        let (last_row, last_column) = previous.replace((row, column)).unwrap_or_default();
        let commas = if row == last_row { column - last_column } else { column };
        text.resize(text.len() + (row - last_row) as usize, b'\n');
        text.resize(text.len() + commas as usize, b',');
        write_cell(&mut text, &value, epoch).map_err(damaged)?;
        if text.len() > room {
            return Err(too_large());
        }
    }
    text.push(b'\n');
    Ok(text)
}

fn write_cell(text: &mut Vec<u8>, value: &DataRef, epoch: f64) -> io::Result<()> {
    let mut quoted =
        |cell: &str| write!(text, "\"{}\"", cell.replace('"', "\"\"").replace(['\r', '\n'], " "));
    match value {
        DataRef::Empty => Ok(()),
        DataRef::SharedString(cell) => quoted(cell),
        DataRef::String(cell) | DataRef::DateTimeIso(cell) | DataRef::DurationIso(cell) => quoted(cell),
        DataRef::Error(error) => quoted(&error.to_string()),
        DataRef::Bool(flag) => write!(text, "{flag}"),
        DataRef::Int(number) => write!(text, "{number}"),
        DataRef::Float(number) => {
            // With a fourth decimal, 1.234 cannot be taken for a number with a thousands separator.
            let digits = number.to_string();
            let has_three_decimals = digits.split_once('.').is_some_and(|parts| parts.1.len() == 3);
            write!(text, "{digits}{}", if has_three_decimals { "0" } else { "" })
        }
        DataRef::DateTime(days) => {
            let days = days.as_f64();
            match Timestamp::from_millisecond(((days - epoch) * 86_400_000.0).round() as i64) {
                Ok(time) if days < 1.0 => write!(text, "{}", time.strftime("%H:%M:%S%.f")),
                Ok(time) => write!(text, "{}", time.strftime("%Y-%m-%d %H:%M:%S%.f")),
                Err(_) => write!(text, "{days}"),
            }
        }
    }
}
