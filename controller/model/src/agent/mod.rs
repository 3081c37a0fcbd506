//! The agent on a GPU node, as a state machine. It takes orders and readings, and returns the caps to set.
//!
//! The agent needs no synchronised clock. Each order echoes the agent's uptime from a status that the
//! controller has seen. The order's age and its lease both count from that uptime.

#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};

use crate::time::Span;

/// An order without a lease is refused if it is based on a status older than this. A leased order is refused
/// once its lease has run out.
pub const MAX_ORDER_AGE: Span = Span::seconds(10);
const MAX_LEASE: Span = Span::minutes(10);
/// The tolerance for comparing caps, in watts. Drivers round a power limit by less than this.
pub const ROUNDING: f64 = 0.5;

/// These field names travel over MQTT: add, but never rename.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CapOrder {
    /// Rises with every start of a controller.
    pub epoch: u64,
    /// Rises with every order of one epoch.
    pub sequence: u64,
    /// `boot` and `uptime_ms` are copied from the agent's latest status.
    pub boot: u64,
    pub uptime_ms: i64,
    /// In watts, by GPU. `None` leaves a cap as it is.
    pub caps: Vec<Option<f64>>,
    pub lease: Option<Lease>,
    /// If set, the order only lowers every cap to this value. Lowering is always safe, so the sequence number
    /// is not checked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cut: Option<f64>,
}

/// If a lease expires without renewal, every cap above `fallback` is lowered to it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lease {
    pub ms: i64,
    pub fallback: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct AgentStatus {
    /// Differs with every start of the agent.
    pub boot: u64,
    pub uptime_ms: i64,
    /// `epoch` and `sequence` identify the last order that the agent carried out before taking its readings.
    pub epoch: u64,
    pub sequence: u64,
    /// `None` if the agent is read-only.
    pub safe_cap: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Rejection {
    #[error("this agent only reads; start it with --safe-cap to let it set caps")]
    ReadOnly,
    #[error("it was meant for an earlier start of this agent")]
    OtherBoot,
    #[error("it is from an older controller")]
    OlderEpoch,
    #[error("it is a repeat, or was overtaken by a later one")]
    OutOfOrder,
    #[error("it came too late")]
    Late,
    #[error("its caps or its lease do not suit this node; check `gpus` in the site file")]
    Invalid,
}

#[derive(Clone, Debug)]
pub struct Agent {
    status: AgentStatus,
    gpus: Vec<GpuCeiling>,
    /// The uptime at which the lease expires, and its fallback cap.
    lease: Option<(Span, f64)>,
}

#[derive(Clone, Copy, Debug)]
struct GpuCeiling {
    /// The cap is kept at or below this.
    ceiling: f64,
    /// Whether the ceiling has been ordered, and is still to be set.
    is_due: bool,
    /// Whether the cap was at or below the ceiling when last seen.
    was_enforced: Option<bool>,
}

impl Agent {
    /// `remembered` is the last result of [`Self::boot_caps`], so that a reboot does not undo a lowered cap.
    pub fn new(gpus: usize, safe_cap: Option<f64>, boot: u64, remembered: &[f64]) -> Self {
        let state = |gpu: usize| {
            let safe = safe_cap.unwrap_or(f64::INFINITY);
            GpuCeiling {
                ceiling: remembered.get(gpu).map_or(safe, |cap| cap.min(safe)),
                is_due: false,
                was_enforced: None,
            }
        };
        let status = AgentStatus { boot, uptime_ms: 0, epoch: 0, sequence: 0, safe_cap };
        Self { status, gpus: (0..gpus).map(state).collect(), lease: None }
    }

    pub fn receive(&mut self, order: &CapOrder, uptime: Span) -> Result<(), Rejection> {
        let AgentStatus { boot, epoch, sequence, safe_cap, .. } = self.status;
        let age = uptime.0.saturating_sub(order.uptime_ms);
        let is_watts = |watts: f64| (1.0..=1e4).contains(&watts);
        let is_valid = order.caps.len() <= self.gpus.len()
            && order.caps.iter().flatten().copied().chain(order.cut).all(is_watts)
            && order
                .lease
                .is_none_or(|lease| is_watts(lease.fallback) && (1..=MAX_LEASE.0).contains(&lease.ms));
        let checks = [
            (safe_cap.is_none(), Rejection::ReadOnly),
            (order.boot != boot, Rejection::OtherBoot),
            (order.epoch < epoch, Rejection::OlderEpoch),
            (
                order.epoch == epoch && order.sequence <= sequence && order.cut.is_none(),
                Rejection::OutOfOrder,
            ),
            (!is_valid, Rejection::Invalid),
            (!(0..order.lease.map_or(MAX_ORDER_AGE.0, |lease| lease.ms)).contains(&age), Rejection::Late),
        ];
        if let Some((_, rejection)) = checks.into_iter().find(|check| check.0) {
            return Err(rejection);
        }
        if let Some(cut) = order.cut {
            self.lower_to(cut);
            return Ok(());
        }
        // A renewal must not revive a lease that has already expired but has not been processed yet.
        self.end_lease(uptime);
        (self.status.epoch, self.status.sequence) = (order.epoch, order.sequence);
        for (state, cap) in
            self.gpus.iter_mut().zip(&order.caps).filter_map(|(state, cap)| Some((state, (*cap)?)))
        {
            *state = GpuCeiling { ceiling: cap, is_due: true, was_enforced: Some(false) };
        }
        self.lease =
            order.lease.map(|lease| (Span(order.uptime_ms + lease.ms), lease.fallback)).or(self.lease);
        Ok(())
    }

    fn end_lease(&mut self, uptime: Span) {
        let Some((_, fallback)) = self.lease.take_if(|(end, _)| uptime >= *end) else { return };
        self.lower_to(self.status.safe_cap.map_or(fallback, |safe| safe.min(fallback)));
    }

    fn lower_to(&mut self, ceiling: f64) {
        for state in self.gpus.iter_mut().filter(|state| state.ceiling > ceiling) {
            *state = GpuCeiling { ceiling, is_due: false, was_enforced: Some(false) };
        }
    }

    /// The uptime by which [`Self::caps_to_set`] must be called again.
    pub fn lease_end(&self) -> Option<Span> {
        self.lease.map(|lease| lease.0)
    }

    /// Returns the cap to set on each GPU, if any, given the limits that the host has set on them now.
    pub fn caps_to_set(&mut self, enforced: &[Option<f64>], uptime: Span) -> Vec<Option<f64>> {
        self.end_lease(uptime);
        let Some(safe) = self.status.safe_cap else { return vec![None; self.gpus.len()] };
        let next = |(state, &enforced): (&mut GpuCeiling, &Option<f64>)| {
            let is_enforced = enforced.map(|cap| cap <= state.ceiling + ROUNDING);
            match (state.was_enforced, enforced) {
                // A site that runs below the safe cap keeps doing so, across driver reloads too.
                (None, Some(cap)) => state.ceiling = state.ceiling.min(cap),
                // The driver was reloaded and reset the cap, so any grant above the safe cap is dropped.
                (Some(true), _) if is_enforced == Some(false) => state.ceiling = state.ceiling.min(safe),
                _ => {}
            }
            let is_needed =
                std::mem::take(&mut state.is_due) || !is_enforced.or(state.was_enforced).unwrap_or(false);
            state.was_enforced = if is_needed { Some(false) } else { Some(true) };
            is_needed.then_some(state.ceiling)
        };
        self.gpus.iter_mut().zip(enforced).map(next).collect()
    }

    /// What each cap should be at the next start.
    pub fn boot_caps(&self) -> Vec<f64> {
        self.status
            .safe_cap
            .iter()
            .flat_map(|&safe| self.gpus.iter().map(move |state| state.ceiling.min(safe)))
            .collect()
    }

    /// Expires the lease now. Call this before a clean exit, because nothing would end the lease afterwards.
    pub fn expire_lease(&mut self) {
        self.lease = self.status.safe_cap.map(|safe| (Span::ZERO, self.lease.map_or(safe, |lease| lease.1)));
    }

    pub fn status(&self, uptime: Span) -> AgentStatus {
        AgentStatus { uptime_ms: uptime.0, ..self.status }
    }
}
