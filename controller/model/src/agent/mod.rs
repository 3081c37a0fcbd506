//! The agent on a GPU node, as a state machine: orders and readings in, caps to set out.
//!
//! It needs no synchronised clock. Each order echoes the agent's own uptime from a status that the controller
//! has seen, and both its age and its lease count from then.

#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};

use crate::time::Span;

/// An order that rests on an older status than this is refused.
pub const MAX_ORDER_AGE: Span = Span::seconds(10);
const MAX_LEASE: Span = Span::minutes(10);
/// In watts. Drivers round a limit by less.
pub const ROUNDING: f64 = 0.5;

/// These field names travel over MQTT: add, but never rename.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CapOrder {
    /// Rises with every start of a controller.
    pub epoch: u64,
    /// Rises with every order of one epoch.
    pub sequence: u64,
    /// Both from the latest status.
    pub boot: u64,
    pub uptime_ms: i64,
    /// In watts, by GPU. `None` leaves a cap as it is.
    pub caps: Vec<Option<f64>>,
    pub lease: Option<Lease>,
    /// With it, the order only lowers every cap to this. That can do no harm, so it needs no place in the sequence.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cut: Option<f64>,
}

/// When it ends unrenewed, no cap stays above `fallback`.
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
    /// Of the last order that it carried out before taking its readings.
    pub epoch: u64,
    pub sequence: u64,
    /// `None` if it only reads.
    pub safe_cap: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Rejection {
    #[error("this agent only reads; start it with --safe-cap to let it set caps")]
    OnlyReads,
    #[error("it was meant for an earlier start of this agent")]
    OtherBoot,
    #[error("it is from an older controller")]
    OlderEpoch,
    #[error("it is a repeat, or was overtaken by a later one")]
    OutOfOrder,
    #[error("it came too late")]
    Late,
    #[error("its caps or its lease do not suit this node; check `gpus` in the site file")]
    Unfit,
}

#[derive(Clone, Debug)]
pub struct Agent {
    status: AgentStatus,
    gpus: Vec<Hold>,
    /// The uptime at which it ends, and the fallback.
    lease: Option<(Span, f64)>,
}

#[derive(Clone, Copy, Debug)]
struct Hold {
    /// The cap is kept at or below this.
    ceiling: f64,
    /// Whether the ceiling has been ordered, and is still to be set.
    is_due: bool,
    /// Whether the cap was at or below the ceiling when last seen.
    was_held: Option<bool>,
}

impl Agent {
    /// `remembered` is what [`Self::boot_caps`] last gave, so that a reboot undoes no lowered cap.
    pub fn new(gpus: usize, safe_cap: Option<f64>, boot: u64, remembered: &[f64]) -> Self {
        let hold = |gpu: usize| {
            let safe = safe_cap.unwrap_or(f64::INFINITY);
            Hold {
                ceiling: remembered.get(gpu).map_or(safe, |cap| cap.min(safe)),
                is_due: false,
                was_held: None,
            }
        };
        let status = AgentStatus { boot, uptime_ms: 0, epoch: 0, sequence: 0, safe_cap };
        Self { status, gpus: (0..gpus).map(hold).collect(), lease: None }
    }

    pub fn receive(&mut self, order: &CapOrder, uptime: Span) -> Result<(), Rejection> {
        let AgentStatus { boot, epoch, sequence, safe_cap, .. } = self.status;
        let age = uptime.0.saturating_sub(order.uptime_ms);
        let is_watts = |watts: f64| (1.0..=1e4).contains(&watts);
        let is_fit = order.caps.len() <= self.gpus.len()
            && order.caps.iter().flatten().copied().chain(order.cut).all(is_watts)
            && order
                .lease
                .is_none_or(|lease| is_watts(lease.fallback) && (1..=MAX_LEASE.0).contains(&lease.ms));
        let objections = [
            (safe_cap.is_none(), Rejection::OnlyReads),
            (order.boot != boot, Rejection::OtherBoot),
            (order.epoch < epoch, Rejection::OlderEpoch),
            (
                order.epoch == epoch && order.sequence <= sequence && order.cut.is_none(),
                Rejection::OutOfOrder,
            ),
            (!is_fit, Rejection::Unfit),
            (!(0..order.lease.map_or(MAX_ORDER_AGE.0, |lease| lease.ms)).contains(&age), Rejection::Late),
        ];
        if let Some((_, rejection)) = objections.into_iter().find(|objection| objection.0) {
            return Err(rejection);
        }
        if let Some(cut) = order.cut {
            self.lower_to(cut);
            return Ok(());
        }
        // A renewal must not revive a lease that has ended unnoticed.
        self.end_lease(uptime);
        (self.status.epoch, self.status.sequence) = (order.epoch, order.sequence);
        for (hold, cap) in
            self.gpus.iter_mut().zip(&order.caps).filter_map(|(hold, cap)| Some((hold, (*cap)?)))
        {
            *hold = Hold { ceiling: cap, is_due: true, was_held: Some(false) };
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
        for hold in self.gpus.iter_mut().filter(|hold| hold.ceiling > ceiling) {
            *hold = Hold { ceiling, is_due: false, was_held: Some(false) };
        }
    }

    /// The uptime by which [`Self::caps_to_set`] must be called again.
    pub fn lease_end(&self) -> Option<Span> {
        self.lease.map(|lease| lease.0)
    }

    /// By GPU, given the caps that they enforce now.
    pub fn caps_to_set(&mut self, enforced: &[Option<f64>], uptime: Span) -> Vec<Option<f64>> {
        self.end_lease(uptime);
        let Some(safe) = self.status.safe_cap else { return vec![None; self.gpus.len()] };
        let next = |(hold, &enforced): (&mut Hold, &Option<f64>)| {
            let is_held = enforced.map(|cap| cap <= hold.ceiling + ROUNDING);
            match (hold.was_held, enforced) {
                // A site that runs below the safe cap keeps doing so, across driver reloads too.
                (None, Some(cap)) => hold.ceiling = hold.ceiling.min(cap),
                // The driver was reloaded, and what was granted went with it.
                (Some(true), _) if is_held == Some(false) => hold.ceiling = hold.ceiling.min(safe),
                _ => {}
            }
            let is_needed = std::mem::take(&mut hold.is_due) || !is_held.or(hold.was_held).unwrap_or(false);
            hold.was_held = if is_needed { Some(false) } else { Some(true) };
            is_needed.then_some(hold.ceiling)
        };
        self.gpus.iter_mut().zip(enforced).map(next).collect()
    }

    /// What each cap should be at the next start.
    pub fn boot_caps(&self) -> Vec<f64> {
        self.status
            .safe_cap
            .iter()
            .flat_map(|&safe| self.gpus.iter().map(move |hold| hold.ceiling.min(safe)))
            .collect()
    }

    /// Before a clean exit, after which nothing would end a lease.
    pub fn give_up(&mut self) {
        self.lease = self.status.safe_cap.map(|safe| (Span::ZERO, self.lease.map_or(safe, |lease| lease.1)));
    }

    pub fn status(&self, uptime: Span) -> AgentStatus {
        AgentStatus { uptime_ms: uptime.0, ..self.status }
    }
}
