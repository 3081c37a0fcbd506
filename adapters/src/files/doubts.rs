//! What is in doubt in a source's files. Each kind is told once, with a count and its first case.

use indexmap::IndexMap;
use unstrand_model::problem::FileError;

#[derive(Default)]
pub(super) struct Doubts(IndexMap<Doubt, (usize, FileError)>);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Doubt {
    pub what: &'static str,
    pub advice: &'static str,
}

impl Doubts {
    /// `first` says where, with the offending text as its message. It is called once, since finding a line is slow.
    pub fn note(&mut self, doubt: Doubt, count: usize, first: impl FnOnce() -> FileError) {
        if count > 0 {
            self.0.entry(doubt).or_insert_with(|| (0, first())).0 += count;
        }
    }

    pub fn into_warnings(self) -> Vec<FileError> {
        let warning = |(Doubt { what, advice }, (count, mut first)): (_, (usize, FileError))| {
            first.message = format!("{what}: {count}, such as {}; {advice}", first.message);
            first
        };
        self.0.into_iter().map(warning).collect()
    }
}
