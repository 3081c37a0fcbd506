//! Determines which of a node's GPUs a row of the log belongs to.

use indexmap::IndexSet;

use super::fields::Columns;
use crate::files::table::Row;

pub(super) struct GpuResolver {
    pub gpus: usize,
    /// The only GPU that the log covers, where the site file says so.
    pub only: Option<usize>,
    /// The GPUs' identifiers in order of first appearance, which is also the order of their indices.
    pub identities: IndexSet<String>,
    pub host: Option<String>,
}

impl GpuResolver {
    /// The GPU's index in its node, or `None` if only the row's position can tell.
    pub fn gpu_of(&mut self, row: &Row, columns: &Columns) -> Result<Option<usize>, String> {
        if let Some(host) = columns.host.map(|column| row.cell(column))
            && self.host.get_or_insert_with(|| host.into()) != host
        {
            return Err(
                "this row is of another node than the first; split the log, or read it with `kind: csv`"
                    .into(),
            );
        }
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
            (None, None, None) => return Ok(None),
        };
        if gpu >= self.gpus {
            let gpus = self.gpus;
            return Err(format!(
                "this row is about GPU {gpu}, counted from 0, but the node has {gpus}; correct its `gpus`"
            ));
        }
        Ok(Some(gpu))
    }
}
