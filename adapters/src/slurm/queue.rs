//! What `squeue` prints, as jobs.

use std::sync::LazyLock;

use indexmap::IndexMap;
use regex::Regex;
use unstrand_model::message::{Job, JobState};
use unstrand_model::site::Site;
use unstrand_model::time::Time;

use super::resources::Resources;
use super::{cells, states, unexpected};
use crate::job_board::Listed;

/// Only the last field can be free text, which may contain the separator. The GPUs for each task and for each socket
/// exclude each other, and share a cell with the number of sockets.
pub(super) const FIELDS: [&str; 17] = [
    "JobArrayID",
    "JobID",
    "State",
    "Account",
    "UserName",
    "Partition",
    "QOS",
    "NumNodes",
    "NumTasks",
    "tres-alloc",
    "tres-per-node",
    "tres-per-job",
    "tres-per-task:;,tres-per-socket:;,Sockets",
    "SubmitTime",
    "StartTime",
    "NodeList",
    "Reason",
];
/// The pending reasons for which a job would not start even on an empty cluster.
static INELIGIBLE_REASON: LazyLock<Regex> = LazyLock::new(|| {
    unstrand_model::pattern(concat!(
        "^JobHeld|^JobHold|held$|^launch failed|^Dependency|^BeginTime|^JobArrayTaskLimit|^Reservation|",
        "^Invalid|^Partition[A-Z]|^BadConstraints|NotAllowed$|PerJob|PerNode|^QOSMin|^MaxMemPerLimit"
    ))
});

/// Job classes by QOS or partition. Slurm's own priority only orders the queue, and does not show a job's
/// value.
#[derive(Clone, Default)]
pub(super) struct Classes {
    pub priorities: IndexMap<String, i32>,
    pub not_training: Vec<String>,
}

/// The jobs with GPUs that run in this hall, or could.
pub(super) fn jobs(listing: &str, classes: &Classes, site: &Site) -> Result<Vec<Listed>, String> {
    let lines = listing.lines().filter(|line| !line.trim().is_empty());
    let job = |line| {
        cells(line).and_then(|cells| job(cells, classes, site).ok()).ok_or_else(|| unexpected("squeue", line))
    };
    lines.filter_map(|line| job(line).transpose()).collect()
}

fn job(cells: [&str; FIELDS.len()], classes: &Classes, site: &Site) -> Result<Option<Listed>, String> {
    let [
        id,
        number,
        state,
        account,
        user,
        partition,
        qos,
        nodes,
        tasks,
        tres,
        per_node,
        per_job,
        per_part,
        submitted,
        started,
        list,
        reason,
    ] = cells;
    let least = |range: &str| range.split('-').next().and_then(|count| count.parse::<u32>().ok());
    let mut parts = per_part.split(';').map(str::trim);
    let [per_task, per_socket, sockets] = [(); 3].map(|()| parts.next().unwrap_or_default());
    // The total in `tres-alloc` is present only if the cluster's accounting tracks GPUs.
    let counts = [
        Resources::parse(tres)?.gpus,
        gpus_in(per_job),
        gpus_in(per_node).saturating_mul(least(nodes).unwrap_or(1)),
        gpus_in(per_task).saturating_mul(least(tasks).unwrap_or(1)),
        [sockets, nodes].into_iter().filter_map(least).fold(gpus_in(per_socket), u32::saturating_mul),
    ];
    let Some((gpus, known)) = counts.into_iter().find(|&count| count > 0).zip(states::state(state)) else {
        return Ok(None);
    };
    let time = |seconds: &str| seconds.parse::<u32>().ok().map(|seconds| Time(i64::from(seconds) * 1000));
    let text = |cell: &str| (!cell.is_empty()).then(|| cell.to_owned());
    let queues = || [qos].into_iter().chain(partition.split(','));
    let mut job = Job {
        tenant: text(account).or(text(user)),
        partition: text(partition),
        priority: queues().find_map(|queue| classes.priorities.get(queue).copied()).unwrap_or(0),
        synchronous: !queues().any(|queue| classes.not_training.iter().any(|name| name == queue)),
        nodes_requested: least(nodes),
        submitted: time(submitted),
        started: time(started).filter(|_| known != JobState::Waiting && !list.is_empty()),
        failed: states::is_machine_fault(state),
        ..Job::new(id, known, gpus)
    };
    let is_here = match known {
        JobState::Waiting => {
            !INELIGIBLE_REASON.is_match(reason)
                && site.racks.iter().any(|rack| job.may_run_in(rack.partition.as_deref()))
        }
        _ => site.allocate(&mut job, list, Some(gpus)).map(|_| job.is_located() || list.is_empty())?,
    };
    Ok(is_here.then(|| Listed { job, labels: vec![number.into()] }))
}

/// Counts the GPUs in a list such as `gres:gpu:2`, `gres/gpu:h100:2` or `gres/gpu=2`. The form varies by
/// version.
fn gpus_in(list: &str) -> u32 {
    let count = |item: &str| {
        let mut parts =
            item.strip_prefix("gres").unwrap_or(item).trim_start_matches([':', '/']).split([':', '=']);
        (parts.next()? == "gpu").then(|| parts.next_back().and_then(|count| count.parse().ok()).unwrap_or(1))
    };
    list.split(',').filter_map(count).fold(0, u32::saturating_add)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::site_with_gpus;

    #[test]
    fn gpus_are_counted_however_they_were_asked_for() {
        for (list, gpus) in [
            ("gres:gpu:2", 2),
            ("gres/gpu:h100=3", 3),
            ("gpu:h100", 1),
            ("gres/gpu:a:1,gres/gpu:b:2", 3),
            ("gres/gpumem=9", 0),
        ] {
            assert_eq!(gpus_in(list), gpus, "{list}");
        }
    }

    #[test]
    fn a_job_that_could_not_start_on_an_empty_cluster_is_no_demand() {
        let demand = |reason: &str| {
            let line = format!(
                "1|1|PENDING|lab|ada|gpu|low|2|1|cpu=2|N/A|N/A|N/A;gres/gpu:2;2|1772366400|N/A||{reason}|"
            );
            jobs(&line, &Classes::default(), &site_with_gpus())
                .unwrap()
                .pop()
                .map(|listed| listed.job.gpus_requested)
        };
        for reason in
            ["Resources", "Priority", "QOSGrpGRES", "QOSMaxGRESPerUser", "AssocMaxJobsLimit", "None"]
        {
            assert_eq!(demand(reason), Some(8), "{reason}");
        }
        for reason in "JobHoldMaxRequeue BadConstraints PartitionDown PartitionNodeLimit QOSMaxGRESPerJob AssocMaxGRESPerNode \
            QOSMaxWallDurationPerJobLimit QOSMinGRES InvalidQOS AccountNotAllowed MaxMemPerLimit ReservationDeleted".split(' ') {
            assert_eq!(demand(reason), None, "{reason}");
        }
    }

    #[test]
    fn only_jobs_that_hold_or_ask_for_this_halls_gpus_are_listed() {
        let listing = "\
1|1|RUNNING|(null)|ada|gpu|high|2|2|cpu=2,node=2|gres:gpu:2|N/A|N/A|1772366400|1772366460|g[1-2]|None|
2|2|RUNNING|lab|ada|gpu|serve|1|1|cpu=2,gres/gpu=1|N/A|N/A|N/A|1772366400|1772366460|g1|None|
3_1|3|PENDING|lab|ada|gpu|(null)|2-4|3|cpu=2|N/A|N/A|gres:gpu:2|1772366400|1772369999||a|b|
4|4|PENDING|lab|ada|gpu|(null)|1|1|cpu=2|gres:gpu:2|N/A|N/A|1772366400|N/A||JobHeldUser|
5|5|RUNNING|lab|ada|cpu|(null)|1|1|cpu=2|N/A|N/A|N/A|1772366400|1772366460|g1|None|
6|6|RUNNING|lab|ada|gpu|(null)|1|1|cpu=2|gres:gpu:2|N/A|N/A|1772366400|1772366460|elsewhere|None|
7|7|NODE_FAIL|lab|ada|gpu|(null)|1|1|cpu=2|gres:gpu:1|N/A|N/A|1772366400|1772366460|g2|NodeDown|
";
        let classes = Classes { priorities: [("high".into(), 5)].into(), not_training: vec!["serve".into()] };
        let listed = jobs(listing, &classes, &site_with_gpus()).unwrap();
        let facts = listed.iter().map(|Listed { job, .. }| {
            (
                &*job.id,
                job.tenant.as_deref().unwrap(),
                job.gpus_requested,
                job.held(),
                job.priority,
                job.synchronous,
                job.started.is_some(),
                job.failed,
            )
        });
        let expected = [
            ("1", "ada", 4, 4.0, 5, true, true, false),
            ("2", "lab", 1, 1.0, 0, false, true, false),
            ("3_1", "lab", 6, 0.0, 0, true, false, false),
            ("7", "lab", 1, 0.0, 0, true, true, true),
        ];
        assert_eq!(Vec::from_iter(facts), expected);
        assert!(
            jobs("JOBID USER", &classes, &site_with_gpus()).unwrap_err().contains("not the format asked for")
        );
    }
}
