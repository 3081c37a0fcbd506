//! The power schemes that random halls are drawn with. A block is the racks that share one set of UPS.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scheme {
    /// One UPS, and one cord.
    Single,
    /// 2N.
    Pair,
    /// N+1: a UPS for each block, and one more behind transfer switches.
    Catcher,
    /// Distributed redundancy: this many UPSs, any one of which may be lost, with one block on each pair.
    Distributed(usize),
}

impl Scheme {
    /// The UPS that each block is corded to. A distributed scheme has its own number of blocks.
    pub fn blocks(self, count: usize) -> Vec<Vec<usize>> {
        match self {
            Self::Single => vec![vec![0]; count],
            Self::Pair => vec![vec![0, 1]; count],
            Self::Catcher => (0..count).map(|block| vec![block, count]).collect(),
            Self::Distributed(units) => {
                (0..units).flat_map(|a| (a + 1..units).map(move |b| vec![a, b])).collect()
            }
        }
    }

    /// For each UPS, how many equal blocks it carries with any one other UPS lost.
    pub fn worst_loads(self, blocks: &[Vec<usize>]) -> Vec<f64> {
        match self {
            Self::Single => vec![blocks.len() as f64],
            Self::Pair => vec![blocks.len() as f64; 2],
            Self::Catcher => vec![1.0; blocks.len() + 1],
            Self::Distributed(units) => vec![units as f64 / 2.0; units],
        }
    }

    /// The keys that a UPS needs in the site file besides its limit.
    pub fn role(self, unit: usize, blocks: &[Vec<usize>]) -> &'static str {
        if self == Self::Catcher && unit == blocks.len() { ", catcher: true" } else { "" }
    }
}

pub(crate) fn letter(index: usize) -> char {
    ('a'..='z').nth(index).unwrap_or('z')
}
