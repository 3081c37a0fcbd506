//! From one site file to the next, so that no order is lost and no loosened value is left behind.

use std::collections::BTreeSet;

use unstrand_model::entity::Entity;
use unstrand_model::journal::{AuditEntry, AuditEvent, Stop};
use unstrand_model::site::Site;
use unstrand_model::time::Time;
use unstrand_model::version::Version;
use unstrand_model::wiring::Route;

use super::{Dispatcher, UNSTRAND};

impl Dispatcher {
    /// Before a reload: like a stop that is not remembered, for these alone.
    pub fn let_go(&mut self, entities: BTreeSet<Entity>) {
        self.let_go = entities;
    }

    pub fn objection_to_reload(&self, site: &Site, next: &Site) -> Option<String> {
        // An agent returns to its safe cap by itself.
        let stuck = self.points.iter().find(|point| {
            point.pending.is_some()
                && point.route != Route::Agent
                && self.let_go.contains(&point.signal.entity)
        });
        if let Some(hold) = self
            .orders
            .holds
            .iter()
            .find(|hold| site.entity(&hold.entity).is_some() && next.entity(&hold.entity).is_none())
        {
            Some(format!(
                "{0} is on hold, and the new file has no such id; `unstrand resume {0}` first",
                hold.entity
            ))
        } else if let Some(point) = stuck {
            Some(format!(
                "{} has not confirmed its safe value; mend the device, or restart the daemon to give it up",
                site.signal_name(point.signal)
            ))
        } else {
            (self.journal.failure.is_some() || !self.is_journalled())
                .then(|| "operators' orders cannot be stored now; mend the data folder's disk".into())
        }
    }

    /// What was on hold may go by another id now, and nothing tells which.
    pub(super) fn stop_for_lost_holds(&mut self, site: &Site, now: Time) {
        let can_write = self.can_write();
        let lost = self.orders.holds.extract_if(.., |hold| can_write && site.entity(&hold.entity).is_none());
        for hold in lost.filter(|hold| hold.until > now) {
            let why =
                "it is on hold, but the site file no longer has it; hold what took its place, and resume";
            self.journal.note(AuditEntry::new(now, AuditEvent::Stopped, UNSTRAND, vec![hold.entity], why));
            self.orders.stopped.get_or_insert(Stop { since: now, by: UNSTRAND.into() });
        }
    }

    /// Adds to the audit log.
    pub fn note_loaded(&mut self, now: Time, name: &str, version: Option<Version>, why: &str) {
        let entry = AuditEntry::new(now, AuditEvent::Loaded, UNSTRAND, vec![name.into()], why);
        self.journal.note(AuditEntry { policy_version: version, ..entry });
    }
}
