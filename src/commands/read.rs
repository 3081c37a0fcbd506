//! `unstrand read`: every point once, for commissioning.

use std::collections::HashSet;

use anyhow::anyhow;
use indexmap::IndexMap;
use serde::Serialize;
use unstrand_adapters::files::Request;
use unstrand_adapters::{Clock, Inbox, SourceEntry, SourceStatus};
use unstrand_controller::state::State;
use unstrand_model::message::{Fault, Inputs, Sample};
use unstrand_model::reading::Reading;
use unstrand_model::report::MeterMismatch;
use unstrand_model::signal::SignalId;
use unstrand_model::time::{Span, Time};
use unstrand_model::units::Dimension;

use crate::failure::Failure;
use crate::output::Output;
use crate::setup::Setup;
use crate::show::{count, is_listed, section, table};
use crate::signals::{self, SignalView};
use crate::snapshot::SourceView;

#[derive(Serialize)]
struct Readings {
    signals: IndexMap<String, SignalView>,
    sources: Vec<SourceView>,
    mismatches: Vec<MeterMismatch>,
}

pub async fn read(setup: Setup, timeout: Span, output: Output) -> Result<(), Failure> {
    let live: HashSet<_> =
        setup.sources.live().flat_map(|source| &source.points).map(|point| point.signal).collect();
    let (inbox, clock) = (Inbox::default(), Clock::steady());
    let mut state = State::new(setup.site.clone());
    let in_files = setup.sources.files().flat_map(|export| export.points());
    setup
        .points()
        .iter()
        .copied()
        .chain(in_files.map(|point| point.signal))
        .for_each(|point| state.expect(point));
    let mut inputs = Inputs { samples: last_rows(&setup, &live)?, ..Inputs::default() };

    let _tasks = setup.sources.start(&setup.site, &inbox, &clock);
    let mut awaited: HashSet<_> = setup.sources.live_points().map(|point| point.signal).collect();
    let is_open_ended = setup.sources.live().any(SourceEntry::is_open_ended);
    let all_answered = inbox.wait_until(|inbox| {
        for sample in inbox.take().samples {
            // Keep waiting after a stale or retained value from a broker, since a live one may follow.
            if sample.value != Err(Fault::UnknownAge) && sample.time + sample.fresh_for >= clock.now() {
                awaited.remove(&sample.signal);
            }
            inputs.samples.push(sample);
        }
        awaited.is_empty()
            && !is_open_ended
            && inbox.sources().values().all(|status| *status != SourceStatus::Starting)
    });
    // Whatever has not answered by then shows as missing.
    _ = tokio::time::timeout(timeout.into(), all_answered).await;
    inputs.samples.extend(inbox.take().samples);
    inputs.samples.extend(not_offered(&setup, &inbox, &inputs.samples, clock.now()));
    state.observe(&inputs, clock.now());

    let notes = inbox.notes();
    let view =
        |(id, reading)| (state.signal_name(id), SignalView::new((id, reading), state.now(), notes.get(&id)));
    let readings = Readings {
        signals: state.readings().iter().filter(signals::is_shown).map(view).collect(),
        sources: SourceView::all(&inbox),
        mismatches: state.reported_mismatches(),
    };
    output.result(&readings, || text(&readings))?;

    let is_unread = |&id: &SignalId| match state.reading(id) {
        Reading::Good { .. } | Reading::Faulty { fault: Fault::Unsupported, .. } => false,
        // A file's last row is history, so it may well be old.
        Reading::Stale { .. } => live.contains(&id),
        _ => true,
    };
    let points: Vec<_> =
        readings.signals.values().map(|view| view.id).filter(|id| !id.signal.is_derived()).collect();
    match points.iter().filter(|id| is_unread(id)).count() {
        0 if let Some(source) = readings.sources.iter().find(|source| !source.up) => {
            Err(anyhow!("the source {} did not answer as it should", source.id).into())
        }
        0 if points.is_empty() => {
            Err(anyhow!("the site has no point to read; add a live source or a file").into())
        }
        0 => Ok(()),
        unread => {
            Err(anyhow!("{unread} of {} gave no good value", count(points.len(), "point", "points")).into())
        }
    }
}

/// Marks the optional points that a device did not give, although it has answered in full.
fn not_offered(setup: &Setup, inbox: &Inbox, samples: &[Sample], time: Time) -> Vec<Sample> {
    let (statuses, seen) =
        (inbox.sources(), HashSet::<_>::from_iter(samples.iter().map(|sample| sample.signal)));
    let answered = setup.sources.live().filter(|source| {
        statuses.get(&source.id) == Some(&SourceStatus::Up)
            && !source.is_open_ended()
            && !source.is_scheduler()
    });
    let unseen = answered
        .flat_map(|source| &source.points)
        .filter(|point| point.is_optional && !seen.contains(&point.signal));
    unseen
        .map(|point| Sample {
            signal: point.signal,
            time,
            value: Err(Fault::Unsupported),
            fresh_for: Span::ZERO,
        })
        .collect()
}

/// The newest reading of each point that only files supply.
fn last_rows(setup: &Setup, live: &HashSet<SignalId>) -> Result<Vec<Sample>, Failure> {
    let mut samples = Vec::new();
    for export in setup.sources.files().filter(|export| !export.has_jobs()) {
        let named = export.points();
        if named.is_empty() || named.iter().any(|point| !live.contains(&point.signal)) {
            let tracks = export.read(Request::everything(&setup.site))?.tracks;
            let tracks = tracks.iter().filter(|track| !live.contains(&track.signal()));
            samples.extend(tracks.filter_map(|track| track.samples().last()));
        }
    }
    Ok(samples)
}

fn text(readings: &Readings) -> String {
    let rows = readings.signals.iter().filter(|(_, view)| is_listed(view.id.signal)).map(|(name, view)| {
        let (value, unit) = match (view.value, view.id.signal.dimension()) {
            (Some(share), Dimension::Fraction) => (Some(share * 100.0), "%"),
            (value, Dimension::Fraction | Dimension::Count) => (value, ""),
            (value, _) => (value, view.unit),
        };
        let value = value.map_or("-".into(), |value| Dimension::Count.show(value));
        let note =
            view.note.clone().or(view.id.signal.is_derived().then(|| "derived".into())).unwrap_or_default();
        [
            name.clone(),
            value,
            unit.into(),
            view.age_seconds.map_or("-".into(), age),
            view.quality.name().into(),
            note,
        ]
    });
    let down = readings
        .sources
        .iter()
        .filter(|source| !source.up)
        .map(|source| format!("{}: {}", source.id, source.problem.as_deref().unwrap_or("no answer yet")));
    [
        table(["point", "value", "unit", "age", "quality", "note"], rows),
        section("Sources that are down", down),
        section("Check these readings", readings.mismatches.iter().map(|mismatch| mismatch.message.clone())),
    ]
    .concat()
}

fn age(seconds: f64) -> String {
    match seconds {
        ..120.0 => format!("{seconds:.1}s"),
        ..7200.0 => format!("{:.0}m", seconds / 60.0),
        ..172_800.0 => format!("{:.0}h", seconds / 3600.0),
        _ => format!("{:.0}d", seconds / 86_400.0),
    }
}
