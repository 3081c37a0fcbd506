//! `unstrand assess`: the site's files, replayed through the policies.

use std::path::Path;

use anyhow::anyhow;
use unstrand_adapters::csv;
use unstrand_controller::assessment::{Assessment, Assessor};
use unstrand_controller::problem::FileError;
use unstrand_controller::signal::Signal;
use unstrand_controller::units::Dimension;

use crate::failure::Failure;
use crate::output::{self, Output};
use crate::setup::Setup;
use crate::show::account::{account, policy_error};
use crate::show::{is_listed, table};

const SIGNALS_SHOWN: usize = 40;

pub fn assess(setup: &Setup, site_path: &Path, output: Output) -> Result<(), Failure> {
    let mut tracks = Vec::new();
    for file in setup.sources.files() {
        let contents = file.read()?;
        contents
            .warnings
            .iter()
            .for_each(|warning| output::note(format_args!("warning: {}", warning.one_line())));
        tracks.extend(contents.tracks);
    }
    if tracks.is_empty() {
        return Err(FileError::new(
            site_path,
            None,
            "has no history to assess; add a source with `kind: csv`",
        )
        .into());
    }
    for track in &tracks {
        let plausible = setup.site.plausible(track.signal);
        let mut absurd =
            track.samples().filter_map(|sample| sample.value.ok()).filter(|value| !plausible.contains(value));
        if let Some(first) = absurd.next() {
            let (name, unit, count) = (
                setup.site.signal_name(track.signal),
                track.signal.signal.dimension().symbol(),
                1 + absurd.count(),
            );
            output::note(format_args!(
                "warning: {name}: impossible values, such as {first:?} {unit}, count as bad readings: {count}; check its unit"
            ));
        }
    }

    let mut assessor =
        Assessor::new(setup.site.clone(), &setup.policies, tracks.iter().map(|track| track.signal));
    csv::in_order(&tracks).for_each(|(now, inputs)| assessor.observe(&inputs, now));
    let assessment = assessor.finish();
    output.result(&assessment, || text(&setup.site.name, &assessment))?;
    conclude(&assessment)
}

/// Reports failed policies, and fails if nothing at all could be judged.
pub fn conclude(assessment: &Assessment) -> Result<(), Failure> {
    assessment
        .report
        .policy_errors
        .iter()
        .for_each(|failure| output::note(format_args!("error: {}", policy_error(failure))));
    if assessment.could_judge {
        return Ok(());
    }
    Err(anyhow!("no policy could judge anything; the result lists what each one needs").into())
}

fn text(site: &str, assessment: &Assessment) -> String {
    let period = assessment
        .start
        .zip(assessment.end)
        .map_or("with no readings".into(), |(start, end)| format!("from {start} to {end}"));
    let pue = assessment.pue.map_or("not measured; it needs site.power and site.it_power".into(), |pue| {
        format!("{pue:.3}, by energy")
    });
    let summaries = assessment
        .signals
        .iter()
        .filter_map(|(name, summary)| Some((name, Signal::named(name.rsplit('.').next()?)?, summary)));
    let shown: Vec<_> = summaries.filter(|(_, signal, _)| is_listed(*signal)).collect();
    let rows = shown.iter().take(SIGNALS_SHOWN).map(|&(name, signal, summary)| {
        let show = |value| Dimension::show(signal.dimension(), value);
        [name.clone(), summary.samples.to_string(), show(summary.min), show(summary.mean), show(summary.max)]
    });
    let rest = if shown.len() > SIGNALS_SHOWN {
        format!("  and {} more, which --json lists\n", shown.len() - SIGNALS_SHOWN)
    } else {
        String::new()
    };
    let signals = table(["signal", "samples", "min", "mean", "max"], rows);
    format!("{site}, {period}\nPUE: {pue}\n{}\nWhat was read\n{signals}{rest}", account(&assessment.report))
}
