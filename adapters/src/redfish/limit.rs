//! A GPU's own power limit, or the whole server's in its place.

use serde_json::{Value, json};
use unstrand_model::message::Fault;
use unstrand_model::site::Node;
use unstrand_model::units::Watts;

use super::service::Service;
use super::walk::SERVER_LIMIT;
use crate::inbox::Reading;
use crate::web::Trouble;

/// What a server may do when it cannot keep to its limit. Any other answer, or none, could mean that it switches off.
const HARMLESS: [&str; 2] = ["NoAction", "LogEventOnly"];

/// Under any other mode its set point is not enforced.
pub(super) fn is_enforced(control: &Value) -> bool {
    control["ControlMode"].as_str().is_none_or(|mode| ["Automatic", "Override"].contains(&mode))
}

pub(super) async fn set_gpu_limit(service: Service<'_>, path: &str, watts: f64) -> Result<(), Trouble> {
    let metrics = service.get(path).await?;
    let control = &metrics.json["PowerLimitWatts"];
    let (least, most) = (control["AllowableMin"].as_f64(), control["AllowableMax"].as_f64());
    let watts = least.unwrap_or(watts).max(most.unwrap_or(watts).min(watts));
    let mut change = json!({ "SetPoint": watts.floor() as u64 });
    if !is_enforced(control) {
        change["ControlMode"] = "Automatic".into();
    }
    service.patch(&metrics, json!({ "PowerLimitWatts": change })).await
}

/// A node's limit as the caps of its GPUs. Their sum holds, which is what its feeds need; how the server divides it is its own affair.
pub(super) struct ServerLimit<'a> {
    node: &'a Node,
    /// The caps that the limit was last set for.
    written: Vec<f64>,
}

impl<'a> ServerLimit<'a> {
    pub fn new(node: &'a Node) -> Self {
        Self { node, written: Vec::new() }
    }

    fn limit_for(&self, caps: &[f64]) -> Option<f64> {
        self.node.draw(Watts(caps.iter().sum())).map(|watts| watts.0.floor())
    }

    /// By GPU. A limit that is not ours is shared evenly.
    pub fn caps(&self, power: &Value) -> Vec<Reading> {
        let Node { gpus, base_load, per_gpu_watt, gpu_cap, .. } = self.node;
        let limit = power.pointer(SERVER_LIMIT);
        if !self.written.is_empty() && limit.and_then(Value::as_f64) == self.limit_for(&self.written) {
            return self.written.iter().copied().map(Ok).collect();
        }
        let share = || {
            let (limit, most) = (limit?, gpu_cap.max?.0);
            // Some makers write "no limit" as 0.
            if limit.is_null() || *limit == 0 {
                return Some(most);
            }
            Some(((limit.as_f64()? - (*base_load)?.0) / per_gpu_watt / gpus.len() as f64).ceil().min(most))
        };
        vec![share().ok_or((Fault::NotAvailable, "the server does not give its limit".into())); gpus.len()]
    }

    /// `changes` are by the GPU's place in the node.
    pub async fn set(
        &mut self,
        service: Service<'_>,
        path: &str,
        changes: &[(usize, f64)],
    ) -> Result<(), Trouble> {
        // Read anew each time, since it is a setting that anyone may have changed.
        let power = service.get(path).await?;
        let exception =
            power.json["PowerControl"][0]["PowerLimit"]["LimitException"].as_str().unwrap_or("not stated");
        if !HARMLESS.contains(&exception) {
            return Err(format!("its LimitException is {exception:.40}, so a limit could switch it off; set that to LogEventOnly").into());
        }
        let mut caps: Vec<_> =
            self.caps(&power.json).into_iter().collect::<Result<_, _>>().map_err(|(_, why)| why)?;
        changes.iter().for_each(|&(place, watts)| caps[place] = watts);
        let limit = self.limit_for(&caps).ok_or("its `overhead` is not known".to_owned())?;
        service
            .patch(&power, json!({ "PowerControl": [{ "PowerLimit": { "LimitInWatts": limit as u64 } }] }))
            .await?;
        self.written = caps;
        Ok(())
    }
}
