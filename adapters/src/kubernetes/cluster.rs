//! The cluster's objects, as the site's jobs and closed nodes.

use std::collections::{BTreeMap, HashMap, HashSet};

use unstrand_model::entity::{Entity, NodeId};
use unstrand_model::message::{Job, JobState};
use unstrand_model::site::Site;

use super::cache::Cache;
use super::claims::Claim;
use super::nodes::{Division, Node};
use super::pods::Pod;
use crate::job_board::Listed;

/// The job-name labels of Kubeflow, JobSet, Volcano, coscheduling, Ray, LeaderWorkerSet and a plain Job.
pub(super) const JOB_LABELS: [&str; 7] = [
    "training.kubeflow.org/job-name",
    "jobset.sigs.k8s.io/jobset-name",
    "volcano.sh/job-name",
    "scheduling.x-k8s.io/pod-group",
    "ray.io/cluster",
    "leaderworkerset.sigs.k8s.io/name",
    "batch.kubernetes.io/job-name",
];
/// Each replica of a LeaderWorkerSet is a job of its own.
const GROUP_INDEX: &str = "leaderworkerset.sigs.k8s.io/group-index";

pub(super) struct Cluster {
    pub nodes: Cache<Node>,
    /// Those that may have GPUs.
    pub pods: Cache<Pod>,
    pub claims: Cache<Claim>,
}

/// Pods, each with its GPUs. That is a fraction where GPUs are divided.
type Pods<'a> = Vec<(&'a Pod, f64)>;

fn total(pods: &Pods) -> f64 {
    pods.iter().map(|(_, gpus)| gpus).sum()
}

/// The whole GPUs that have room for this many. The nudge keeps seven sevenths from becoming two.
fn whole(gpus: f64) -> u32 {
    (gpus - 1e-6).ceil() as u32
}

impl Cluster {
    pub fn new() -> Self {
        Self { nodes: Cache::new(), pods: Cache::new(), claims: Cache::new() }
    }

    fn own_nodes<'a>(&'a self, site: &'a Site) -> impl Iterator<Item = (NodeId, &'a Node)> {
        self.nodes.objects.values().filter_map(|node| match site.entity(&node.metadata.name)? {
            Entity::Node(id) => Some((id, node)),
            _ => None,
        })
    }

    /// For each of the site's nodes in the cluster, whether it is closed to the GPU pods that there are.
    pub fn closed_nodes(&self, site: &Site, resource: &str) -> Vec<(NodeId, bool)> {
        let tolerations = self.pods.objects.values().flat_map(|pod| &pod.spec.tolerations);
        let tolerated: HashSet<_> = tolerations.map(|each| each.key.as_str()).chain([resource]).collect();
        self.own_nodes(site).map(|(id, node)| (id, node.is_closed(&tolerated))).collect()
    }

    /// The pods of each of the site's nodes, and those that wait for a node.
    fn pods_by_node(&self, site: &Site, resource: &str) -> BTreeMap<Option<NodeId>, Pods<'_>> {
        let divisions: HashMap<_, _> = self
            .own_nodes(site)
            .map(|(id, node)| (id, node.division(site[id].gpus.len(), resource)))
            .collect();
        let unit = divisions.values().map(|division| division.unit).reduce(f64::max).unwrap_or(1.0);
        let mut by_node: BTreeMap<_, (Pods, Vec<&Pod>)> = BTreeMap::new();
        for pod in self.pods.objects.values().filter(|pod| pod.spec.scheduling_gates.is_empty()) {
            let node = match site.entity(&pod.spec.node_name) {
                Some(Entity::Node(node)) => Some(node),
                _ if pod.spec.node_name.is_empty() => None,
                _ => continue,
            };
            let division = node
                .and_then(|node| divisions.get(&node).copied())
                .unwrap_or(Division { unit, ..Division::NONE });
            let (known, unknown) = by_node.entry(node).or_default();
            match (pod.requested(resource, division), pod.claimed(&self.claims)) {
                (0.0, None) => unknown.push(pod),
                (requested, claimed) => known.push((pod, requested + claimed.unwrap_or(0.0))),
            }
        }
        // Pods whose claims are not known are taken to hold the rest of their node, so that it is not offered as free.
        let settle = |(node, (mut pods, unknown)): (Option<NodeId>, (_, Vec<_>))| {
            let each =
                node.map_or(1.0, |node| (site[node].gpus.len() as f64 - total(&pods)) / unknown.len() as f64);
            pods.extend(unknown.into_iter().map(|pod| (pod, each)));
            pods.retain(|&(_, gpus)| gpus > 0.0);
            (node, pods)
        };
        by_node.into_iter().map(settle).collect()
    }

    /// A job is running once one of its pods is on a node of this site. Its unscheduled pods form a separate
    /// waiting job.
    pub fn jobs(&self, site: &Site, resource: &str, job_labels: &[String]) -> Vec<Listed> {
        let mut groups: BTreeMap<_, BTreeMap<_, Pods>> = BTreeMap::new();
        for (node, pods) in self.pods_by_node(site, resource) {
            pods.into_iter().for_each(|pod| {
                groups.entry(job_id(pod.0, job_labels)).or_default().entry(node).or_default().push(pod)
            });
        }
        let mut listed = Vec::new();
        for (id, mut by_node) in groups {
            if let Some(waiting) = by_node.remove(&None) {
                let id = if by_node.is_empty() { id.clone() } else { format!("{id}/rest") };
                let gpus = waiting.iter().map(|&(_, gpus)| whole(gpus)).fold(0, u32::saturating_add);
                listed.push(describe(id, JobState::Waiting, &waiting, gpus));
            }
            if by_node.is_empty() {
                continue;
            }
            let gpus = by_node.values().map(|pods| whole(total(pods))).fold(0, u32::saturating_add);
            let mut running =
                describe(id, JobState::Running, &by_node.values().flatten().copied().collect(), gpus);
            running.job.nodes_requested = Some(by_node.len() as u32);
            for (node, count) in
                by_node.iter().filter_map(|(node, pods)| Some(((*node)?, whole(total(pods)))))
            {
                site.give_gpus(&mut running.job, node, Some(count));
            }
            listed.push(running);
        }
        listed
    }
}

fn job_id(pod: &Pod, job_labels: &[String]) -> String {
    let (namespace, labels) = (&pod.metadata.namespace, &pod.metadata.labels);
    match (job_labels.iter().find_map(|label| labels.get(label)), labels.get(GROUP_INDEX)) {
        (Some(name), Some(index)) => format!("{namespace}/{name}-{index}"),
        (name, _) => format!("{namespace}/{}", name.unwrap_or(&pod.metadata.name)),
    }
}

/// `gpus` is the number of GPUs that the pods have all or a part of.
fn describe(id: String, state: JobState, with_gpus: &Pods, gpus: u32) -> Listed {
    let pods = || with_gpus.iter().map(|(pod, _)| pod);
    let share = total(with_gpus) / f64::from(gpus);
    Listed {
        job: Job {
            tenant: pods().next().map(|pod| pod.metadata.namespace.clone()),
            priority: pods().map(|pod| pod.spec.priority).max().unwrap_or(0),
            synchronous: pods().all(|pod| pod.trains()),
            gpu_share: if share > 1.0 - 1e-6 { 1.0 } else { share },
            nodes_requested: Some(with_gpus.len() as u32),
            submitted: pods().filter_map(|pod| pod.metadata.creation_timestamp).min(),
            started: pods().filter_map(|pod| pod.status.start_time).min(),
            ..Job::new(id, state, gpus)
        },
        labels: pods().map(|pod| format!("{}/{}", pod.metadata.namespace, pod.metadata.name)).collect(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::super::cache::Object;
    use super::*;
    use crate::testing::site_with_gpus;

    fn add<T: Object>(cache: &mut Cache<T>, object: Value) {
        let object: T = serde_json::from_value(object).unwrap();
        cache.objects.insert(object.metadata().key(), object);
    }

    fn pod(name: &str, labels: Value, node: &str, limits: Value) -> Value {
        let spec = json!({ "nodeName": node, "containers": [{ "resources": { "limits": limits } }, {}] });
        json!({ "metadata": { "name": name, "namespace": "lab", "labels": labels }, "spec": spec })
    }

    /// Each job's id, the GPUs that it asks for and holds, and whether it trains.
    fn jobs(cluster: &Cluster) -> Vec<String> {
        let listed = cluster.jobs(&site_with_gpus(), "gpu", &JOB_LABELS.map(String::from));
        let facts = |Listed { job, .. }| {
            format!("{} {:.2} {:.2} {}", job.id, job.request(), job.held(), job.synchronous)
        };
        listed.into_iter().map(facts).collect()
    }

    #[test]
    fn pods_of_one_job_are_joined_and_those_of_other_halls_left_out() {
        let mut cluster = Cluster::new();
        for (name, node, gpus) in [("w0", "g1", "2"), ("w1", "g2", "1"), ("w2", "", "2")] {
            add(
                &mut cluster.pods,
                pod(name, json!({ "ray.io/cluster": "llm" }), node, json!({ "gpu": gpus })),
            );
        }
        add(&mut cluster.pods, pod("far", json!({}), "elsewhere", json!({ "gpu": 8 })));
        for (name, group, node) in [("a", "0", "g2"), ("b", "1", ""), ("c", "1", "")] {
            let labels = json!({ "leaderworkerset.sigs.k8s.io/name": "chat", GROUP_INDEX: group });
            add(&mut cluster.pods, pod(name, labels, node, json!({ "gpu": 1 })));
        }
        assert_eq!(
            jobs(&cluster),
            [
                "lab/chat-0 1.00 1.00 false",
                "lab/chat-1 2.00 0.00 false",
                "lab/llm/rest 2.00 0.00 true",
                "lab/llm 3.00 3.00 true"
            ]
        );
    }

    #[test]
    fn time_slices_and_mig_instances_are_parts_of_a_gpu() {
        let mut cluster = Cluster::new();
        let mig = json!({ "gpu": "1", "x/mig-3g.40gb": "1", "x/mig-1g.10gb": "4" });
        for (name, allocatable) in [("g1", json!({ "gpu": "8" })), ("g2", mig)] {
            add(
                &mut cluster.nodes,
                json!({ "metadata": { "name": name }, "status": { "allocatable": allocatable } }),
            );
        }
        add(&mut cluster.pods, pod("a", json!({}), "g1", json!({ "gpu": "1" })));
        add(&mut cluster.pods, pod("b", json!({}), "g2", json!({ "x/mig-3g.40gb": "1" })));
        add(&mut cluster.pods, pod("c", json!({}), "g2", json!({ "gpu": "1" })));
        assert_eq!(jobs(&cluster), ["lab/a 0.25 0.25 true", "lab/b 0.43 0.43 true", "lab/c 1.00 1.00 true"]);
    }

    #[test]
    fn a_pod_whose_claim_is_not_known_holds_the_rest_of_its_node() {
        let mut cluster = Cluster::new();
        let mut trainer = pod("a", json!({}), "g1", json!({}));
        trainer["spec"]["resourceClaims"] = json!([{ "name": "devices", "resourceClaimName": "mine" }]);
        add(&mut cluster.pods, trainer);
        assert_eq!(jobs(&cluster), ["lab/a 2.00 2.00 true"]);
        for (driver, expected) in [("gpu.nvidia.com", &["lab/a 1.00 1.00 true"][..]), ("dra.net", &[])] {
            let status = json!({ "allocation": { "devices": { "results": [{ "driver": driver, "device": "gpu-1" }] } } });
            add(
                &mut cluster.claims,
                json!({ "metadata": { "name": "mine", "namespace": "lab" }, "status": status }),
            );
            assert_eq!(jobs(&cluster), expected);
        }
    }

    #[test]
    fn a_taint_closes_a_node_unless_gpu_pods_tolerate_it() {
        let (mut cluster, mut waiting) = (Cluster::new(), pod("a", json!({}), "", json!({ "gpu": 1 })));
        waiting["spec"]["tolerations"] =
            json!([{ "key": "team" }, { "key": "node.kubernetes.io/unreachable" }]);
        add(&mut cluster.pods, waiting);
        for (key, effect, is_closed) in [
            ("gpu", "NoSchedule", false),
            ("team", "NoSchedule", false),
            ("repair", "PreferNoSchedule", false),
            ("repair", "NoSchedule", true),
            ("node.kubernetes.io/unreachable", "NoExecute", true),
        ] {
            let spec = json!({ "taints": [{ "key": key, "effect": effect }] });
            add(&mut cluster.nodes, json!({ "metadata": { "name": "g1" }, "spec": spec }));
            assert_eq!(cluster.closed_nodes(&site_with_gpus(), "gpu")[0].1, is_closed, "{key}");
        }
    }
}
