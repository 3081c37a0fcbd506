//! The power tree.

use maud::{Markup, html};
use unstrand_model::entity::{Entity, EntityKind, FeedId};
use unstrand_model::signal::Signal;
use unstrand_model::site::Site;
use unstrand_model::units::Watts;

use super::parts::{alarm, at, panel, table, warning};
use super::values::or_none;
use super::{Drawn, Page, View, overview};
use crate::charts::{self, figure};

/// A gauge runs to this multiple of the limit, so that an overload shows.
const SCALE: f64 = 1.1;

pub fn draw(page: &Page) -> Drawn {
    let site = page.site();
    let chosen = match page.choice.get("feed").map(|name| site.find(name, &[EntityKind::Feed])).transpose()? {
        Some(Entity::Feed(feed)) => Some(feed),
        _ => None,
    };
    let mut tree = Vec::new();
    chosen
        .map_or_else(|| site.root_feeds().collect(), |feed| vec![feed])
        .into_iter()
        .for_each(|top| descend(site, top, 0, &mut tree));
    let (shown, pager) = page.paged(&tree);
    let titles = [
        "Feed",
        "Load against limit",
        ">Draw",
        ">Worst case",
        ">Static cap",
        ">Limit",
        ">Headroom",
        "Remarks",
    ];
    let title = chosen.map_or("Power".into(), |feed| format!("Power: {}", site[feed].id));
    let used = page
        .extra
        .assessment
        .as_ref()
        .filter(|_| chosen.is_none())
        .and_then(|assessment| charts::feeds(&assessment.feeds, assessment.peaks));
    let body = html! {
        .heading {
            h1 { (title) }
            @if let Some(feed) = chosen {
                p { a href=(View::Power.link(&[])) { "The whole tree" } @for above in site.upstream(feed).skip(1) { " · " (page.entity(&site[above].id)) } }
            }
            p.legend.muted {
                span { i.key.drawn {} "draw" } span { i.key.worst {} "worst case: a partner lost, on the worst phase" }
                span { i.key.static {} "static cap" } span { i.key.limit {} "limit" }
            }
        }
        section.panel { (table(titles, shown.iter().map(|&(feed, depth)| row(page, feed, depth)), "The site file lists no feed.")) (pager) }
        @if let Some(feed) = chosen.filter(|&feed| !site[feed].own_racks.is_empty()) {
            (panel("Racks on it", html! { p { @for &rack in &site[feed].own_racks { (page.entity(&site[rack].id)) " " } } }))
        }
        @if used.is_some() { (panel("Used and allowed", html! { p.muted { (overview::period(page)) } (figure(used)) })) }
    };
    Ok((title, body))
}

fn descend(site: &Site, feed: FeedId, depth: usize, tree: &mut Vec<(FeedId, usize)>) {
    tree.push((feed, depth));
    site[feed].children.iter().for_each(|&child| descend(site, child, depth + 1, tree));
}

fn row(page: &Page, id: FeedId, depth: usize) -> [Markup; 8] {
    let feed = &page.site()[id];
    let held =
        page.snapshot.control.holds.iter().find(|hold| hold.entity == feed.id).and_then(|hold| hold.limit);
    let limit = held.map_or(feed.limit, Watts);
    let [draw, worst] = [Signal::Power, Signal::FailoverPower].map(|signal| page.good(signal.of(id)));
    let (is_over, is_at_risk) = (draw > Some(limit.0), worst > Some(limit.0));
    let abnormal =
        page.snapshot.abnormal_feeds.iter().find(|each| each.0 == id).map(|each| each.1.describe());
    let marks = [
        ("worst", worst),
        ("drawn", draw),
        ("static", feed.static_cap.map(|cap| cap.0)),
        ("limit", Some(limit.0)),
    ];
    [
        html! { span.branch style={ "--depth:" (depth) } { (page.entity(&feed.id)) } },
        html! {
            .gauge.alarm[is_over].warning[is_at_risk && !is_over].unknown[draw.or(worst).is_none()] aria-hidden="true" {
                @for (class, watts) in marks { @if let Some(watts) = watts { (at(class, watts / feed.limit.0 / SCALE)) } }
            }
        },
        page.value(Signal::Power.of(id)),
        page.value(Signal::FailoverPower.of(id)),
        or_none(feed.static_cap),
        html! { (limit) @if held.is_some() { " (held)" } },
        page.value(Signal::Headroom.of(id)),
        html! {
            @if let Some(state) = abnormal { (alarm(state)) " " }
            @if is_over { (alarm("over its limit")) " " } @else if is_at_risk { (warning("over in the worst case")) " " }
            (page.remarks(id.into()))
            (page.own_facts(id.into()))
        },
    ]
}
