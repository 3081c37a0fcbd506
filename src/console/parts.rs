//! What many views are made of.

use maud::{Markup, Render, html};
use unstrand_controller::entity::Entity;
use unstrand_controller::report::Finding;
use unstrand_controller::signal::Signal;

use super::{Page, ROWS, View};
use crate::show::indices::Figure;

const NAMES_SHOWN: usize = 6;

/// The only two colours. Each has a sign and words of its own.
pub fn alarm(text: impl Render) -> Markup {
    html! { span.flag.alarm { (text) } }
}

pub fn warning(text: impl Render) -> Markup {
    html! { span.flag.warning { (text) } }
}

pub fn panel(title: impl Render, body: Markup) -> Markup {
    html! { section.panel { h2 { (title) } (body) } }
}

pub fn empty(text: &str) -> Markup {
    html! { p.muted { (text) } }
}

pub fn working() -> Markup {
    empty("This is being worked out from history.")
}

pub fn tile(name: &str, value: impl Render, detail: impl Render) -> Markup {
    html! { .tile { h2 { (name) } strong { (value) } p { (detail) } } }
}

/// A title that starts with `>` heads numbers. Without rows, it says `instead`.
pub fn table<const N: usize>(
    titles: [&str; N],
    rows: impl IntoIterator<Item = [Markup; N]>,
    instead: &str,
) -> Markup {
    let (mut rows, class) =
        (rows.into_iter().peekable(), |column: usize| titles[column].starts_with('>').then_some("number"));
    if rows.peek().is_none() {
        return empty(instead);
    }
    html! {
        .scroll tabindex="0" {
            table {
                thead { tr { @for (column, title) in titles.iter().enumerate() { th class=[class(column)] { (title.trim_start_matches('>')) } } } }
                tbody { @for row in rows { tr { @for (column, cell) in row.iter().enumerate() { td class=[class(column)] { (cell) } } } } }
            }
        }
    }
}

pub fn figures(figures: Vec<Figure>) -> Markup {
    html! { dl.figures { @for Figure { name, value, detail } in figures { dt { (name) } dd { strong { (value) } " " (detail) } } } }
}

/// A mark on a gauge, at a share of its length.
pub fn at(class: &str, share: f64) -> Markup {
    html! { @if share.is_finite() { i class=(class) style=(format!("--at:{:.1}%", (share * 100.0).clamp(0.0, 100.0))) {} } }
}

/// The script asks for a name and a note, and then posts the order with the `data-ids` around the button.
pub fn order(verb: &str, label: &str, question: &str, usual_span: Option<&str>) -> Markup {
    html! { button type="button" class=(verb) data-order=(verb) data-question=(question) data-for=[usual_span] { (label) } }
}

impl Page<'_> {
    /// Each option is a value and its label.
    pub(super) fn switch(&self, name: &str, key: &str, chosen: &str, options: &[(&str, &str)]) -> Markup {
        html! {
            .switch role="group" aria-label=(name) {
                @for &(value, label) in options {
                    a href=(self.with(key, value)) aria-current=[(value == chosen).then_some("true")] { (label) }
                }
            }
        }
    }

    /// The chosen page of a list, and the links to its neighbours.
    pub(super) fn paged<'a, T>(&self, all: &'a [T]) -> (&'a [T], Markup) {
        let last = all.len().div_ceil(ROWS).max(1);
        let page =
            self.choice.get("page").and_then(|page| page.parse().ok()).unwrap_or(1_usize).clamp(1, last);
        let (start, end) = ((page - 1) * ROWS, all.len().min(page * ROWS));
        let links = html! {
            @if last > 1 {
                p.pager {
                    span.muted { (start + 1) " to " (end) " of " (all.len()) }
                    @if page > 1 { a href=(self.with("page", &(page - 1).to_string())) { "Previous" } }
                    @if page < last { a href=(self.with("page", &(page + 1).to_string())) { "Next" } }
                }
            }
        };
        (&all[start..end], links)
    }

    /// An id, which leads to where its entity is shown.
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

    /// One for each of these signals that anything supplies.
    pub(super) fn tiles(&self, entity: Entity, facts: &[(&str, Signal)]) -> Markup {
        html! {
            .tiles {
                @for (name, id) in facts.iter().map(|(name, signal)| (name, signal.of(entity))) {
                    @if self.snapshot.reading(id).is_some() { (tile(name, self.value(id), "")) }
                }
            }
        }
    }

    pub(super) fn unjudged(&self) -> Markup {
        html! {
            @if !self.snapshot.report.abstained.is_empty() {
                p { a href=(View::Health.link(&[])) { (warning("Some patterns cannot be judged now")) } }
            }
        }
    }

    pub(super) fn entities(&self, names: &[impl AsRef<str>]) -> Markup {
        list(names, |name| self.entity(name))
    }

    /// What an operator should know of an entity beside its readings: alarms, holds, doubts and findings.
    pub(super) fn remarks(&self, entity: Entity) -> Markup {
        let (name, report) = (self.site().name_of(entity), &self.snapshot.report);
        let findings = report
            .findings
            .iter()
            .filter(|each| each.entity == name && each.is_on(entity.kind()) && each.silenced.is_none());
        html! {
            @if self.good(Signal::Alarm.of(entity)).is_some_and(|flag| flag != 0.0) { (alarm("alarm")) " " }
            @if self.good(Signal::Maintenance.of(entity)).is_some_and(|flag| flag != 0.0) { (warning("on hold")) " " }
            @if report.mismatches.iter().any(|each| each.entity == name) { a href=(View::Health.link(&[])) { (warning("doubted reading")) } " " }
            (tags(findings))
        }
    }
}

pub fn tags<'a>(findings: impl Iterator<Item = &'a Finding>) -> Markup {
    html! { @for finding in findings { a.tag href=(View::Finding.link(&[("id", &finding.id)])) { (finding.pattern) } " " } }
}

/// The first few, and how many more.
pub fn list(names: &[impl AsRef<str>], show: impl Fn(&str) -> Markup) -> Markup {
    html! {
        @for (index, name) in names.iter().take(NAMES_SHOWN).enumerate() { @if index > 0 { ", " } (show(name.as_ref())) }
        @if names.len() > NAMES_SHOWN { " and " (names.len() - NAMES_SHOWN) " more" }
    }
}

pub fn text(text: impl Render) -> Markup {
    text.render()
}
