//! Merges the job lists of all sources, and reports only what has changed.

use std::collections::{BTreeMap, HashMap};

use indexmap::IndexMap;
use unstrand_model::entity::{GpuId, NodeId};
use unstrand_model::message::{Inputs, Job, JobState};

/// A job as its scheduler lists it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Listed {
    pub job: Job,
    /// The labels under which an exporter would report this job or its pods.
    pub labels: Vec<String>,
}

/// A job label that an exporter reports on a GPU.
pub(crate) type GpuLabel = (String, GpuId);

#[derive(Default)]
pub(crate) struct JobBoard {
    /// The jobs by source. An entry is `None` until that scheduler has answered.
    schedulers: BTreeMap<String, Option<Vec<Listed>>>,
    /// Each node's labels. Like a scheduler's jobs, they stand while their source does not answer.
    gpu_labels: BTreeMap<NodeId, Vec<GpuLabel>>,
    is_changed: bool,
    reported: Option<IndexMap<String, Job>>,
}

impl JobBoard {
    pub fn expect_scheduler(&mut self, source: &str) {
        self.schedulers.insert(source.into(), None);
    }

    pub fn list(&mut self, source: &str, jobs: Vec<Listed>) {
        self.schedulers.insert(source.into(), Some(jobs));
        self.is_changed = true;
    }

    pub fn set_labels(&mut self, node: NodeId, gpu_labels: Vec<GpuLabel>) {
        let known = self.gpu_labels.entry(node).or_default();
        self.is_changed |= *known != gpu_labels;
        *known = gpu_labels;
    }

    /// Returns the changes since the last call. The first result is a complete list, which ends the jobs that
    /// were restored from the store after a restart and no longer exist.
    pub fn take_changes(&mut self) -> Option<Inputs> {
        if !std::mem::take(&mut self.is_changed) || self.schedulers.values().any(Option::is_none) {
            return None;
        }
        let (has_every_job, mut reported) =
            (self.reported.is_none(), self.reported.take().unwrap_or_default());
        let (mut jobs, mut open) = (Vec::new(), IndexMap::new());
        for job in self.joined() {
            match reported.swap_remove(&job.id) {
                None if job.state == JobState::Ended => {}
                Some(earlier) if earlier == job => {}
                _ => jobs.push(job.clone()),
            }
            if job.state != JobState::Ended {
                open.insert(job.id.clone(), job);
            }
        }
        jobs.extend(reported.into_values().map(|job| Job { state: JobState::Ended, ..job }));
        self.reported = Some(open);
        Some(Inputs { jobs, has_every_job, ..Inputs::default() })
    }

    /// Without a scheduler, each exporter label is a job. With one, labels only identify the GPUs that its
    /// jobs hold.
    fn joined(&self) -> Vec<Job> {
        let mut labelled: BTreeMap<&str, Vec<(NodeId, GpuId)>> = BTreeMap::new();
        for (&node, gpu_labels) in &self.gpu_labels {
            gpu_labels.iter().for_each(|(label, gpu)| labelled.entry(label).or_default().push((node, *gpu)));
        }
        if self.schedulers.is_empty() {
            let job = |(label, held): (&str, Vec<(NodeId, GpuId)>)| Job {
                tenant: label.split_once('/').map(|(namespace, _)| namespace.into()),
                gpus: held.iter().map(|&(_, gpu)| gpu).collect(),
                ..Job::new(label, JobState::Running, held.len() as u32)
            };
            return labelled.into_iter().map(job).collect();
        }
        let locate = |Listed { mut job, labels }| {
            let mut seen: HashMap<_, Vec<_>> = HashMap::new();
            let held = labels.iter().filter_map(|label: &String| labelled.get(&**label)).flatten();
            held.for_each(|&(node, gpu)| seen.entry(node).or_default().push(gpu));
            let is_named = |(node, count): &mut (NodeId, u32)| {
                seen.get(node).is_some_and(|gpus| gpus.len() == *count as usize)
            };
            let named: Vec<_> =
                job.unnamed_gpus.extract_if(.., is_named).flat_map(|(node, _)| &seen[&node]).collect();
            job.gpus.extend(named);
            job.gpus.sort_unstable();
            job
        };
        self.schedulers.values().flatten().flatten().cloned().map(locate).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn listed(id: &str, state: JobState) -> Listed {
        let job = Job { unnamed_gpus: vec![(NodeId::new(0), 2)], ..Job::new(id, state, 2) };
        Listed { job, labels: vec![format!("pod-{id}")] }
    }

    fn states(board: &mut JobBoard) -> Vec<(String, JobState)> {
        board.take_changes().unwrap().jobs.into_iter().map(|job| (job.id, job.state)).collect()
    }

    #[test]
    fn two_schedulers_do_not_end_each_others_jobs_and_only_changes_are_reported() {
        let mut board = JobBoard::default();
        ["slurm", "kube"].into_iter().for_each(|source| board.expect_scheduler(source));
        board.list("slurm", vec![listed("1", JobState::Running), listed("0", JobState::Ended)]);
        assert_eq!(board.take_changes(), None);
        board.list("kube", vec![listed("a", JobState::Waiting)]);
        assert!(board.take_changes().is_some_and(|changes| changes.has_every_job && changes.jobs.len() == 2));
        board.list("kube", vec![listed("a", JobState::Waiting)]);
        assert_eq!(states(&mut board), []);
        board.list("kube", Vec::new());
        assert_eq!(states(&mut board), [("a".into(), JobState::Ended)]);
    }

    #[test]
    fn labels_name_a_schedulers_gpus_or_else_are_the_jobs() {
        let gpu_labels = || [1, 3].map(|gpu| ("pod-1".into(), GpuId::new(gpu))).into();
        for has_scheduler in [false, true] {
            let mut board = JobBoard::default();
            board.set_labels(NodeId::new(0), Vec::new());
            assert_eq!(board.take_changes(), None);
            if has_scheduler {
                board.list("kube", vec![listed("1", JobState::Running)]);
            }
            board.set_labels(NodeId::new(0), gpu_labels());
            let [job] = &board.take_changes().unwrap().jobs[..] else { panic!("one job") };
            assert_eq!(job.id, if has_scheduler { "1" } else { "pod-1" });
            assert_eq!((&job.gpus[..], job.held()), (&[GpuId::new(1), GpuId::new(3)][..], 2.0));
            board.set_labels(NodeId::new(0), Vec::new());
            assert_eq!(
                states(&mut board)[0].1,
                if has_scheduler { JobState::Running } else { JobState::Ended }
            );
        }
    }
}
