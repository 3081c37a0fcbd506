//! What people are told of: alerts, urgent findings, and changes that have waited too long for approval.

use std::collections::BTreeMap;

use serde::Serialize;
use unstrand_model::report::{RecommendationStatus, Severity};
use unstrand_model::site::ActionKind;
use unstrand_model::status::AlertKind;
use unstrand_model::time::{Span, Time};

use super::Results;
use crate::web::{Url, below};

/// What makes a notice the same one from its opening to its end. These field names are public: add, but never rename.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(super) struct Identity {
    /// `alert`, `finding` or `approval`.
    pub r#type: String,
    /// An alert's kind, a finding's pattern, or the kind of action that waits.
    pub name: String,
    pub entity: String,
    pub severity: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub policy: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub(super) struct Details {
    pub message: String,
    pub since: Time,
    pub link: String,
    /// A finding that an operator has silenced is not announced, and has not ended either.
    #[serde(skip)]
    pub is_silenced: bool,
}

pub(super) type Notices = BTreeMap<Identity, Details>;

/// All that is open now. Alerts carry no time, so each is dated now.
pub(super) fn open(results: &Results, approval_wait: Span, console: &Url) -> Notices {
    let (mut notices, now) = (Notices::new(), results.time);
    let mut add = |identity, message: &str, since, link: Url, is_silenced| {
        let details = Details { message: String::new(), since, link: link.into(), is_silenced };
        let known = &mut notices.entry(identity).or_insert(details).message;
        *known += &format!("{}{message}", if known.is_empty() { "" } else { "\n" });
    };
    let identity = |r#type: &str, name: &str, entity: &str, severity: Severity| Identity {
        r#type: r#type.into(),
        name: name.into(),
        entity: entity.into(),
        severity: severity.to_string(),
        policy: None,
    };
    for alert in &results.status.alerts {
        for entity in &alert.entities {
            let identity = identity("alert", alert.kind.into(), entity, severity(alert.kind));
            add(identity, &alert.message, now, below(console, "/health"), false);
        }
    }
    for finding in results.report.findings.iter().filter(|finding| finding.severity > Severity::Info) {
        let mut link = below(console, "/finding");
        link.query_pairs_mut().append_pair("id", &finding.id);
        let identity = Identity {
            policy: Some(finding.policy.clone()),
            ..identity("finding", &finding.pattern, &finding.entity, finding.severity)
        };
        add(identity, &finding.message, finding.since, link, finding.silenced.is_some());
    }
    for &kind in ActionKind::ALL {
        let mut overdue = results.report.recommendations.iter().filter(|its| {
            its.kind == kind
                && its.status == RecommendationStatus::AwaitingApproval
                && now - its.since >= approval_wait
        });
        let Some(first) = overdue.next() else { continue };
        let others = Some(overdue.count()).filter(|&more| more > 0).map(|more| format!(" and {more} more"));
        let message = format!(
            "a change of {} for {}{} has waited over {approval_wait} for approval; `unstrand approve` lists all that wait",
            kind.name(),
            first.target,
            others.unwrap_or_default()
        );
        let identity = identity("approval", kind.name(), "site", Severity::Warning);
        add(identity, &message, first.since, below(console, "/recommendations"), false);
    }
    notices
}

/// An alert is critical if equipment or load may be in danger.
fn severity(kind: AlertKind) -> Severity {
    use AlertKind::*;
    match kind {
        Limit | DewPoint | Redundancy | Alarm | Leak | Temperature | NotSafe | OtherController => {
            Severity::Critical
        }
        Journal | Refused | Ignored | Overridden | OutOfWrites | Agent | Heartbeat | Scheduler | Reload
        | Lease | Sensor | Overload | Restart | Policy | Floor | FallBack => Severity::Warning,
    }
}
