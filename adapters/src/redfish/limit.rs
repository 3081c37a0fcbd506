//! A GPU's own power limit, or the whole server's in its place.

use serde_json::{Value, json};
use unstrand_model::message::Fault;
use unstrand_model::site::Node;
use unstrand_model::units::Watts;

use super::service::Service;
use super::walk::SERVER_LIMIT;
use crate::inbox::Reading;
use crate::web::HttpError;

/// The `LimitException` values that are safe. With any other value, or none, a server that exceeds its limit
/// might switch off.
const HARMLESS: [&str; 2] = ["NoAction", "LogEventOnly"];

/// Whether the control's `ControlMode` is one in which its set point is enforced.
pub(super) fn is_enforced(control: &Value) -> bool {
    control["ControlMode"].as_str().is_none_or(|mode| ["Automatic", "Override"].contains(&mode))
}

pub(super) async fn set_gpu_limit(service: Service<'_>, path: &str, watts: f64) -> Result<(), HttpError> {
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

/// Presents a server's power limit as caps on its GPUs. Only the sum is enforced, which is all that the feeds
/// need. The server decides how to divide it.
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

    /// Each GPU's cap. A limit that we did not set is divided evenly.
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

    /// Each entry of `changes` is a GPU's index in the node, and its new cap in watts.
    pub async fn set(
        &mut self,
        service: Service<'_>,
        path: &str,
        changes: &[(usize, f64)],
    ) -> Result<(), HttpError> {
        // `LimitException` is reread each time, since anyone may have changed it.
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
