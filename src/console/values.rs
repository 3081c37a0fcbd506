//! Renders readings. Only a good reading appears as a plain number; the others are visibly marked.

use maud::{Markup, html};
use unstrand_model::entity::Entity;
use unstrand_model::reading::Reading;
use unstrand_model::signal::{Signal, SignalId};
use unstrand_model::time::Time;
use unstrand_model::units::Dimension;

use super::parts::tile;
use super::{Page, View};
use crate::show::clock;

impl Page<'_> {
    pub(super) fn good(&self, id: SignalId) -> Option<f64> {
        self.snapshot.reading(id)?.value()
    }

    pub(super) fn is_set(&self, flag: SignalId) -> bool {
        self.good(flag).is_some_and(|value| value != 0.0)
    }

    /// A signal's reading, as a link to the signal's history.
    pub(super) fn value(&self, id: SignalId) -> Markup {
        let Some(reading) = self.snapshot.reading(id) else { return none() };
        html! {
            a.value href=(View::History.link(&[("signal", &self.site().signal_name(id))])) { (self.reading(id, reading)) }
        }
    }

    fn reading(&self, id: SignalId, reading: Reading) -> Markup {
        html! {
            @match reading {
                Reading::Good { value, .. } => (self.look.show(id.signal, value)),
                Reading::Stale { last, time } => span.stale {
                    s { (self.look.show(id.signal, last)) } " stale, " (self.age(time))
                },
                Reading::Faulty { fault, .. } => span.stale title=(fault) { (reading.quality().name()) " reading" },
                Reading::NeverSeen => span.stale { "no reading" },
            }
        }
    }

    pub(super) fn age(&self, time: Time) -> String {
        Dimension::Duration.show((self.snapshot.time - time).as_seconds().max(1.0))
    }

    pub(super) fn ago(&self, time: Time) -> Markup {
        html! { time datetime=(time) title={ (clock(time)) " UTC" } { (self.age(time)) " ago" } }
    }

    /// A tile for each of these signals that is available for the entity.
    pub(super) fn tiles(&self, entity: Entity, facts: &[(&str, Signal)]) -> Markup {
        html! {
            .tiles {
                @for (name, id) in facts.iter().map(|(name, signal)| (name, signal.of(entity))) {
                    @if self.snapshot.reading(id).is_some() { (tile(name, self.value(id), "")) }
                }
            }
        }
    }
}

/// The placeholder for a value that is not available.
pub fn none() -> Markup {
    html! { span.muted { "–" } }
}

pub fn or_none(text: Option<impl ToString>) -> Markup {
    text.map_or_else(none, |text| html! { (text.to_string()) })
}
