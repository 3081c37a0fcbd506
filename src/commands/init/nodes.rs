//! Drafts nodes from node lists and from `nvidia-smi` logs.

use std::collections::HashSet;

use unstrand_adapters::files::survey::{self, GpuLog};
use unstrand_model::entity::EntityKind;
use unstrand_model::problem::FileError;
use unstrand_model::time::Time;

use super::draft::Draft;
use super::jobs;
use super::meaning::id_from;
use super::sample::Sample;
use crate::yaml_lines::{Line, scalar};

const NODE_NAMES: &str = "node nodename hostname host sn server machine name id";
const GPU_COUNTS: &str = "gpus gpu gpucount numgpu numgpus gpunum ngpus";

pub(super) fn is_list(sample: &Sample) -> bool {
    let has_times = sample.find(survey::TIME_NAMES).is_some()
        || sample.columns().any(|column| sample.holds_dates(column) && column == 0);
    let is_of_jobs =
        ["start", "submit", "gpu_share", "priority"].iter().any(|key| jobs::field(sample, key).is_some());
    sample.find(NODE_NAMES).and(sample.find(GPU_COUNTS)).is_some() && !has_times && !is_of_jobs
}

pub(super) fn add_list(sample: &Sample, draft: &mut Draft) -> Result<(), FileError> {
    let columns = [NODE_NAMES, GPU_COUNTS, "rack rackid cabinet"].map(|names| sample.find(names));
    draft.has_node_list = true;
    sample.table.scan(|row| {
        let [id, gpus, rack] = columns.map(|column| column.map_or("", |column| row.cell(column)));
        let is_node = !id.is_empty()
            && !id.eq_ignore_ascii_case("total")
            && columns[0].is_some_and(|column| id != sample.name(column));
        if is_node && row.cells().filter(|cell| !cell.is_empty()).count() > 1 {
            draft.node_listed(
                id,
                survey::number(gpus)
                    .filter(|gpus| gpus.0.fract() == 0.0 && gpus.0 >= 0.0)
                    .map(|gpus| gpus.0 as u32),
                rack,
            );
        }
        Ok(true)
    })
}

pub(super) fn add_gpu_log(sample: &Sample, draft: &mut Draft) -> Result<Option<&'static str>, FileError> {
    let log = GpuLog::of(&sample.table.header.row);
    let is_of_several = log.host.is_some_and(|host| sample.cells(host).collect::<HashSet<_>>().len() > 1);
    if log.signals() == 0 || is_of_several {
        return Ok(None);
    }
    let (log, time) = GpuLog::with_time(&sample.table.header)?;
    let gpus = match (log.index, log.identity) {
        (Some(index), _) => (sample.numbers(index).fold(0.0, f64::max) + 1.0) as u32,
        (None, Some(identity)) => sample.cells(identity).collect::<HashSet<_>>().len() as u32,
        (None, None) => rows_per_poll(
            &sample.cells(time).filter_map(survey::date).map(|date| date.time).collect::<Vec<_>>(),
        ),
    };
    let node = draft.listed_node_in(&sample.stem).unwrap_or_else(|| {
        // A log is usually named after its node, sometimes followed by a date.
        let stem = id_from(&sample.stem);
        let dated = stem
            .match_indices("-20")
            .map(|found| found.0)
            .find(|&at| survey::date(&stem[at + 1..]).is_some());
        stem[..dated.unwrap_or(stem.len())].into()
    });
    let node = draft.entity(EntityKind::Node, &node, None);
    draft.node_seen(&node, Some(gpus));
    let mut lines = vec![Line::new(format!("node: {}", scalar(&node))).guess("from the file's name")];
    lines.extend(sample.time_line(&[time], Vec::new())?);
    draft.add_source(sample, "nvidia-smi", lines);
    Ok(Some("nvidia-smi"))
}

/// The number of GPUs in a log that names none, which is the number of rows that each poll writes.
fn rows_per_poll(times: &[Time]) -> u32 {
    let fits = |&size: &usize| times.len() > size && survey::gpus_by_position(times, size).is_some();
    (2..=16).rev().find(fits).unwrap_or(1) as u32
}
