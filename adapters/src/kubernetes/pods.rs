//! Pods, and the jobs that they make up.

use std::collections::{BTreeMap, HashMap};

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use unstrand_model::entity::{Entity, NodeId};
use unstrand_model::message::{Job, JobState};
use unstrand_model::site::Site;
use unstrand_model::time::Time;

use crate::job_board::Listed;

/// The job-name labels of Kubeflow, JobSet, Volcano, the coscheduling plugin and a plain Job.
pub(super) const JOB_LABELS: [&str; 5] = [
    "training.kubeflow.org/job-name",
    "jobset.sigs.k8s.io/jobset-name",
    "volcano.sh/job-name",
    "scheduling.x-k8s.io/pod-group",
    "batch.kubernetes.io/job-name",
];
/// The owner kinds whose pods are independent services, not training workers.
const SERVING_OWNERS: [&str; 2] = ["ReplicaSet", "DaemonSet"];

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Pod {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Metadata {
    pub name: String,
    namespace: String,
    labels: HashMap<String, String>,
    owner_references: Vec<Owner>,
    creation_timestamp: Option<Time>,
}

#[derive(Deserialize)]
struct Owner {
    kind: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node_name: String,
    priority: i32,
    containers: Option<Vec<Container>>,
    init_containers: Vec<Container>,
    scheduling_gates: Vec<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    resources: Resources,
    restart_policy: Option<String>,
}

/// A device's request always equals its limit.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Resources {
    limits: HashMap<String, Value>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    start_time: Option<Time>,
}

impl Pod {
    pub fn gpus(&self, resource: &str) -> u32 {
        let of = |container: &Container| {
            let amount = container.resources.limits.get(resource);
            amount
                .and_then(|amount| amount.to_string().trim_matches('"').parse::<u16>().ok())
                .map_or(0, u32::from)
        };
        // An init container ends before the others start, unless it is a sidecar.
        let (sidecars, brief): (Vec<_>, Vec<_>) = self
            .spec
            .init_containers
            .iter()
            .partition(|each| each.restart_policy.as_deref() == Some("Always"));
        let long_running =
            self.spec.containers.iter().flatten().chain(sidecars).map(of).fold(0, u32::saturating_add);
        brief.into_iter().map(of).fold(long_running, u32::max)
    }

    pub fn trains(&self) -> bool {
        !self.metadata.owner_references.iter().any(|owner| SERVING_OWNERS.contains(&owner.kind.as_str()))
    }
}

/// A job is running once one of its pods is on a node of this site. Its unscheduled pods form a separate
/// waiting job.
pub(super) fn jobs(pods: &[Pod], resource: &str, job_labels: &[String], site: &Site) -> Vec<Listed> {
    let mut groups: BTreeMap<_, BTreeMap<Option<NodeId>, Vec<&Pod>>> = BTreeMap::new();
    for pod in pods.iter().filter(|pod| pod.spec.scheduling_gates.is_empty()) {
        let node = match site.entity(&pod.spec.node_name) {
            Some(Entity::Node(node)) => Some(node),
            _ if pod.spec.node_name.is_empty() => None,
            _ => continue,
        };
        let Metadata { name, namespace, labels, .. } = &pod.metadata;
        let name = job_labels.iter().find_map(|label| labels.get(label)).unwrap_or(name);
        groups.entry(format!("{namespace}/{name}")).or_default().entry(node).or_default().push(pod);
    }
    let gpus = |pods: &[&Pod]| pods.iter().map(|pod| pod.gpus(resource)).fold(0, u32::saturating_add);
    let describe = |id: String, state, pods: &[&Pod]| Listed {
        job: Job {
            tenant: pods.first().map(|pod| pod.metadata.namespace.clone()),
            priority: pods.iter().map(|pod| pod.spec.priority).max().unwrap_or(0),
            synchronous: pods.iter().all(|pod| pod.trains()),
            nodes_requested: Some(pods.len() as u32),
            submitted: pods.iter().filter_map(|pod| pod.metadata.creation_timestamp).min(),
            started: pods.iter().filter_map(|pod| pod.status.start_time).min(),
            ..Job::new(id, state, gpus(pods))
        },
        labels: pods.iter().map(|pod| format!("{}/{}", pod.metadata.namespace, pod.metadata.name)).collect(),
    };
    let mut listed = Vec::new();
    for (id, mut by_node) in groups {
        if let Some(waiting) = by_node.remove(&None) {
            let id = if by_node.is_empty() { id.clone() } else { format!("{id}/rest") };
            listed.push(describe(id, JobState::Waiting, &waiting));
        }
        if by_node.is_empty() {
            continue;
        }
        let mut running =
            describe(id, JobState::Running, &by_node.values().flatten().copied().collect::<Vec<_>>());
        running.job.nodes_requested = Some(by_node.len() as u32);
        for (node, count) in by_node.iter().filter_map(|(node, pods)| Some(((*node)?, gpus(pods)))) {
            site.give_gpus(&mut running.job, node, Some(count));
        }
        listed.push(running);
    }
    listed
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::site_with_gpus;

    fn pod(metadata: Value, node: &str, gpus: &str) -> Pod {
        let containers = json!([{ "resources": { "limits": { "gpu": gpus } } }, {}]);
        serde_json::from_value(
            json!({ "metadata": metadata, "spec": { "nodeName": node, "containers": containers } }),
        )
        .unwrap()
    }

    #[test]
    fn pods_of_one_job_are_joined_and_those_of_other_halls_left_out() {
        let worker = |name| json!({ "name": name, "namespace": "lab", "labels": { "job": "llm" } });
        let pods = [
            pod(worker("w0"), "g1", "2"),
            pod(worker("w1"), "g2", "1"),
            pod(worker("w2"), "", "2"),
            pod(json!({ "name": "far", "namespace": "lab" }), "elsewhere", "8"),
            pod(
                json!({ "name": "chat", "namespace": "web", "ownerReferences": [{ "kind": "ReplicaSet" }] }),
                "g2",
                "1",
            ),
        ];
        let listed = jobs(&pods, "gpu", &["job".into()], &site_with_gpus());
        let facts = listed.iter().map(|Listed { job, .. }| {
            (&*job.id, job.gpus_requested, job.held(), job.gpus.len(), job.synchronous)
        });
        assert_eq!(
            Vec::from_iter(facts),
            [("lab/llm/rest", 2, 0.0, 0, true), ("lab/llm", 3, 3.0, 2, true), ("web/chat", 1, 1.0, 0, false)]
        );
        assert_eq!(listed[1].labels, ["lab/w0", "lab/w1"]);
    }

    #[test]
    fn an_init_container_counts_only_where_it_needs_more() {
        let container =
            |gpus, policy| json!({ "resources": { "limits": { "gpu": gpus } }, "restartPolicy": policy });
        for (init, policy, gpus) in [("1", None, 2), ("4", None, 4), ("1", Some("Always"), 3)] {
            let spec =
                json!({ "containers": [container("2", None)], "initContainers": [container(init, policy)] });
            assert_eq!(serde_json::from_value::<Pod>(json!({ "spec": spec })).unwrap().gpus("gpu"), gpus);
        }
    }
}
