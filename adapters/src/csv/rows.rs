//! Reads a file's rows: once for its conventions, which any row may reveal, and once for its values.

use csv::StringRecord;
use jiff::tz::TimeZone;
use unstrand_controller::problem::FileError;
use unstrand_controller::time::Time;
use unstrand_controller::units::Unit;

use super::dates::{DateOrder, Spelling};
use super::layout::Layout;
use super::numbers::{self, Clue, Decimal};
use super::{Config, Contents, Track};

pub(super) fn read(config: &Config, text: &str) -> Result<Contents, FileError> {
    let layout = Layout::find(config, text)?;
    let reader = Reader {
        config,
        decimal: decimal_mark(config, &layout)?,
        order: date_order(config, &layout)?,
        layout: &layout,
    };
    let mut columns = vec![Vec::new(); config.points.len()];
    let (mut previous, mut first_skipped, mut skipped) = (None, None, 0);

    layout.each_row(|row| {
        let Some(time) = reader.time(row, previous)? else {
            if reader.has_numbers(row) {
                skipped += 1;
                first_skipped.get_or_insert_with(|| row.clone());
            }
            return Ok(true);
        };
        if row.iter().skip(layout.width()).any(|extra| !extra.trim().is_empty()) {
            let message = format!(
                "this row has {} cells and the header {}; quote cells that hold the separator",
                row.len(),
                layout.width()
            );
            return Err(layout.error(row, message));
        }
        previous = Some(time);
        for (index, cells) in columns.iter_mut().enumerate() {
            cells.extend(reader.value(row, index)?.map(|value| (time, value)));
        }
        Ok(true)
    })?;

    if previous.is_none() {
        return Err(FileError::new(
            &config.path,
            None,
            format!("has no row with a time in `{}`; check the export", config.time_column),
        ));
    }
    let tracks: Vec<_> = config
        .points
        .iter()
        .zip(columns)
        .map(|((point, _), cells)| Track::new(point.signal, cells))
        .collect();
    let mut warnings = Vec::from_iter(first_skipped.map(|row| {
        layout.error(&row, format!("rows with no time are left out: {skipped}, from this one on"))
    }));
    for (track, (_, column)) in tracks.iter().zip(&config.points) {
        warnings.extend(
            track
                .doubts()
                .into_iter()
                .map(|doubt| FileError::new(&config.path, None, format!("column `{column}`: {doubt}"))),
        );
    }
    Ok(Contents { tracks, warnings })
}

fn cell(row: &StringRecord, column: usize) -> &str {
    // A quote after a space is not the reader's to remove.
    row.get(column).unwrap_or_default().trim().trim_matches('"')
}

fn decimal_mark(config: &Config, layout: &Layout) -> Result<Decimal, FileError> {
    let (mut known, mut doubt) = (config.decimal, None);
    let columns: Vec<_> =
        layout.columns.iter().copied().chain(config.time_unit.map(|_| layout.time_column)).collect();
    layout.each_row(|row| {
        for cell in columns.iter().map(|&column| cell(row, column)) {
            match numbers::clue(cell) {
                Clue::Is(decimal) => known = known.or(Some(decimal)),
                // Only where a semicolon separates does anyone group thousands with a point.
                Clue::Either(mark) if doubt.is_none() && (mark == Decimal::Comma || layout.separator == b';') => {
                    let message = format!("`{cell}` may have a decimal mark or a thousands separator; add `decimal: point` or `decimal: comma` to the source");
                    doubt = Some(layout.error(row, message));
                }
                _ => {}
            }
        }
        Ok(known.is_none())
    })?;
    known.map_or(doubt.map_or(Ok(Decimal::Point), Err), Ok)
}

fn date_order(config: &Config, layout: &Layout) -> Result<DateOrder, FileError> {
    let (mut known, mut doubt) = (config.order.or(config.time_unit.map(|_| DateOrder::Ymd)), None);
    layout.each_row(|row| {
        let text = cell(row, layout.time_column);
        if let Some(spelling) = Spelling::parse(text) {
            // Nobody writes the month first with dots.
            let is_dotted = text.split_whitespace().next().is_some_and(|date| date.matches('.').count() >= 2);
            known = known.or(spelling.implied_order()).or((is_dotted && spelling.needs_order()).then_some(DateOrder::Dmy));
            if doubt.is_none() && spelling.needs_order() {
                let message = format!("`{text}` may have the day or the month first; add `order: dmy` or `order: mdy` to the source's `time`");
                doubt = Some(layout.error(row, message));
            }
        }
        Ok(known.is_none())
    })?;
    known.map_or(doubt.map_or(Ok(DateOrder::Dmy), Err), Ok)
}

struct Reader<'a> {
    config: &'a Config,
    layout: &'a Layout<'a>,
    decimal: Decimal,
    order: DateOrder,
}

impl Reader<'_> {
    fn has_numbers(&self, row: &StringRecord) -> bool {
        self.layout.columns.iter().any(|&column| self.decimal.read(cell(row, column)).is_some())
    }

    /// `None` for a row that is no reading: a blank one, a row of units, a total or a footer.
    fn time(&self, row: &StringRecord, previous: Option<Time>) -> Result<Option<Time>, FileError> {
        let text = cell(row, self.layout.time_column);
        let zone = &self.config.zone.clone().unwrap_or(TimeZone::UTC);
        let count = || self.decimal.read(text).filter(|(_, unit)| unit.is_empty()).map(|(count, _)| count);
        let result = match (
            self.config.time_unit,
            self.config.time_unit.is_none().then(|| Spelling::parse(text)).flatten(),
        ) {
            (Some(unit), _) => match count() {
                Some(count) => {
                    unit.time(count, zone).ok_or("is out of range; check the `unit` of the source's `time`")
                }
                None => Err("is not a number; for dates, remove `unit` from the source's `time`"),
            },
            (None, Some(spelling)) if spelling.has_unknown_zone && self.config.zone.is_none() => Err(
                "names its zone by an abbreviation; add a `zone`, such as Europe/Berlin, to the source's `time`",
            ),
            (None, Some(spelling)) => {
                let time = spelling.time(self.order, zone, previous);
                time.ok_or("is no valid date; correct it, or set the `order` of the source's `time`")
            }
            (None, None) if count().is_some() => Err(
                "is a number; add `unit: s`, `ms`, `us`, or `excel` for a spreadsheet's days, to the source's `time`",
            ),
            (None, None) => Err("is not a date; write it as 2026-03-01 12:00:00"),
        };
        match result {
            Ok(time) => Ok(Some(time)),
            Err(why) if text.contains(|c: char| c.is_ascii_digit()) && self.has_numbers(row) => {
                Err(self.layout.error(row, format!("the time `{text}` {why}")))
            }
            Err(_) => Ok(None),
        }
    }

    /// `None` for a blank cell, which is no reading, and NaN for text such as `N/A`, which is a bad one.
    fn value(&self, row: &StringRecord, index: usize) -> Result<Option<f64>, FileError> {
        let (text, (point, column)) = (cell(row, self.layout.columns[index]), &self.config.points[index]);
        let flag = || match text.to_lowercase().as_str() {
            "true" | "active" => 1.0,
            "false" | "not active" => 0.0,
            _ => f64::NAN,
        };
        Ok(match self.decimal.read(text) {
            _ if text.is_empty() => None,
            Some((raw, "")) => Some(point.value(raw)),
            Some((raw, unit)) => match unit.parse::<Unit>() {
                Ok(unit) if unit == point.unit => Some(point.value(raw)),
                Ok(_) => {
                    return Err(self.layout.error(
                        row,
                        format!(
                            "`{text}` is not in the unit that the site file gives `{column}`; correct one"
                        ),
                    ));
                }
                Err(_) => Some(f64::NAN),
            },
            None => Some(if point.is_flag() { flag() } else { f64::NAN }),
        })
    }
}
