//! Collects warnings about a source's files. Each kind is reported once, with a count and its first example.

use indexmap::IndexMap;
use unstrand_model::problem::FileError;

#[derive(Default)]
pub(super) struct WarningTally(IndexMap<WarningKind, (usize, FileError)>);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct WarningKind {
    pub what: &'static str,
    pub advice: &'static str,
}

impl WarningTally {
    /// `first` gives the location, with the offending text as its message. It is called only once for each
    /// kind.
    #[inline]
    pub fn note(&mut self, kind: WarningKind, count: usize, first: impl FnOnce() -> FileError) {
        if count > 0 {
            self.0.entry(kind).or_insert_with(|| (0, first())).0 += count;
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Adds the warnings about later rows.
    pub fn append(&mut self, later: Self) {
        later.0.into_iter().for_each(|(kind, (count, first))| self.note(kind, count, || first));
    }

    pub fn into_warnings(self) -> Vec<FileError> {
        let warning = |(WarningKind { what, advice }, (count, mut first)): (_, (usize, FileError))| {
            first.message = format!("{what}: {count}, such as {}; {advice}", first.message);
            first
        };
        self.0.into_iter().map(warning).collect()
    }
}
