//! Determines which of a node's GPUs a row of the log belongs to.

use indexmap::IndexSet;
use unstrand_model::time::{Span, Time};

use super::fields::Columns;
use crate::files::table::Row;

pub(super) struct GpuResolver {
    gpus: usize,
    /// The only GPU that the log covers, where the site file says so.
    only: Option<usize>,
    /// The GPUs' identifiers in order of first appearance, which is also the order of their indices.
    identities: IndexSet<String>,
    rows: usize,
    previous: Option<Time>,
    longest_gap_in_round: Span,
}

impl GpuResolver {
    pub fn new(gpus: usize, only: Option<usize>) -> Self {
        Self {
            gpus,
            only,
            identities: IndexSet::new(),
            rows: 0,
            previous: None,
            longest_gap_in_round: Span::ZERO,
        }
    }

    /// Call this at the start of a log, or of a new logger run within one. Each begins with the first GPU.
    pub fn restart(&mut self) {
        (self.rows, self.previous, self.longest_gap_in_round) = (0, None, Span::ZERO);
    }

    /// The GPU's index in its node, or `None` for a row about a GPU that is not wanted.
    pub fn gpu_of(&mut self, row: &Row, columns: &Columns, time: Time) -> Result<Option<usize>, String> {
        let gpu = match (columns.index, self.only, columns.identity) {
            (Some(column), ..) => {
                let index = row
                    .cell(column)
                    .parse::<f64>()
                    .ok()
                    .filter(|index| *index >= 0.0 && index.fract() == 0.0);
                index.ok_or_else(|| {
                    format!("the index `{}` is not a whole number; correct it", row.cell(column))
                })? as usize
            }
            (None, Some(only), _) => only,
            (None, None, Some(column)) => {
                let known = self.identities.get_index_of(row.cell(column));
                known.unwrap_or_else(|| self.identities.insert_full(row.cell(column).into()).0)
            }
            (None, None, None) => self.by_position(time)?,
        };
        if gpu >= self.gpus {
            let gpus = self.gpus;
            return Err(format!(
                "this row is about GPU {gpu}, counted from 0, but the node has {gpus}; correct its `gpus`"
            ));
        }
        Ok(self.only.is_none_or(|only| only == gpu).then_some(gpu))
    }

    /// Infers the GPU from the row's position. A round of rows, one for each GPU, must take much less time
    /// than the gap before the next round.
    fn by_position(&mut self, time: Time) -> Result<usize, String> {
        let gpu = self.rows % self.gpus;
        self.rows += 1;
        let Some(gap) = self.previous.replace(time).map(|previous| Span((time - previous).0.abs())) else {
            return Ok(gpu);
        };
        if gpu > 0 {
            self.longest_gap_in_round = self.longest_gap_in_round.max(gap);
        } else if self.gpus > 1 && gap <= std::mem::replace(&mut self.longest_gap_in_round, Span::ZERO) * 2 {
            return Err(format!(
                "the log has no `index`, and its rows do not come in rounds of the node's {} GPUs; log `index` too, or add `gpu: 0` to the source if the log is of that GPU alone",
                self.gpus
            ));
        }
        Ok(gpu)
    }
}
