//! Drafts the sources of job histories.

use indexmap::IndexSet;
use unstrand_adapters::files::survey::{self, Resources};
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
    let resources = sample.find("alloctres reqtres");
    if sample.find("jobid jobidraw").is_none() || (resources.is_none() && field(sample, "gpus").is_some()) {
        return Ok(None);
    }
    let (Some(resources), Some(start), Some(_)) = (resources, sample.find("start"), sample.find("end"))
    else {
        let message = format!(
            "a job history needs starts, ends and GPUs; for Slurm, export with `sacct -P -o {}`",
            survey::SACCT_FIELDS
        );
        return Err(sample.table.error(&sample.table.header, message));
    };
    if let Some(list) = sample.find("nodelist").filter(|_| !draft.has_node_list) {
        sample.table.scan(|row| {
            let nodes = id_ranges::expand_list(row.cell(list)).unwrap_or_default();
            let gpus = Resources::parse(row.cell(resources)).map_or(0, |held| held.gpus);
            if gpus > 0 && !row.cell(list).starts_with("None") {
                nodes.iter().for_each(|node| draft.node_seen(node, Some(gpus.div_ceil(nodes.len() as u32))));
            }
            Ok(true)
        })?;
    }
    let times: Vec<_> = [start].into_iter().chain(sample.find("submit")).collect();
    let time = sample.time_line(&times, Vec::new())?;
    draft.add_source(sample, "sacct", vec![time]);
    Ok(Some("sacct"))
}

pub(super) fn add_mapped(sample: &Sample, draft: &mut Draft) -> Result<Option<&'static str>, FileError> {
    let column = |key| field(sample, key);
    if [column("id"), column("start"), column("end"), column("gpus").or(column("nodes"))].contains(&None) {
        return Ok(None);
    }
    let times: Vec<_> = ["submit", "start", "end"].into_iter().filter_map(column).collect();
    let mut lines =
        vec![sample.time_line(&times, Vec::new())?, Line::new("columns:").guess("each from its name")];
    let mapped =
        FIELDS.iter().filter_map(|(key, _)| Some(format!("  {key}: {}", scalar(sample.name(column(key)?)))));
    lines.extend(mapped.map(Line::new));

    let largest_share = column("gpu_share").and_then(|column| sample.numbers(column).reduce(f64::max));
    if let Some(largest) = largest_share.filter(|&largest| largest > 1.0) {
        let whole = if largest > 100.0 { 1000 } else { 100 };
        lines.push(Line::new(format!("whole_gpu: {whole}")).guess("from the largest share"));
    }
    let (mut classes, nodes) = (IndexSet::new(), column("nodes").filter(|_| !draft.has_node_list));
    let (priority, gpus) = (column("priority"), column("gpus"));
    sample.table.scan(|row| {
        let class = priority.map(|column| survey::plain(row.cell(column)));
        classes.extend(RANKS.iter().filter(|rank| Some(rank.0) == class.as_deref()));
        let nodes =
            nodes.and_then(|column| id_ranges::expand_list(row.cell(column)).ok()).unwrap_or_default();
        let gpus = gpus.map(|column| survey::number(row.cell(column)).map_or(0, |gpus| gpus.0.ceil() as u32));
        if gpus != Some(0)
            && times.iter().any(|&column| row.cell(column).contains(|c: char| c.is_ascii_digit()))
        {
            nodes
                .iter()
                .for_each(|node| draft.node_seen(node, gpus.map(|gpus| gpus.div_ceil(nodes.len() as u32))));
        }
        Ok(true)
    })?;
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
