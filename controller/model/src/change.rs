//! The stream of changes that every sink reads. A plant in steady state produces no changes.

use std::collections::HashSet;
use std::hash::Hash;
use std::sync::Arc;

use crate::journal::AuditEntry;
use crate::report::{Abstention, FeedShortfall, Finding, MeterMismatch, PolicyError, Recommendation, Report};
use crate::status::{Alert, AlertKind, ControlStatus};
use crate::time::Time;

/// The state after one step of the daemon, and the changes that the step made.
pub struct Update<'a> {
    pub time: Time,
    /// `None` before the first tick, when an empty report would wrongly suggest that there are no findings.
    pub report: Option<&'a Arc<Report>>,
    pub status: &'a Arc<ControlStatus>,
    pub changes: &'a [Change<'a>],
    /// While the daemon exits it acts as on a stop, so what vanishes from the results then has not really ended.
    pub is_exiting: bool,
}

pub enum Change<'a> {
    FindingOpened(&'a Finding),
    FindingClosed(&'a Finding),
    /// The finding was acknowledged, silenced or reopened.
    FindingMarked(&'a Finding),
    /// A recommendation began, ended or changed its status. The list holds only those that began.
    Recommendations(Vec<&'a Recommendation>),
    NotJudged(&'a Abstention),
    PolicyFailed(&'a PolicyError),
    ShadowFailed(&'a PolicyError),
    Mismatch(&'a MeterMismatch),
    Shortfall(&'a FeedShortfall),
    AlertRaised(&'a Alert),
    AlertCleared(&'a Alert),
    /// The mode, the stop, the holds, the alerts or the Lease differ from before.
    Status(&'a ControlStatus),
    Audited(&'a AuditEntry),
}

/// The recommendations from `since` on count as new.
pub fn between_reports<'a>(before: &'a Report, after: &'a Report, since: Time) -> Vec<Change<'a>> {
    let identity = |finding: &'a Finding| (&finding.policy, &finding.pattern, &finding.entity, finding.since);
    let marks =
        |each: &'a Finding| (identity(each), [&each.acknowledged, &each.silenced].map(Option::as_ref));
    let was_open: HashSet<_> = before.findings.iter().map(identity).collect();
    let mut changes = Vec::from_iter(added(&before.findings, &after.findings, marks).map(|finding| {
        if was_open.contains(&identity(finding)) {
            Change::FindingMarked(finding)
        } else {
            Change::FindingOpened(finding)
        }
    }));
    changes.extend(added(&after.findings, &before.findings, identity).map(Change::FindingClosed));

    let statuses = |report: &'a Report| report.recommendations.iter().map(|each| (&each.id, each.status));
    if statuses(before).ne(statuses(after)) {
        changes.push(Change::Recommendations(
            after.recommendations.iter().filter(|each| each.since >= since).collect(),
        ));
    }
    let gaps = added(&before.abstained, &after.abstained, |gap| (&gap.policy, &gap.needs, &gap.why));
    changes.extend(gaps.map(Change::NotJudged));
    changes.extend(new_errors(&before.policy_errors, &after.policy_errors).map(Change::PolicyFailed));
    changes.extend(added(&before.mismatches, &after.mismatches, |each| &each.entity).map(Change::Mismatch));
    changes.extend(added(&before.shortfalls, &after.shortfalls, |each| &each.feed).map(Change::Shortfall));
    changes
}

pub fn between_statuses<'a>(
    before: &'a ControlStatus,
    after: &'a ControlStatus,
) -> impl Iterator<Item = Change<'a>> {
    let raised = added(&before.alerts, &after.alerts, |alert| (&alert.message, &alert.entities));
    // When a second reload is refused for another reason, the first alert has not been cleared.
    let cleared = added(&after.alerts, &before.alerts, |alert| {
        (alert.kind, (alert.kind != AlertKind::Reload).then_some(&alert.message))
    });
    let status = (before != after).then_some(Change::Status(after));
    raised.map(Change::AlertRaised).chain(cleared.map(Change::AlertCleared)).chain(status)
}

/// The errors in `after` that are not in `before`. An error whose message or entities vary from tick to tick
/// counts as new only once.
pub fn new_errors<'a>(
    before: impl IntoIterator<Item = &'a PolicyError>,
    after: impl IntoIterator<Item = &'a PolicyError>,
) -> impl Iterator<Item = &'a PolicyError> {
    added(before, after, |failure| (&failure.policy, failure.error.line, failure.entities.is_empty()))
}

/// The items of `after` whose key no item of `before` has.
pub fn added<'a, T: 'a, K: Eq + Hash>(
    before: impl IntoIterator<Item = &'a T>,
    after: impl IntoIterator<Item = &'a T>,
    key: impl Fn(&'a T) -> K,
) -> impl Iterator<Item = &'a T> {
    let known: HashSet<_> = before.into_iter().map(&key).collect();
    after.into_iter().filter(move |&item| !known.contains(&key(item)))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::report::{Mark, RecommendationStatus};

    fn report() -> Report {
        let since = "2026-01-01T00:00:00Z";
        let finding = json!({ "pattern": "X", "entity": "f", "policy": "p", "message": "", "since": since,
            "confirmed": since, "stranded_watts": 1.0, "evidence": [] });
        let advice = json!({ "id": "1", "kind": "flow", "target": "c", "to": 1.0, "unit": "", "status": "proposed",
            "policy": "p", "reason": "", "gain": "", "since": since });
        Report {
            findings: vec![serde_json::from_value(finding).unwrap()],
            recommendations: vec![serde_json::from_value(advice).unwrap()],
            ..Report::default()
        }
    }

    #[test]
    fn a_finding_opens_is_marked_and_closes_but_its_watts_are_no_change() {
        let (none, open, mut later) = (Report::default(), report(), report());
        let changes = |before, after| between_reports(before, after, Time::LONG_AGO);
        assert!(
            matches!(&changes(&none, &open)[..], [Change::FindingOpened(_), Change::Recommendations(new)] if new.len() == 1)
        );
        assert!(
            matches!(&changes(&open, &none)[..], [Change::FindingClosed(_), Change::Recommendations(new)] if new.is_empty())
        );

        later.findings[0].stranded_watts = Some(2.0);
        assert!(between_reports(&open, &later, Time::FAR_AHEAD).is_empty());
        later.findings[0].silenced =
            Some(Mark { by: "a".into(), note: String::new(), time: Time(0), until: None });
        later.recommendations[0].status = RecommendationStatus::Rejected;
        let changes = between_reports(&open, &later, Time::FAR_AHEAD);
        assert!(
            matches!(&changes[..], [Change::FindingMarked(_), Change::Recommendations(new)] if new.is_empty())
        );
    }
}
