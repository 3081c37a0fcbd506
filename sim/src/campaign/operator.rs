//! The simulated operator, who gives a run's stops and holds, and repeats an order until it is stored.

use unstrand_controller::dispatch::Order;
use unstrand_model::status::AlertKind;
use unstrand_model::time::Span;

use crate::faults::{CrashPoint, Episode, Fault};
use crate::harness::Harness;

const RESUMES_LOOPS_AT: Span = Span::minutes(21);
/// It is longer than any episode, and shorter than the error of a wrong clock.
const HOLD_LENGTH: Span = Span::minutes(30);
const REPEAT_INTERVAL: Span = Span::seconds(5);

#[derive(Default)]
pub(super) struct Operator {
    /// The stops and holds that the controller has stored, and that the operator has not ended.
    pub orders_in_force: Vec<Fault>,
    pub has_resumed_a_loop: bool,
}

impl Operator {
    pub fn act(&mut self, harness: &mut Harness) {
        let (elapsed, site) = (harness.plant_io.plant.elapsed(), harness.plant_io.plant.hall.site.clone());
        if elapsed == RESUMES_LOOPS_AT && may_lose_a_record(&harness.plant_io.episodes) {
            self.has_resumed_a_loop = resume_loops(harness);
        }
        for episode in harness.plant_io.episodes.clone() {
            let stored = harness.stored_orders();
            let (is_stored, order, end) = match episode.fault {
                Fault::Stop => (stored.stopped.is_some(), Order::Stop, Order::Resume(None)),
                Fault::Hold(rack) => {
                    let entity = site[rack].id.to_string();
                    let end = Order::Resume(Some(entity.clone()));
                    (!stored.holds.is_empty(), Order::Hold { entity, span: HOLD_LENGTH, limit: None }, end)
                }
                _ => continue,
            };
            let (is_wanted, was_given) =
                (episode.is_on(elapsed), self.orders_in_force.contains(&episode.fault));
            self.orders_in_force.retain(|&fault| fault != episode.fault);
            self.orders_in_force.extend((is_wanted && (is_stored || was_given)).then_some(episode.fault));
            // An order that was stored once is not given again, so that its loss would show.
            let is_due = if is_wanted { !is_stored && !was_given } else { is_stored };
            if is_due && harness.is_in_control() && elapsed.0 % REPEAT_INTERVAL.0 == 0 {
                _ = harness.order(if is_wanted { &order } else { &end });
            }
        }
    }
}

/// Whether a crash may keep a protective write out of the journal. After its restart the controller cannot
/// tell such a write from a manual override, so it stops controlling that loop.
fn may_lose_a_record(episodes: &[Episode]) -> bool {
    let is_disk_full = |kill: &Episode| {
        episodes.iter().any(|other| {
            other.fault == Fault::DiskFull && other.from <= kill.until && kill.from <= other.until
        })
    };
    episodes.iter().any(|episode| match episode.fault {
        Fault::ControllerKilled(moment) => moment == CrashPoint::BeforeJournal || is_disk_full(episode),
        _ => false,
    })
}

/// Resumes each loop that has an `Overridden` alert, as an operator would. Returns whether any was resumed.
fn resume_loops(harness: &mut Harness) -> bool {
    let alerts = harness.alerts().into_iter();
    let loops: Vec<_> =
        alerts.filter(|alert| alert.kind == AlertKind::Overridden).flat_map(|alert| alert.entities).collect();
    loops.into_iter().filter(|name| harness.order(&Order::Resume(Some(name.clone()))).is_ok()).count() > 0
}
