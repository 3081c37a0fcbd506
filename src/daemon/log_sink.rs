//! The sink that is always on: it writes each change to the log.

use tracing::{debug, error, info, warn};
use unstrand_adapters::Sink;
use unstrand_model::change::{Change, Update};
use unstrand_model::journal::{Actor, AuditEntry, AuditEvent};
use unstrand_model::report::{Finding, Recommendation, RecommendationStatus};
use unstrand_model::site::ActionKind;

use crate::show::account::policy_error;
use crate::show::decisions::decisions;
use crate::show::{control, names};

pub(super) struct LogSink;

impl Sink for LogSink {
    fn send(&self, update: &Update) {
        update.changes.iter().for_each(log);
    }
}

fn log(change: &Change) {
    match change {
        Change::FindingOpened(Finding { pattern, entity, stranded_watts, wasted_watts, message, .. }) => {
            info!(pattern, entity, stranded_watts, wasted_watts, "finding open: {message}")
        }
        Change::FindingClosed(Finding { pattern, entity, .. }) => info!(pattern, entity, "finding closed"),
        Change::Recommendations(new) => log_recommendations(new),
        Change::NotJudged(gap) => {
            info!(
                policy = gap.policy,
                entities = names(&gap.entities),
                "not judged: needs {}; {}",
                gap.needs,
                gap.why
            )
        }
        Change::PolicyFailed(failure) => error!(policy = failure.policy, "{}", policy_error(failure)),
        Change::ShadowFailed(failure) => warn!(policy = failure.policy, "{}", policy_error(failure)),
        Change::Mismatch(mismatch) => warn!(entity = mismatch.entity, "{}", mismatch.message),
        Change::Shortfall(short) => {
            warn!(
                feed = short.feed,
                lost = short.lost,
                watts = short.watts,
                "even the lowest caps do not fit"
            )
        }
        Change::AlertRaised(alert) => {
            warn!(alert = alert.kind.to_string(), entities = names(&alert.entities), "{}", alert.message)
        }
        Change::AlertCleared(alert) => {
            info!(alert = alert.kind.to_string(), entities = names(&alert.entities), "alert cleared")
        }
        Change::Audited(entry) => log_entry(entry),
        // These changes are logged through their audit entries and alerts.
        Change::FindingMarked(_) | Change::Status(_) => {}
    }
}

fn log_recommendations(new: &[&Recommendation]) {
    // Recommendations that are being applied are logged through their audit entries.
    let advice = new.iter().copied().filter(|each| each.status != RecommendationStatus::Applying);
    for decision in decisions(&Vec::from_iter(advice.cloned())) {
        let (first, targets) = (decision.first, decision.members.iter().map(|each| &each.target));
        let (kind, targets) = (first.kind.name(), names(&targets.collect::<Vec<_>>()));
        info!(kind, targets, change = decision.change(), "recommended: {}", first.reason);
    }
}

fn log_entry(entry: &AuditEntry) {
    match entry.event {
        AuditEvent::Refused | AuditEvent::Ignored | AuditEvent::Overridden => {
            warn!("{}", control::describe(entry))
        }
        // Caps that share a power budget change on most ticks, so they are logged at debug level. The audit
        // log has every change.
        AuditEvent::Write | AuditEvent::ProtectiveWrite | AuditEvent::Confirmed
            if entry.kind == Some(ActionKind::PowerCap) && entry.by != Actor::Protection.to_string() =>
        {
            debug!("{}", control::describe(entry));
        }
        _ => info!("{}", control::describe(entry)),
    }
}
