//! What the controller recommends, and in a dry run, every write that it would have made.

use indexmap::IndexMap;
use maud::{Markup, html};
use unstrand_model::report::{Recommendation, Report};
use unstrand_model::time::Time;

use crate::show::account::{change, label};
use crate::show::{clock, names};

pub struct Writes {
    /// Each recommendation with the time at which it ended, or `None` if it is still active.
    pub all: Vec<(Recommendation, Option<Time>)>,
    /// Whether the store has already dropped the period's oldest recommendations.
    pub is_cut_short: bool,
    /// Whether anything was really written in the period.
    pub has_acted: bool,
}

pub fn would_be(writes: &Writes) -> Markup {
    html! {
        section #writes {
            h2 { (if writes.has_acted { "What it recommended" } else { "Writes that it would have made" }) }
            @if writes.all.is_empty() {
                p { "None in this period." }
            } @else {
                @if writes.has_acted {
                    p { "Each has passed the safety guard. " code { "unstrand audit" } " lists what was written." }
                } @else {
                    p {
                        "Each has passed the safety guard, and none was sent. Since nothing moved, each starts from the plant as it was. "
                        "Cooling would be changed toward these values in small steps."
                    }
                }
                @if writes.is_cut_short { p.caution { "The store no longer holds the oldest of this period. Ask for a shorter one." } }
                (listed(writes.all.iter().map(|(write, ended)| (write, *ended))))
            }
        }
    }
}

pub fn recommended_at_end(report: &Report) -> Markup {
    html! {
        @if !report.recommendations.is_empty() {
            section {
                h2 { "Settings recommended at the end of the period" }
                (listed(report.recommendations.iter().map(|each| (each, None))))
            }
        }
    }
}

/// Recommendations that differ only in their target share a row.
fn listed<'a>(all: impl Iterator<Item = (&'a Recommendation, Option<Time>)>) -> Markup {
    let mut rows: IndexMap<_, Vec<&str>> = IndexMap::new();
    for (each, ended) in all {
        rows.entry((each.since, each.kind, change(each), ended, &each.reason))
            .or_default()
            .push(&each.target);
    }
    rows.sort_by(|a, _, b, _| (a.0, a.1).cmp(&(b.0, b.1)));
    html! {
        table {
            thead { tr { th { "From (UTC)" } th { "What" } th { "Change" } th { "Why" } } }
            tbody {
                @for ((since, kind, change, ended, reason), targets) in rows {
                    tr {
                        td { (clock(since)) br; span.muted { (ended.map_or("still stands".into(), |time| format!("until {}", clock(time)))) } }
                        td {
                            @if names(&targets) == targets.join(", ") {
                                (label(kind)) " of " (names(&targets))
                            } @else {
                                details { summary { (label(kind)) " of " (names(&targets)) } (targets.join(", ")) }
                            }
                        }
                        td { (change.replace("->", "→")) }
                        td { (reason) }
                    }
                }
            }
        }
    }
}
