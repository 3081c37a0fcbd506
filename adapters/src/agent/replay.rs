//! Rejects agent reports that are duplicated, out of order or replayed, which would pass for fresh readings.

use std::collections::BTreeMap;

use unstrand_model::agent::AgentStatus;
use unstrand_model::time::{Span, Time};

const MAX_BOOTS: usize = 64;

#[derive(Default)]
pub(super) struct ReplayFilter {
    /// The highest uptime seen so far, by boot number.
    uptimes: BTreeMap<u64, i64>,
    /// The boot number of the latest report, and when that report arrived.
    latest: Option<(u64, Time)>,
}

impl ReplayFilter {
    pub fn is_silent(&self, now: Time, timeout: Span) -> bool {
        self.latest.is_none_or(|(_, received)| now - received > timeout)
    }

    /// Whether to accept a report. A later boot has a higher number unless the node's clock was set back, so
    /// a lower number is accepted only after `timeout` without a report.
    pub fn admits(
        &mut self,
        AgentStatus { boot, uptime_ms, .. }: AgentStatus,
        now: Time,
        timeout: Span,
    ) -> bool {
        let is_new = self.uptimes.get(&boot).is_none_or(|&highest| uptime_ms > highest);
        let is_current = self.latest.is_none_or(|(latest, _)| boot >= latest) || self.is_silent(now, timeout);
        if is_new && is_current {
            if self.uptimes.len() >= MAX_BOOTS {
                self.uptimes.pop_first();
            }
            self.uptimes.insert(boot, uptime_ms);
            self.latest = Some((boot, now));
        }
        is_new && is_current
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_recording_never_displaces_a_live_agent_nor_counts_twice() {
        let mut filter = ReplayFilter::default();
        let reports = [
            (0, 5, 10, true),
            (1, 5, 10, false),
            (1, 7, 1, true),
            (2, 5, 11, false),
            (3, 7, 2, true),
            (20, 5, 9, false),
            (20, 6, 1, true),
        ];
        for (second, boot, uptime_ms, is_admitted) in reports {
            let status = AgentStatus { boot, uptime_ms, epoch: 0, sequence: 0, safe_cap: None };
            assert_eq!(
                filter.admits(status, Time(1000 * second), Span::seconds(5)),
                is_admitted,
                "{second} {boot}"
            );
        }
    }
}
