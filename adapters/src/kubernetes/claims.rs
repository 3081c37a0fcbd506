//! The resource claims of dynamic resource allocation (DRA), as numbers of GPUs.

use serde::Deserialize;
use serde_json::Value;

use super::cache::Object;
use super::metadata::Metadata;
use super::nodes::{MIG_SLICES, mig_slices};

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Claim {
    metadata: Metadata,
    spec: Value,
    status: Value,
}

impl Object for Claim {
    const PATH: &str = "/apis/resource.k8s.io/v1/resourceclaims";

    fn metadata(&self) -> &Metadata {
        &self.metadata
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

impl Claim {
    /// The GPUs that it gives each of the pods that share it, or that it asks for while it is not allocated. Drivers and
    /// classes of GPUs have names such as `gpu.nvidia.com`. Other claims are for network devices and the like.
    pub fn gpus(&self) -> f64 {
        let starts = |name: &Value, prefix| name.as_str().is_some_and(|name| name.starts_with(prefix));
        let allocated = &self.status["allocation"]["devices"]["results"];
        if allocated.is_array() {
            let gpus = items(allocated)
                .filter(|each| starts(&each["driver"], "gpu.") && each["adminAccess"] != true);
            let size = |each: &Value| {
                each["device"].as_str().and_then(mig_slices).map_or(1.0, |slices| slices / MIG_SLICES)
            };
            return gpus.map(size).sum::<f64>() / items(&self.status["reservedFor"]).count().max(1) as f64;
        }
        let asked = items(&self.spec["devices"]["requests"]).map(|request| {
            let request = request.get("exactly").unwrap_or(&request["firstAvailable"][0]);
            let (class, count) = (&request["deviceClassName"], request["count"].as_f64().unwrap_or(1.0));
            count * (f64::from(starts(class, "gpu.")) + f64::from(starts(class, "mig.")) / MIG_SLICES)
        });
        asked.sum()
    }
}
