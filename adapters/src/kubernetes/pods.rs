//! Pods, and the GPUs that they ask for.

use std::collections::HashMap;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use unstrand_model::time::Time;

use super::cache::{Cache, Object};
use super::claims::Claim;
use super::metadata::{Metadata, device_count};
use super::nodes::Division;

/// The owner kinds, and the labels, of pods that serve and do not train.
const SERVING_OWNERS: [&str; 2] = ["ReplicaSet", "DaemonSet"];
const SERVING_LABELS: [&str; 2] = ["leaderworkerset.sigs.k8s.io/name", "ray.io/serve"];

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Pod {
    pub(super) metadata: Metadata,
    pub(super) spec: Spec,
    pub(super) status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Spec {
    pub node_name: String,
    pub priority: i32,
    containers: Option<Vec<Container>>,
    init_containers: Vec<Container>,
    pub scheduling_gates: Vec<IgnoredAny>,
    pub tolerations: Vec<Toleration>,
    pub resource_claims: Vec<ClaimName>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Toleration {
    pub key: String,
}

/// For a claim that is made from a template, only the pod's status has the claim's name.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ClaimName {
    name: String,
    resource_claim_name: Option<String>,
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
pub(super) struct Status {
    pub start_time: Option<Time>,
    resource_claim_statuses: Vec<ClaimName>,
}

impl Object for Pod {
    const PATH: &str = "/api/v1/pods";
    const FIELD_SELECTOR: &str = "status.phase!=Succeeded,status.phase!=Failed";

    fn metadata(&self) -> &Metadata {
        &self.metadata
    }
}

impl Pod {
    /// The units of `resource` that it asks for.
    pub fn gpus(&self, resource: &str) -> u32 {
        self.requested(resource, Division { unit: 1.0, mig_slice: 0.0 }) as u32
    }

    /// The GPUs in its containers' limits, on a node that divides its GPUs in this way.
    pub(super) fn requested(&self, resource: &str, division: Division) -> f64 {
        let of = |container: &Container| -> f64 {
            let limits = container
                .resources
                .limits
                .iter()
                .map(|(name, amount)| (division.gpus_in(name, resource), amount));
            limits.filter(|(each, _)| *each > 0.0).map(|(each, amount)| each * device_count(amount)).sum()
        };
        // An init container ends before the others start, unless it is a sidecar.
        let (sidecars, brief): (Vec<_>, Vec<_>) = self
            .spec
            .init_containers
            .iter()
            .partition(|each| each.restart_policy.as_deref() == Some("Always"));
        let long_running = self.spec.containers.iter().flatten().chain(sidecars).map(of).sum();
        brief.into_iter().map(of).fold(long_running, f64::max)
    }

    /// The GPUs in its resource claims, or `None` if one of those is not known.
    pub(super) fn claimed(&self, claims: &Cache<Claim>) -> Option<f64> {
        let gpus = |claim: &ClaimName| {
            let made = self.status.resource_claim_statuses.iter().find(|status| status.name == claim.name);
            let name = made.unwrap_or(claim).resource_claim_name.clone()?;
            Some(claims.objects.get(&(self.metadata.namespace.clone(), name))?.gpus())
        };
        self.spec.resource_claims.iter().map(gpus).sum()
    }

    pub fn trains(&self) -> bool {
        let Metadata { owner_references, labels, .. } = &self.metadata;
        !owner_references.iter().any(|owner| SERVING_OWNERS.contains(&owner.kind.as_str()))
            && !SERVING_LABELS.iter().any(|&label| labels.contains_key(label))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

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
