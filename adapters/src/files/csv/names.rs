//! Finds the points that a row of the long layout belongs to.

use foldhash::HashMap;
use indexmap::{IndexMap, IndexSet};
use unstrand_model::problem::{FileError, suggest};

use super::columns::Columns;
use super::{Config, Mapping};
use crate::files::table::{PerHeader, Row, Table, plain};

/// Names beyond this many are not cached, so that a column of unique text cannot exhaust memory.
const MAX_SPELLINGS: usize = 200_000;
/// The name that may have been meant is sought among this many names in this many rows.
const MAX_SUGGESTIONS: usize = 2000;
const MAX_ROWS_SEARCHED: usize = 200_000;

/// The indices of the mappings, by their names as normalised by [`plain`].
pub(super) type Index = HashMap<String, Vec<usize>>;

pub(super) fn index(config: &Config) -> Index {
    let mut index = Index::default();
    for (place, mapping) in config.mappings.iter().enumerate().filter(|_| config.long.is_some()) {
        index.entry(plain(&mapping.name)).or_default().push(place);
    }
    index
}

pub(super) struct Names<'a> {
    mappings: &'a [Mapping],
    by_plain_name: &'a Index,
    /// Each name as the files spell it, with its points.
    spellings: IndexMap<Box<str>, Vec<usize>, foldhash::fast::RandomState>,
    /// The index of the last name found. Rows mostly cycle through the points in order, or repeat one point.
    last: usize,
    joined: String,
    unlisted: Vec<usize>,
}

impl<'a> Names<'a> {
    pub fn new(mappings: &'a [Mapping], by_plain_name: &'a Index) -> Self {
        let (spellings, joined, unlisted) = Default::default();
        Self { mappings, by_plain_name, spellings, last: 0, joined, unlisted }
    }

    /// The indices in `mappings` of the points that the row's `columns` name.
    #[inline]
    pub fn mappings_of(&mut self, row: &Row, columns: &[usize]) -> &[usize] {
        let name = if let &[column] = columns {
            row.cell(column)
        } else {
            self.joined.clear();
            for &column in columns {
                self.joined.push_str(row.cell(column));
                self.joined.push('/');
            }
            self.joined.pop();
            &self.joined
        };
        let is_next = self.spellings.get_index(self.last + 1).is_some_and(|(next, _)| **next == *name);
        if let Some(known) = if is_next { Some(self.last + 1) } else { self.spellings.get_index_of(name) } {
            self.last = known;
            return &self.spellings[known];
        }
        let mut points = self.by_plain_name.get(&plain(name)).cloned().unwrap_or_default();
        // An exact match wins among names that differ only in case or spacing.
        if points.iter().any(|&point| self.mappings[point].name == name) {
            points.retain(|&point| self.mappings[point].name == name);
        }
        if self.spellings.len() < MAX_SPELLINGS {
            return self.spellings.entry(name.into()).or_insert(points);
        }
        self.unlisted = points;
        &self.unlisted
    }
}

/// Says that no row has a mapping's name, and suggests the closest unmapped one. `None` if a row does have it.
pub(super) fn absence(config: &Config, tables: &[Table], mapping: &Mapping) -> Option<FileError> {
    let long = config.long.as_ref()?;
    let (mut names, mut columns, mut rows) = (IndexSet::new(), PerHeader::default(), 0);
    for table in tables {
        // The files have been read once without an error.
        _ = table.scan(|row| {
            if let Ok(columns) = columns.of(row, |header| Columns::of(config, header))? {
                names.insert(
                    columns.names.iter().map(|&column| row.cell(column)).collect::<Vec<_>>().join("/"),
                );
            }
            rows += 1;
            Ok(rows < MAX_ROWS_SEARCHED)
        });
    }
    let (mapped, name) = (index(config), &mapping.name);
    let unused = names.iter().filter(|name| !mapped.contains_key(&plain(name))).take(MAX_SUGGESTIONS);
    let fix = if names.iter().all(|name| name.trim_matches('/').is_empty()) {
        format!("`{}` is blank in every row, so name another column as `long.point`", long.point.0.join("/"))
    } else {
        suggest(name, unused.map(String::as_str))
    };
    let message = format!("no row is of the point `{name}`; {fix}");
    let wanted = plain(name);
    names.iter().all(|name| plain(name) != wanted).then(|| tables[0].file_error(message))
}
