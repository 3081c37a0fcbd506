//! What the daemon is doing to the plant, and has done.

use unstrand_model::journal::{AuditEntry, AuditEvent, Hold};
use unstrand_model::report::Recommendation;
use unstrand_model::site::ActionKind;
use unstrand_model::status::{ControlMode, ControlStatus};
use unstrand_model::units::Watts;

use super::account::{change, label};
use super::{DETAIL, names, section, to_the_second, wrapped};

pub fn status(status: &ControlStatus) -> String {
    let mode = match (&status.stopped, status.mode) {
        (Some(stop), _) => {
            format!("Stopped by {} at {}: values in reach are held safe.", stop.by, to_the_second(stop.since))
        }
        (_, ControlMode::DryRun) => "Dry run: nothing is written.".into(),
        (_, mode) => format!("Acting, in mode {mode}."),
    };
    let standby = status.standby_notice().map(|notice| format!("Nothing is written: {notice}."));
    let mode = match standby {
        Some(standby) if status.stopped.is_some() => format!("{standby}\n{mode}"),
        standby => standby.unwrap_or(mode),
    };
    let describe = |hold: &Hold, from: &str| {
        let limit = hold.limit.map(|limit| format!(", within {}", Watts(limit))).unwrap_or_default();
        format!("{}{from} until {}{limit}, by {}", hold.entity, to_the_second(hold.until), hold.by)
    };
    let holds = status.holds.iter().map(|hold| describe(hold, ""));
    let scheduled = status
        .scheduled_holds
        .iter()
        .map(|its| describe(&its.hold, &format!(" from {}", to_the_second(its.from))));
    let alerts = status.alerts.iter().map(|alert| format!("{}: {}", names(&alert.entities), alert.message));
    let sections = [
        section("Nothing is loosened under", status.freezes.iter().cloned()),
        section("On hold", holds),
        section("Scheduled holds", scheduled),
        section("Alerts", alerts),
    ];
    format!("{mode}\n{}", sections.concat())
}

pub fn waiting(recommendations: &[Recommendation]) -> String {
    if recommendations.is_empty() {
        return "Nothing waits for approval.".into();
    }
    let is_alike = |a: &Recommendation, b: &Recommendation| {
        a.kind == ActionKind::PowerCap
            && (a.kind, a.from, a.to, &a.reason) == (b.kind, b.from, b.to, &b.reason)
    };
    let lines = recommendations.chunk_by(is_alike).map(|alike| {
        let mut places: Vec<_> =
            alike.iter().map(|each| each.target.split("/gpu").next().unwrap_or_default()).collect();
        places.dedup();
        let which = match alike {
            [one] => format!("{} (id {})", one.target, one.id),
            _ => format!("{} GPUs of {}", alike.len(), places.join(", ")),
        };
        format!("{} of {which}: {}; {}", label(alike[0].kind), change(&alike[0]), alike[0].reason)
    });
    section("Waiting for approval", lines)
        + "\nName a node, rack, feed or loop to approve all that waits in it. --json has every id."
}

pub fn log<'a>(entries: impl Iterator<Item = &'a AuditEntry>) -> String {
    entries
        .map(|entry| wrapped("", DETAIL, &format!("{}  {}", to_the_second(entry.time), describe(entry))))
        .collect()
}

pub fn verb(event: AuditEvent) -> &'static str {
    match event {
        AuditEvent::Write => "sets",
        AuditEvent::ProtectiveWrite => "sets at once",
        AuditEvent::Confirmed => "confirms",
        AuditEvent::Cancelled => "cancels",
        AuditEvent::Refused => "refuses",
        AuditEvent::Ignored => "ignores",
        AuditEvent::Overridden => "overrides",
        AuditEvent::FellBack => "takes back",
        AuditEvent::Approved => "approves",
        AuditEvent::Stopped => "stops",
        AuditEvent::Resumed => "resumes",
        AuditEvent::Held => "holds",
        AuditEvent::Rejected => "rejects",
        AuditEvent::Acknowledged => "acknowledges a finding on",
        AuditEvent::Silenced => "silences a finding on",
        AuditEvent::Reopened => "reopens a finding on",
        AuditEvent::Loaded => "loads",
        AuditEvent::Relinquished => "relinquishes",
        AuditEvent::HoldScheduled => "schedules a hold on",
        AuditEvent::FloorYielded => "breaks the floor of",
        AuditEvent::FloorRestored => "restores the floor of",
    }
}

/// Describes an audit entry on one line, without its time.
pub fn describe(entry: &AuditEntry) -> String {
    let verb = verb(entry.event);
    let what = entry.kind.map(|kind| format!("{} of ", label(kind))).unwrap_or_default();
    let number = |value: f64| (value * 100.0).round() / 100.0;
    let from = entry.from.map(|from| format!(" from {}", number(from))).unwrap_or_default();
    let to = entry
        .to
        .map(|to| format!("{from} to {} {}", number(to), entry.unit.as_deref().unwrap_or_default()))
        .unwrap_or_default();
    let why = if entry.why.is_empty() { String::new() } else { format!(": {}", entry.why) };
    format!("{} {verb} {what}{}{to}{why}", entry.by, names(&entry.targets))
}
