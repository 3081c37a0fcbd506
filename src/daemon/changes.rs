//! Logs what differs between two reports, so that a steady plant gives a quiet log.

use std::collections::HashSet;
use std::hash::Hash;

use tracing::{debug, error, info, warn};
use unstrand_controller::policy::PolicyStatus;
use unstrand_model::journal::{AuditEntry, AuditEvent};
use unstrand_model::report::{Finding, PolicyError, Report};
use unstrand_model::site::ActionKind;
use unstrand_model::status::ControlStatus;
use unstrand_model::time::Time;
use unstrand_model::version::Version;

use crate::show::account::policy_error;
use crate::show::decisions::decisions;
use crate::show::{control, names};

/// The recommendations from `since` on are the new ones.
pub(super) fn log<'a>(before: &'a Report, after: &'a Report, since: Time) {
    let identity = |finding: &'a Finding| (&finding.policy, &finding.pattern, &finding.entity, finding.since);
    for finding in added(&before.findings, &after.findings, identity) {
        let Finding { pattern, entity, stranded_watts, wasted_watts, .. } = finding;
        info!(pattern, entity, stranded_watts, wasted_watts, "finding open: {}", finding.message);
    }
    for Finding { pattern, entity, .. } in added(&after.findings, &before.findings, identity) {
        info!(pattern, entity, "finding closed");
    }
    // What is carried out is logged as that happens.
    let new = after.recommendations.iter().filter(|each| each.since >= since);
    let new: Vec<_> = new.filter(|each| each.status != "applying").cloned().collect();
    for decision in decisions(&new) {
        let (first, targets) = (decision.first, decision.members.iter().map(|each| &each.target));
        let (kind, targets) = (first.kind.name(), names(&targets.collect::<Vec<_>>()));
        info!(kind, targets, change = decision.change(), "recommended: {}", first.reason);
    }
    for gap in added(&before.abstained, &after.abstained, |gap| (&gap.policy, &gap.needs, &gap.why)) {
        info!(
            policy = gap.policy,
            entities = names(&gap.entities),
            "not judged: needs {}; {}",
            gap.needs,
            gap.why
        );
    }
    for failure in added(&before.policy_errors, &after.policy_errors, error_identity) {
        error!(policy = failure.policy, "{}", policy_error(failure));
    }
    for mismatch in added(&before.mismatches, &after.mismatches, |mismatch| &mismatch.entity) {
        warn!(entity = mismatch.entity, "{}", mismatch.message);
    }
    for short in added(&before.shortfalls, &after.shortfalls, |short| &short.feed) {
        warn!(feed = short.feed, lost = short.lost, watts = short.watts, "even the lowest caps do not fit");
    }
}

/// Each policy that runs in another version than before, or no longer, with that version and what happened.
pub(super) fn of_policies<'a>(
    before: &'a [PolicyStatus],
    after: &'a [PolicyStatus],
) -> impl Iterator<Item = (&'a str, Option<Version>, &'static str)> {
    let loaded = added(before, after, |policy| (&policy.name, &policy.version))
        .filter(|policy| policy.version.is_some());
    let removed = added(after, before, |policy| &policy.name)
        .map(|policy| (&*policy.name, None, "the policy was removed"));
    loaded.map(|policy| (&*policy.name, policy.version.clone(), "the policy is new or edited")).chain(removed)
}

pub(super) fn log_shadows(before: &[PolicyStatus], after: &[PolicyStatus]) {
    let [before, after] = [before, after].map(|policies| {
        policies
            .iter()
            .flat_map(|policy| &policy.shadow)
            .flat_map(|shadow| &shadow.policy_errors)
            .collect::<Vec<_>>()
    });
    for failure in added(&before, &after, |&failure| error_identity(failure)) {
        warn!(policy = failure.policy, "{}", policy_error(failure));
    }
}

pub(super) fn log_entry(entry: &AuditEntry) {
    match entry.event {
        AuditEvent::Refused | AuditEvent::Ignored | AuditEvent::Overridden => {
            warn!("{}", control::describe(entry))
        }
        // Shared caps move on most ticks. The audit log has them all.
        AuditEvent::Write | AuditEvent::ProtectiveWrite | AuditEvent::Confirmed
            if entry.kind == Some(ActionKind::PowerCap) && entry.by != "protection" =>
        {
            debug!("{}", control::describe(entry));
        }
        _ => info!("{}", control::describe(entry)),
    }
}

pub(super) fn log_alerts(before: &ControlStatus, after: &ControlStatus) {
    for alert in added(&before.alerts, &after.alerts, |alert| (&alert.message, &alert.entities)) {
        warn!(alert = alert.kind, entities = names(&alert.entities), "{}", alert.message);
    }
    for alert in added(&after.alerts, &before.alerts, |alert| {
        (&alert.kind, (alert.kind != "reload").then_some(&alert.message))
    }) {
        info!(alert = alert.kind, entities = names(&alert.entities), "alert cleared");
    }
}

/// It leaves out the message and the entities, so that an error is logged once while those vary.
fn error_identity(failure: &PolicyError) -> impl Eq + Hash {
    (&failure.policy, failure.error.line, failure.entities.is_empty())
}

fn added<'a, T, K: Eq + Hash>(
    before: &'a [T],
    after: &'a [T],
    key: impl Fn(&'a T) -> K,
) -> impl Iterator<Item = &'a T> {
    let known: HashSet<_> = before.iter().map(&key).collect();
    after.iter().filter(move |&item| !known.contains(&key(item)))
}
