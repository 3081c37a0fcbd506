//! Drafts the sources of job histories.

use std::borrow::Cow;

use indexmap::IndexSet;
use unstrand_adapters::files::survey::{self, Joiner, PerHeader, Resources, SacctColumns};
use unstrand_model::entity::EntityKind;
use unstrand_model::problem::FileError;
use unstrand_model::site::id_ranges;

use super::draft::Draft;
use super::sample::Sample;
use crate::yaml_lines::{Line, scalar};

/// Each key of `columns`, with the names that exports use for it, normalised as by `survey::plain`.
const FIELDS: [(&str, &str); 21] = [
    ("id", "jobid id job name jobname podname pod uid"),
    ("tenant", "tenant account team project namespace vc group user username owner"),
    ("partition", "partition queue"),
    ("priority", "priority qos"),
    ("gpus", "gpus numgpu numgpus gpunum gpucount ngpus gpusrequested requestedgpus gpu"),
    ("gpu_share", "gpushare gpumilli gpufraction"),
    ("nodes", "nodelist nodes hosts node host hostname nodename"),
    ("node_count", "nodecount numnodes nnodes nodenum nodes"),
    (
        "submit",
        "submit submittime submitted submittedat submittedtime creationtime created createdat queued queuedat",
    ),
    ("start", "start starttime started startedat scheduledtime begin"),
    (
        "end",
        "end endtime ended endedat finish finishtime finished finishedat deletiontime completed completedat",
    ),
    ("state", "state status podphase phase"),
    ("training", "training trains istraining"),
    ("compute", "compute computes computeseconds"),
    ("startup", "startup startups startupseconds"),
    ("data_loading", "dataloading dataloadings dataloadingseconds"),
    ("checkpoint", "checkpoint checkpointseconds"),
    ("sync", "sync syncs syncseconds"),
    ("redone", "redone redones redoneseconds"),
    ("checkpoints", "checkpoints"),
    ("restarts", "restarts"),
];
/// Priorities for the quality-of-service classes of Kubernetes and of Alibaba.
const RANKS: [(&str, i32); 8] = [
    ("be", 0),
    ("besteffort", 0),
    ("low", 0),
    ("burstable", 1),
    ("normal", 1),
    ("guaranteed", 2),
    ("ls", 2),
    ("high", 2),
];

pub(super) fn add_sacct(sample: &Sample, draft: &mut Draft) -> Result<Option<&'static str>, FileError> {
    let has_resources = sample.find("alloctres reqtres").is_some();
    if sample.find("jobid jobidraw").is_none() || (!has_resources && field(sample, "gpus").is_some()) {
        return Ok(None);
    }
    let columns = SacctColumns::of(&sample.table.header, None)?;
    let times: Vec<_> = columns.times().into_iter().flatten().collect();
    let (mut per_header, mut joiner) = (PerHeader::default(), Joiner::default());
    sample.table.scan(|line| {
        let columns = per_header.of(line, |header| SacctColumns::of(header, None))?;
        let row = match columns.whole(line) {
            Some(row) => row,
            None => match joiner.add(line, columns)?.pop() {
                Some(row) => Cow::Owned(row),
                None => return Ok(true),
            },
        };
        let [list, resources] = [columns.nodes, columns.allocated.or(columns.requested)]
            .map(|column| column.map_or("", |column| row.cell(column)));
        let gpus = Resources::parse(resources).map_or(0, |held| held.gpus);
        if gpus > 0 && !list.starts_with("None") && !draft.has_node_list {
            let nodes = id_ranges::expand_list(list).unwrap_or_default();
            nodes.iter().for_each(|node| draft.node_seen(node, Some(gpus.div_ceil(nodes.len() as u32))));
        }
        Ok(!draft.has_node_list)
    })?;
    let time = sample.time_line(&times, Vec::new())?;
    draft.add_source(sample, "sacct", Vec::from_iter(time));
    Ok(Some("sacct"))
}

pub(super) fn add_mapped(sample: &Sample, draft: &mut Draft) -> Result<Option<&'static str>, FileError> {
    let column = |key| field(sample, key);
    if [column("id"), column("start"), column("end"), column("gpus").or(column("nodes"))].contains(&None) {
        return Ok(None);
    }
    let times: Vec<_> = ["submit", "start", "end"].into_iter().filter_map(column).collect();
    let mut lines = Vec::from_iter(sample.time_line(&times, Vec::new())?);
    lines.push(Line::new("columns:").guess("each from its name"));
    let mapped = FIELDS.iter().filter_map(|(key, _)| {
        Some(format!("  {key}: {}", scalar(&sample.table.header.unique_name(column(key)?))))
    });
    lines.extend(mapped.map(Line::new));

    let (share, mut largest_share) = (column("gpu_share"), 0.0_f64);
    let (mut classes, nodes) = (IndexSet::new(), column("nodes").filter(|_| !draft.has_node_list));
    let (priority, gpus) = (column("priority"), column("gpus"));
    sample.table.scan(|row| {
        let share =
            share.and_then(|column| survey::number(row.cell(column))).filter(|share| share.1.is_empty());
        largest_share = largest_share.max(share.map_or(0.0, |share| share.0));
        let class = priority.map(|column| survey::plain(row.cell(column)));
        classes.extend(RANKS.iter().filter(|rank| Some(rank.0) == class.as_deref()));
        let nodes =
            nodes.and_then(|column| id_ranges::expand_list(row.cell(column)).ok()).unwrap_or_default();
        let gpus = gpus.map(|column| survey::number(row.cell(column)).map_or(0, |gpus| gpus.0.ceil() as u32));
        if gpus != Some(0)
            && times.iter().any(|&column| row.cell(column).contains(|c: char| c.is_ascii_digit()))
        {
            for name in &nodes {
                // A list may name single GPUs, as in `n01/gpu3`.
                match name.rsplit_once("/gpu").and_then(|(node, gpu)| Some((node, gpu.parse().ok()?))) {
                    Some((node, gpu)) => _ = draft.entity(EntityKind::Gpu, node, Some(gpu)),
                    None => draft.node_seen(name, gpus.map(|gpus| gpus.div_ceil(nodes.len() as u32))),
                }
            }
        }
        Ok(true)
    })?;
    if largest_share > 1.0 {
        let whole = if largest_share > 100.0 { 1000 } else { 100 };
        lines.push(Line::new(format!("whole_gpu: {whole}")).guess("from the largest share"));
    }
    if !classes.is_empty() {
        let ranks: Vec<_> =
            classes.iter().map(|(class, rank): &&(&str, i32)| format!("{class}: {rank}")).collect();
        lines.push(Line::new(format!("priorities: {{ {} }}", ranks.join(", "))).guess("higher goes first"));
    }
    draft.add_source(sample, "jobs", lines);
    Ok(Some("jobs"))
}

/// Finds the column for a key of `columns`. A column called `nodes` may hold node names or a node count.
pub(super) fn field(sample: &Sample, key: &str) -> Option<usize> {
    let names = FIELDS.iter().find(|field| field.0 == key)?.1;
    let holds_numbers = |&column: &usize| sample.mostly(column, |cell| survey::number(cell).is_some());
    sample.find(names).filter(|column| match key {
        "nodes" => !holds_numbers(column),
        "node_count" => holds_numbers(column),
        _ => true,
    })
}
