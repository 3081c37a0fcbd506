//! A GPU's own power limit, or the whole server's in its place.

use serde_json::{Value, json};
use unstrand_model::message::Fault;
use unstrand_model::site::Node;
use unstrand_model::units::Watts;

use super::service::Service;
use crate::inbox::Reading;
use crate::web::HttpError;

pub(super) const SERVER_LIMIT: &str = "/PowerControl/0/PowerLimit/LimitInWatts";
pub(super) const SERVER_POWER: &str = "/PowerControl/0/PowerConsumedWatts";
/// A server that draws this many times its limit is not held by it.
const NOT_HELD: f64 = 1.1;

/// The `LimitException` values that are safe. With any other value, or none, a server that exceeds its limit
/// might switch off.
const HARMLESS: [&str; 2] = ["NoAction", "LogEventOnly"];

/// Whether the control's `ControlMode` is one in which its set point is enforced.
pub(super) fn is_enforced(control: &Value) -> bool {
    control["ControlMode"].as_str().is_none_or(|mode| ["Automatic", "Override"].contains(&mode))
}

pub(super) async fn set_gpu_limit(service: &Service<'_>, path: &str, watts: f64) -> Result<(), HttpError> {
    let metrics = service.get(path).await?;
    let control = &metrics.json["PowerLimitWatts"];
    let (least, most) = (control["AllowableMin"].as_f64(), control["AllowableMax"].as_f64());
    let watts = least.unwrap_or(watts).max(most.unwrap_or(watts).min(watts));
    service.patch(&metrics, json!({ "PowerLimitWatts": { "SetPoint": watts.floor() as u64 } })).await?;
    // NVIDIA's firmware refuses a change that has more than the set point.
    if !is_enforced(control) {
        service.patch(&metrics, json!({ "PowerLimitWatts": { "ControlMode": "Automatic" } })).await?;
    }
    Ok(())
}

fn exception(power: &Value) -> &str {
    power["PowerControl"][0]["PowerLimit"]["LimitException"].as_str().unwrap_or("not stated")
}

/// Whether a server's limit holds its draw down. Some servers show a limit while capping is off, and one that switches the
/// server off is no cap.
fn is_in_force(power: &Value) -> bool {
    let [limit, draw] = [SERVER_LIMIT, SERVER_POWER].map(|at| power.pointer(at).and_then(Value::as_f64));
    // Some makers write "no limit" as 0.
    HARMLESS.contains(&exception(power))
        && limit.is_some_and(|limit| limit > 0.0 && draw.is_none_or(|draw| draw <= NOT_HELD * limit))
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

    fn is_ours(&self, power: &Value) -> bool {
        !self.written.is_empty()
            && power.pointer(SERVER_LIMIT).and_then(Value::as_f64) == self.limit_for(&self.written)
    }

    /// Each GPU's cap. A limit that we did not set is divided evenly.
    pub fn caps(&self, power: &Value) -> Vec<Reading> {
        let Node { gpus, base_load, per_gpu_watt, gpu_cap, .. } = self.node;
        let limit = power.pointer(SERVER_LIMIT);
        if self.is_ours(power) && is_in_force(power) {
            return self.written.iter().copied().map(Ok).collect();
        }
        let share = || {
            let (limit, most) = (limit?, gpu_cap.max?.0);
            if !is_in_force(power) {
                return Some(most);
            }
            Some(((limit.as_f64()? - (*base_load)?.0) / per_gpu_watt / gpus.len() as f64).ceil().min(most))
        };
        vec![share().ok_or((Fault::NotAvailable, "the server does not give its limit".into())); gpus.len()]
    }

    /// Each entry of `changes` is a GPU's index in the node, and its new cap in watts.
    pub async fn set(
        &mut self,
        service: &Service<'_>,
        path: &str,
        changes: &[(usize, f64)],
    ) -> Result<(), HttpError> {
        // `LimitException` is reread each time, since anyone may have changed it.
        let power = service.get(path).await?;
        let exception = exception(&power.json);
        if !HARMLESS.contains(&exception) {
            return Err(format!("its LimitException is {exception:.40}, so a limit could switch it off; set that to LogEventOnly").into());
        }
        // A limit of ours that has not taken hold yet must not be raised.
        let mut caps: Vec<_> = match self.is_ours(&power.json) {
            true => self.written.clone(),
            false => self.caps(&power.json).into_iter().collect::<Result<_, _>>().map_err(|(_, why)| why)?,
        };
        changes.iter().for_each(|&(place, watts)| caps[place] = watts);
        let limit = self.limit_for(&caps).ok_or("its `overhead` is not known".to_owned())?;
        service
            .patch(&power, json!({ "PowerControl": [{ "PowerLimit": { "LimitInWatts": limit as u64 } }] }))
            .await?;
        self.written = caps;
        Ok(())
    }
}
