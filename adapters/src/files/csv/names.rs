//! Finds the points that a row of the long layout belongs to.

use foldhash::{HashMap, HashMapExt};
use indexmap::IndexMap;
use unstrand_model::problem::suggest;

use super::Mapping;
use crate::files::table::{Row, plain};

/// Names beyond this many are not cached, so that a column of unique text cannot exhaust memory.
const MAX_SPELLINGS: usize = 200_000;

pub(super) struct Names<'a> {
    mappings: &'a [Mapping],
    by_plain_name: HashMap<String, Vec<usize>>,
    /// Each name as the files spell it, with its points.
    spellings: IndexMap<Box<str>, Vec<usize>, foldhash::fast::RandomState>,
    /// The index of the last name found. Rows mostly cycle through the points in order, or repeat one point.
    last: usize,
    joined: String,
    unlisted: Vec<usize>,
}

impl<'a> Names<'a> {
    pub fn new(mappings: &'a [Mapping]) -> Self {
        let mut by_plain_name = HashMap::<_, Vec<_>>::new();
        for (index, mapping) in mappings.iter().enumerate() {
            by_plain_name.entry(plain(&mapping.name)).or_default().push(index);
        }
        let (spellings, joined, unlisted) = Default::default();
        Self { mappings, by_plain_name, spellings, last: 0, joined, unlisted }
    }

    /// The indices in `mappings` of the points that the row's `columns` name.
    #[inline]
    pub fn points_of(&mut self, row: &Row, columns: &[usize]) -> &[usize] {
        let name = if let &[column] = columns {
            row.cell(column)
        } else {
            self.joined.clear();
            self.joined.extend(columns.iter().flat_map(|&column| ["/", row.cell(column)]).skip(1));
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

    /// The message for a name that no row has. It suggests the closest unmapped name in the files.
    pub fn absence(&self, name: &str) -> String {
        let unused = self.spellings.iter().filter(|(_, points)| points.is_empty()).map(|(name, _)| &**name);
        format!("no row is of the point `{name}`; {}", suggest(name, unused.take(2000)))
    }
}
