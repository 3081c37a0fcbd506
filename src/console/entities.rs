//! Links to entities, and the status labels shown beside them.

use maud::{Markup, html};
use unstrand_model::entity::Entity;
use unstrand_model::report::Finding;
use unstrand_model::signal::Signal;

use super::parts::{alarm, list, warning};
use super::{Page, View};

impl Page<'_> {
    /// An entity's id, as a link to the page that shows the entity.
    pub(super) fn entity(&self, name: &str) -> Markup {
        let site = self.site();
        let link = site.entity(name).map(|entity| match entity {
            Entity::Feed(_) => View::Power.link(&[("feed", name)]),
            Entity::CoolingLoop(_) => View::Cooling.link(&[("loop", name)]),
            Entity::Rack(_) => View::Floor.link(&[("rack", name)]),
            Entity::Node(_) => View::Floor.link(&[("node", name)]),
            Entity::Gpu(gpu) => View::Floor.link(&[("node", &site.node_of(gpu).id)]),
            Entity::Site | Entity::Job(_) => View::Overview.link(&[]),
        });
        html! { @match link { Some(link) => a href=(link) { (name) }, None => (name) } }
    }

    pub(super) fn entities(&self, names: &[impl AsRef<str>]) -> Markup {
        list(names, |name| self.entity(name))
    }

    /// The labels shown beside an entity: alarms, holds, doubted readings and findings.
    pub(super) fn remarks(&self, entity: Entity) -> Markup {
        let (name, report) = (self.site().name_of(entity), &self.snapshot.report);
        let findings = report
            .findings
            .iter()
            .filter(|each| each.entity == name && each.is_on(entity.kind()) && each.silenced.is_none());
        html! {
            @if self.is_set(Signal::Alarm.of(entity)) { (alarm("alarm")) " " }
            @if self.is_set(Signal::Leak.of(entity)) { (alarm("leak")) " " }
            @if self.is_set(Signal::Maintenance.of(entity)) { (warning("on hold")) " " }
            @if report.mismatches.iter().any(|each| each.entity == name) { a href=(View::Health.link(&[])) { (warning("doubted reading")) } " " }
            (tags(findings))
        }
    }

    /// An entity's labels, and its readings of the site's own signals.
    pub(super) fn own_facts(&self, entity: Entity) -> Markup {
        html! {
            .own {
                @for (name, value) in self.site().labels_of(entity) { span.fact { span.muted { (name) } " " (value) } " " }
                (self.own_readings(entity))
            }
        }
    }

    pub(super) fn own_readings(&self, entity: Entity) -> Markup {
        let own = self.site().signals.own().iter().map(|signal| signal.of(entity));
        html! {
            @for id in own.filter(|&id| self.snapshot.reading(id).is_some()) {
                " " span.fact { span.muted { (id.signal.name()) } " " (self.value(id)) }
            }
        }
    }
}

pub fn tags<'a>(findings: impl Iterator<Item = &'a Finding>) -> Markup {
    html! { @for finding in findings { a.tag href=(View::Finding.link(&[("id", &finding.id)])) { (finding.pattern) } " " } }
}
