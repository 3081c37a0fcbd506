//! The parts common to every page: the mode, the navigation, the alerts, and the dialog for orders.

use std::sync::LazyLock;

use maud::{DOCTYPE, Markup, html};
use unstrand_model::reading::Quality;
use unstrand_model::status::ControlMode;
use unstrand_model::units::Watts;
use unstrand_model::version::{self, Version};

use super::parts::{alarm, order, warning};
use super::{ASSETS, Drawn, Page, View};
use crate::show::decisions::decisions;
use crate::show::{clock, count};

const ALERTS_SHOWN: usize = 3;
const TABS: [(View, &str); 11] = [
    (View::Overview, "Overview"),
    (View::Power, "Power"),
    (View::Cooling, "Cooling"),
    (View::Floor, "Floor"),
    (View::Jobs, "Jobs"),
    (View::Findings, "Findings"),
    (View::Recommendations, "Recommendations"),
    (View::Audit, "Audit log"),
    (View::Policies, "Policies"),
    (View::Health, "Health"),
    (View::Statement, "Statement"),
];

pub fn frame(page: &Page, drawn: Drawn) -> Markup {
    static ASSET_VERSION: LazyLock<Version> =
        LazyLock::new(|| version::of(ASSETS.map(|asset| asset.text).concat()));
    let [styles, charts, script] = ASSETS.map(|asset| format!(".{}?{}", asset.path, *ASSET_VERSION));
    let (title, body) =
        drawn.unwrap_or_else(|why| ("Not here".into(), html! { h1 { "Not here" } p { (why) } }));
    html! {
        (DOCTYPE)
        html lang="en" data-theme=(page.look.theme) data-version=(*ASSET_VERSION) {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                link rel="icon" href="data:,";
                title { (title) " · " (page.site().name) }
                link rel="stylesheet" href=(styles);
                script defer src=(charts) {}
                script defer src=(script) {}
            }
            body {
                a.skip href="#main" { "Skip to the contents" }
                p #lost role="alert" hidden {}
                #live data-revision=(page.snapshot.control.revision) {
                    header { (masthead(page)) nav aria-label="Views" { (tabs(page)) } }
                    main #main tabindex="-1" { (alerts(page)) (body) }
                }
                p #done role="status" {}
                (dialog(page.needs_token))
            }
        }
    }
}

fn masthead(page: &Page) -> Markup {
    let (control, [(_, unit), (_, theme)]) = (&page.snapshot.control, page.look.settings());
    html! {
        .masthead {
            strong.site { (page.site().name) }
            span #mode {
                @match (&control.stopped, control.mode) {
                    (_, ControlMode::Standby) => span.mode { "Standby: the other controller takes orders" },
                    (Some(stop), _) => (alarm(html! { "Stopped by " (stop.by) })),
                    (_, ControlMode::DryRun) => span.mode { "Dry run: nothing is written" },
                    (_, ControlMode::Approve) => span.mode.acting { "Acting on approval" },
                    _ => span.mode.acting { "Acting automatically" },
                }
            }
            @if control.stopped.is_some() && control.mode != ControlMode::Standby {
                (order("resume", "Resume", "Resume acting?", None))
            } @else if !matches!(control.mode, ControlMode::DryRun | ControlMode::Standby) {
                (order("stop", "Stop all", "Return all that unstrand has loosened to its safe value, and loosen nothing until someone resumes? A value that is already safer, or that someone else has set, stays.", None))
            }
            time #clock.muted datetime=(page.snapshot.time) { (clock(page.snapshot.time)) " UTC" }
            (page.switch("Unit of temperature", "unit", unit, &[("C", "°C"), ("F", "°F")]))
            (page.switch("Theme", "theme", theme, &[("auto", "Auto"), ("light", "Light"), ("dark", "Dark")]))
        }
    }
}

fn tabs(page: &Page) -> Markup {
    let (snapshot, report) = (page.snapshot, &page.snapshot.report);
    let current = match page.view {
        View::Finding => View::Findings,
        View::Policy => View::Policies,
        view => view,
    };
    let badge = |view| match view {
        View::Findings => report
            .findings
            .iter()
            .filter(|each| each.silenced.is_none() && each.acknowledged.is_none())
            .count(),
        View::Recommendations => {
            decisions(&report.recommendations).iter().filter(|each| each.awaits_approval()).count()
        }
        View::Health => {
            let has_unsound_points = snapshot.points().any(|(_, reading)| reading.quality() != Quality::Good);
            let down = snapshot.sources.iter().filter(|source| source.problem.is_some()).count();
            down + usize::from(has_unsound_points)
                + report.mismatches.len()
                + snapshot.policy_errors().count()
        }
        _ => 0,
    };
    html! {
        @for ((view, name), key) in TABS.into_iter().zip("1234567890".chars().map(Some).chain([None])) {
            a href=(view.link(&[])) aria-keyshortcuts=[key] aria-current=[(view == current).then_some("page")] {
                (name)
                @match badge(view) {
                    0 => {}
                    number if view == View::Health => { " " (warning(number)) }
                    number => { " " span.count { (number) } }
                }
            }
        }
    }
}

fn alerts(page: &Page) -> Markup {
    let (control, report) = (&page.snapshot.control, &page.snapshot.report);
    let shown = if page.view == View::Health { super::ROWS } else { ALERTS_SHOWN };
    let more =
        [control.alerts.len(), control.holds.len(), control.scheduled_holds.len(), report.shortfalls.len()]
            .map(|all| all.saturating_sub(shown))
            .iter()
            .sum();
    html! {
        #alerts data-stuck[page.is_stuck] {
            @if page.is_stuck { p.banner.alarm { "The control loop has been stuck for " (page.age(page.snapshot.time)) ". Every number here is that old." } }
            @for alert in control.alerts.iter().take(shown) { p.banner.alarm { (page.entities(&alert.entities)) ": " (page.look.text(&alert.message)) } }
            @for short in report.shortfalls.iter().take(shown) {
                p.banner.warning {
                    (page.entity(&short.feed)) " could be " (Watts(short.watts)) " over its limit even at the lowest caps"
                    @if let Some(lost) = &short.lost { ", with " (lost) " lost" }
                }
            }
            @for hold in control.holds.iter().take(shown) {
                p.banner.warning {
                    (page.entity(&hold.entity)) " is on hold until " (clock(hold.until)) " UTC"
                    @if let Some(limit) = hold.limit { ", within " (Watts(limit)) }
                    ", by " (hold.by)
                }
            }
            @for scheduled in control.scheduled_holds.iter().take(shown) {
                p.banner.warning {
                    (page.entity(&scheduled.hold.entity)) " will be on hold from " (clock(scheduled.from))
                    " until " (clock(scheduled.hold.until)) " UTC, by " (scheduled.hold.by)
                }
            }
            @for freeze in &control.freezes { p.banner.warning { "Nothing is loosened under " (freeze) } }
            @if more > 0 { p.banner.warning { a href=(View::Health.link(&[])) { (count(more, "more alert", "more alerts")) } } }
        }
    }
}

fn dialog(needs_token: bool) -> Markup {
    html! {
        dialog #order aria-labelledby="question" {
            form {
                h2 #question {}
                label { "Your name" input name="by" required maxlength="200" autocomplete="name"; }
                label #span { "For how long" input name="for" list="spans" autocomplete="off"; }
                datalist #spans { @for span in ["1h", "8h", "24h", "7d"] { option value=(span) {} } }
                label { "Note, for the audit log" input name="why" maxlength="250" autocomplete="off"; }
                @if needs_token { label { "Token with the role operate" input name="token" type="password" required autocomplete="off"; } }
                p #refusal.banner.alarm role="alert" hidden {}
                .buttons { button #cancel type="button" { "Cancel" } button #confirm.approve {} }
            }
        }
    }
}
