//! The page with one signal's history.

use maud::html;
use unstrand_controller::state::HistoryBucket;
use unstrand_model::time::Span;
use unstrand_store::replay::SignalQuery;

use super::parts::{empty, tile, working};
use super::{Choice, Drawn, Page};
use crate::charts::{Chart, SignalHistoryChart, figure};
use crate::period::DEFAULT_HISTORY;

const CAPTION: &str = "The mean of each step. Pale lines are its least and its most.";

pub fn looks_back(choice: &Choice) -> Span {
    choice.get("last").and_then(|span| span.parse().ok()).unwrap_or(DEFAULT_HISTORY)
}

pub fn draw(page: &Page) -> Drawn {
    let name =
        page.choice.get("signal").ok_or("Choose a signal: any value in the other views leads here.")?;
    let (signal, last) = (SignalQuery::signal_of(page.site(), name)?, looks_back(page.choice).to_string());
    let (history, up_to) = page.extra.signal_history.clone().transpose()?.unzip();
    let spreads = history.as_ref().map(|history| {
        let step = Span((history.step_seconds.unwrap_or(0.0) * 1000.0).round() as i64);
        let rows = history.rows.iter();
        rows.filter_map(|row| {
            Some(HistoryBucket {
                from: row.time,
                to: row.time + step,
                min: row.min?,
                mean: row.value?,
                max: row.max?,
            })
        })
        .collect::<Vec<_>>()
    });
    // The chart's data is cached, so the current value may lie outside the chart's extremes.
    let now = page.site().point(name).and_then(|id| page.good(id)).filter(|_| spreads.is_some());
    let all = || spreads.iter().flatten();
    let extremes = [
        ("Least", all().map(|each| each.min).chain(now).reduce(f64::min)),
        ("Most", all().map(|each| each.max).chain(now).reduce(f64::max)),
    ];
    let body = html! {
        .heading {
            h1 { (name) }
            (page.switch("Look back", "last", &last, &[("15m", "15 min"), ("1h", "1 h"), ("6h", "6 h"), ("1d", "1 day"), ("7d", "7 days")]))
            p.muted {
                (signal.meaning().replace('`', ""))
                @if let Some(end) = up_to { " The chart runs up to " (page.ago(end)) "." }
            }
        }
        .tiles {
            @if let Some(id) = page.site().point(name) { (tile("Now", page.value(id), "")) }
            @for (title, value) in extremes { @if let Some(value) = value { (tile(title, page.look.show(signal, value), "")) } }
        }
        section.panel {
            @match spreads.as_deref() {
                None => (working()),
                Some([]) => (empty("Nothing is stored of it in that period.")),
                Some(spreads) => (figure(chart(page, name, spreads, Vec::new(), 380).map(|chart| Chart { caption: CAPTION.into(), ..chart }))),
            }
        }
    };
    Ok((name.into(), body))
}

pub fn chart(
    page: &Page,
    name: &str,
    spreads: &[HistoryBucket],
    levels: Vec<(String, f64)>,
    height: usize,
) -> Option<Chart> {
    let largest = spreads.iter().map(|spread| spread.max.abs()).fold(0.0, f64::max);
    let (unit, convert) = page.look.scale(page.site().signals.named(name.rsplit('.').next()?)?, largest);
    SignalHistoryChart { spreads, unit, convert: &convert, levels, height, caption: name.into() }.build()
}
