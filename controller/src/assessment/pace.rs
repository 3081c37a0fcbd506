//! Decides when an assessment derives the building's signals.
//!
//! That costs a pass over the feeds and racks, which one fast meter or a stream of job events should not cause at every
//! moment. As in the daemon between two ticks, readings are recorded as they come, and a meter then counts at its peak.

use foldhash::HashMap;
use unstrand_model::entity::Entity;
use unstrand_model::message::{Inputs, Sample};
use unstrand_model::signal::SignalId;
use unstrand_model::site::Site;
use unstrand_model::time::{Span, Time};

use crate::state::State;

/// A feed's reading or flag that falls to this share of what it was, or rises from it, may show an outage.
const NEAR_ZERO: f64 = 0.1;
/// The longest time for which readings wait.
const MAX_WAIT: Span = Span::seconds(60);
/// A site with no more feeds, loops and racks than this is derived at every reading.
const SMALL_SITE: usize = 32;

pub(super) struct Pace {
    /// This many readings are worth a derivation.
    enough: usize,
    derived: Time,
    /// Whether anything has arrived since then, and how many readings.
    is_waiting: bool,
    readings: usize,
    /// When each of the building's waiting readings goes stale, and a time before which none does.
    fresh_until: HashMap<SignalId, Time>,
    all_fresh_until: Time,
}

impl Pace {
    pub fn new(site: &Site) -> Self {
        let entities = site.feeds.len() + site.cooling_loops.len() + site.racks.len();
        Self {
            enough: 1 + entities.saturating_sub(SMALL_SITE) / 2,
            derived: Time::LONG_AGO,
            is_waiting: false,
            readings: 0,
            fresh_until: HashMap::default(),
            all_fresh_until: Time::FAR_AHEAD,
        }
    }

    pub fn is_waiting(&self) -> bool {
        self.is_waiting
    }

    /// Whether what is waiting must be derived before these inputs are recorded. A meter's peak would be lost if the meter
    /// failed or went stale first, and a peak from before a feed goes out or comes back must not be added to one from after.
    pub fn is_due_before(&mut self, state: &State, inputs: &Inputs, now: Time) -> bool {
        if now > self.all_fresh_until {
            self.all_fresh_until = self.fresh_until.values().copied().fold(Time::FAR_AHEAD, Time::min);
        }
        let is_break = |sample: &Sample| match (sample.value, sample.signal.entity) {
            (Err(_), _) => self.fresh_until.contains_key(&sample.signal),
            (Ok(new), Entity::Feed(_)) => {
                state.value(sample.signal).is_some_and(|old| old.min(new) < NEAR_ZERO * old.max(new))
            }
            _ => false,
        };
        self.is_waiting
            && (now > self.all_fresh_until
                || now - self.derived > MAX_WAIT
                || inputs.samples.iter().any(is_break))
    }

    /// Notes the inputs that have been recorded, and returns whether to derive now.
    pub fn is_due_after(&mut self, inputs: &Inputs, now: Time) -> bool {
        (self.is_waiting, self.readings) = (true, self.readings + inputs.samples.len());
        if self.readings >= self.enough || now - self.derived >= MAX_WAIT {
            return true;
        }
        for sample in inputs.samples.iter().filter(|sample| !matches!(sample.signal.entity, Entity::Gpu(_))) {
            self.fresh_until.insert(sample.signal, sample.time + sample.fresh_for);
            self.all_fresh_until = self.all_fresh_until.min(sample.time + sample.fresh_for);
        }
        false
    }

    pub fn on_derived(&mut self, now: Time) {
        (self.derived, self.is_waiting, self.readings, self.all_fresh_until) =
            (now, false, 0, Time::FAR_AHEAD);
        self.fresh_until.clear();
    }
}
