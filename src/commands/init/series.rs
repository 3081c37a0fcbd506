//! Lists the series in a file of readings. This reads the whole file, since its rows may be sorted by point,
//! and a later header may add columns.

use indexmap::IndexMap;
use unstrand_adapters::files::survey::{self, Header, PerHeader, Row, Statistic};
use unstrand_model::problem::FileError;
use unstrand_model::time::Time;

use super::layout::Layout;
use super::sample::Sample;

const MAX_POINTS: usize = 100_000;
/// This many readings of each series are kept, to judge its size and course.
const READINGS_KEPT: usize = 64;

/// A column of a wide file, or in a long file, one column of the rows that have the same name.
#[derive(Default)]
pub(super) struct Series {
    /// The cells that name the point in a long file.
    pub name: Vec<String>,
    pub column: Column,
    /// The unit that its cells, a column of units or a row of units states.
    pub unit: Option<String>,
    /// Its first readings. The times are good only for putting them in order.
    pub readings: Vec<(Time, f64)>,
}

#[derive(Clone, Default)]
pub(super) struct Column {
    /// What the site file has to call it.
    pub key: String,
    pub name: String,
    pub groups: Vec<String>,
}

pub(super) struct Found {
    /// The columns that name a row's point, in the file's best header.
    pub names: Vec<usize>,
    pub series: Vec<Series>,
}

/// The indices of the layout's columns under one header.
struct Columns {
    time: Vec<usize>,
    /// Each of the layout's tags, if this header has it.
    tags: Vec<Option<usize>>,
    /// Each value's index among the columns of all headers, and under this one.
    values: Vec<(usize, usize)>,
    unit: Option<usize>,
}

/// The rows that share a name.
struct Named {
    /// The time of the first of them, and each of the layout's tags that its header has.
    time: Vec<String>,
    tags: Vec<Option<String>>,
    /// By the index of the column among those of all headers.
    series: Vec<Series>,
}

/// Begins with the columns that are called like names. A tag joins them when two rows with one name and time
/// differ in it, or when two headers give it different defaults. A column leaves them when some header lacks it.
pub(super) fn find(sample: &Sample, layout: &Layout) -> Result<Found, FileError> {
    let mut is_name: Vec<_> = layout.tags.iter().map(|tag| layout.names.contains(tag)).collect();
    let mut is_settled = vec![false; is_name.len()];
    loop {
        match scan(sample, layout, &is_name, &is_settled)? {
            Err(tag) => (is_settled[tag], is_name[tag]) = (is_name[tag], !is_name[tag]),
            Ok(series) => {
                let names = layout.tags.iter().zip(is_name).filter(|tag| tag.1).map(|tag| *tag.0);
                return Ok(Found { names: names.collect(), series });
            }
        }
    }
}

/// The inner error is the index of a tag that has to join the name or leave it.
fn scan(
    sample: &Sample,
    layout: &Layout,
    is_name: &[bool],
    is_settled: &[bool],
) -> Result<Result<Vec<Series>, usize>, FileError> {
    let (mut all_columns, mut per_header) = (IndexMap::new(), PerHeader::default());
    let (mut by_name, mut name, mut change) = (IndexMap::<String, Named>::new(), String::new(), None);
    let name_count = is_name.iter().filter(|&&is_name| is_name).count();
    sample.table.scan(|row| {
        let columns =
            per_header.of(row, |header| columns(sample, layout, header, name_count > 0, &mut all_columns))?;
        let Some(columns) = columns
            .as_ref()
            .filter(|columns| row.cell(columns.time[0]).contains(|c: char| c.is_ascii_digit()))
        else {
            return Ok(true);
        };
        let has_number = || columns.values.iter().any(|value| survey::number(row.cell(value.1)).is_some());
        let parts = columns.tags.iter().enumerate().filter(|tag| is_name[tag.0]);
        if let Some((lacking, _)) = parts.clone().find(|tag| tag.1.is_none()) {
            change = (name_count > 1 && has_number()).then_some(lacking);
            return Ok(change.is_none());
        }
        let parts = parts.filter_map(|tag| Some(row.cell((*tag.1)?)));
        name.clear();
        parts.clone().for_each(|part| name.extend([part, "/"]));
        let named = match by_name.get_index_of(&name) {
            Some(known) => &mut by_name[known],
            None if !has_number() => return Ok(true),
            None if by_name.len() * columns.values.len() >= MAX_POINTS => {
                return Err(
                    row.error(format!("there are more than the limit of {MAX_POINTS} points; export fewer"))
                );
            }
            None => by_name.entry(name.clone()).or_insert(Named {
                time: columns.time.iter().map(|&column| row.cell(column).into()).collect(),
                tags: columns.tags.iter().map(|tag| tag.map(|column| row.cell(column).into())).collect(),
                series: Vec::new(),
            }),
        };
        let is_same_time = columns.time.iter().map(|&column| row.cell(column)).eq(&named.time);
        let tells_apart = |tag: usize| {
            columns.tags[tag].zip(named.tags[tag].as_ref()).is_some_and(|(column, first)| {
                (is_same_time || row.header.has_default(column)) && row.cell(column) != first
            })
        };
        change = (0..is_name.len()).find(|&tag| !is_name[tag] && !is_settled[tag] && tells_apart(tag));
        named.series.resize_with(all_columns.len(), Series::default);
        for &(index, column) in &columns.values {
            let series = &mut named.series[index];
            let number = (series.readings.len() < READINGS_KEPT).then(|| survey::number(row.cell(column)));
            let Some((number, unit)) = number.flatten() else { continue };
            if series.readings.is_empty() {
                let below_header = sample.unit_below(&row.header, column);
                let units = [Some(unit), columns.unit.map(|column| row.cell(column)), below_header];
                series.unit = units.into_iter().flatten().find(|unit| !unit.is_empty()).map(Into::into);
                series.name = parts.clone().map(Into::into).collect();
                series.column = Column::clone(&all_columns[index]);
            }
            series.readings.push((time_of(row, &columns.time), number));
        }
        Ok(change.is_none())
    })?;
    let series =
        by_name.into_values().flat_map(|named| named.series).filter(|series| !series.readings.is_empty());
    Ok(change.map_or_else(|| Ok(series.collect()), Err))
}

/// `None` for a header without the layout's time.
fn columns(
    sample: &Sample,
    layout: &Layout,
    header: &Header,
    is_long: bool,
    all_columns: &mut IndexMap<String, Column>,
) -> Result<Option<Columns>, FileError> {
    let best = &sample.table.header;
    let find = |&column: &usize| header.find(&best.unique_name(column)).ok().flatten();
    let Some(time) = layout.time.iter().map(find).collect::<Option<Vec<_>>>() else { return Ok(None) };
    let mut values: Vec<_> = layout.values.iter().filter_map(find).collect();
    if is_long && let Some(value) = layout.value {
        // A long file may have a minimum and a maximum beside its value.
        values.retain(|&column| {
            Some(column) == find(&value) || Statistic::of(&header.name(column)).0 != Statistic::Unstated
        });
    } else if !values.is_empty() || !is_long {
        let is_new = |&column: &usize| matches!(best.find(&header.unique_name(column)), Ok(None));
        values.extend(
            (0..header.row.cells().len())
                .filter(|&column| !header.row.cell(column).is_empty())
                .filter(is_new),
        );
    }
    let index = |column: usize| {
        let (key, name) = (header.unique_name(column), header.name(column).into());
        let entry = all_columns.entry(key.clone());
        let index = entry.index();
        entry.or_insert(Column { key, name, groups: header.groups(column).into() });
        (index, column)
    };
    let values = values.into_iter().map(index).collect();
    let unit = survey::unit_column(header)
        .filter(|&column| !layout.tags.iter().any(|tag| find(tag) == Some(column)));
    Ok(Some(Columns { time, tags: layout.tags.iter().map(find).collect(), values, unit }))
}

fn time_of(row: &Row, columns: &[usize]) -> Time {
    let text = columns.iter().map(|&column| row.cell(column)).collect::<Vec<_>>().join(" ");
    // The bits of positive numbers are in the numbers' order, whatever their unit.
    let as_number = || survey::number(&text).map(|number| Time(number.0.to_bits() as i64));
    survey::date(&text).map(|date| date.time).or_else(as_number).unwrap_or(Time(0))
}
