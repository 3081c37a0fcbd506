//! Detects a wide file that joins the exports of different meters under the same column names.
//!
//! A different title is not enough to tell, since one meter's exports may have different titles too. One meter's exports
//! follow each other in time, whereas the exports of two meters cover the same period.

use unstrand_model::problem::FileError;
use unstrand_model::time::{Span, Time};

use super::columns::Columns;
use crate::files::table::Row;
use crate::files::timeline::Period;

/// Each section is compared with this many before it.
const MAX_COMPARED: usize = 64;

/// The rows between two headers, or the part of them that one block holds.
struct Section {
    /// `None` if it continues the last section of the block before.
    start: Option<Start>,
    period: Option<Period>,
}

struct Start {
    title: String,
    /// For each mapping, whether the header has its column.
    has_column: Vec<bool>,
    at: FileError,
}

#[derive(Default)]
pub(super) struct Sections(Vec<Section>);

impl Sections {
    /// Begins a section if the row is the first under a header.
    #[inline]
    pub fn note_row(&mut self, row: &Row, columns: &Columns) {
        if let Some(title) = &row.title {
            let has_column = columns.values.iter().map(Option::is_some).collect();
            let start = Start { title: title.clone(), has_column, at: row.error("") };
            self.0.push(Section { start: Some(start), period: None });
        }
    }

    #[inline]
    pub fn note_time(&mut self, time: Time) {
        self.extend_last(Some(Period { start: time, end: time }));
    }

    #[inline]
    fn extend_last(&mut self, period: Option<Period>) {
        match self.0.last_mut() {
            Some(last) => last.period = Period::covering(last.period.into_iter().chain(period)),
            None => self.0.push(Section { start: None, period }),
        }
    }

    pub fn append(&mut self, next_block: Self) {
        for section in next_block.0 {
            match section.start {
                Some(_) => self.0.push(section),
                None => self.extend_last(section.period),
            }
        }
    }

    /// Fails if two sections with different titles give one point for mostly the same period.
    pub fn check(self) -> Result<(), FileError> {
        let sections = self.0.into_iter().filter_map(|section| section.start.zip(section.period));
        let sections: Vec<_> = sections.filter(|(start, _)| !start.title.is_empty()).collect();
        for (index, (later, its_period)) in sections.iter().enumerate() {
            for (earlier, period) in &sections[index.saturating_sub(MAX_COMPARED)..index] {
                let shared = period.overlap(*its_period).map_or(Span::ZERO, Period::length);
                if shared * 2 > period.length().min(its_period.length())
                    && earlier.title != later.title
                    && earlier.has_column.iter().zip(&later.has_column).any(|(a, b)| *a && *b)
                {
                    let mut error = later.at.clone();
                    error.message = format!(
                        "the rows under `{:.100}` have the same columns and period as those under `{:.100}`; if they are of different meters, export each to a file of its own, and otherwise list the exports in `path` instead of joining them",
                        later.title, earlier.title
                    );
                    return Err(error);
                }
            }
        }
        Ok(())
    }
}
