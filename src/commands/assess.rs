//! `unstrand assess`: the site's files, replayed through the policies.

use anyhow::{Context, anyhow};
use unstrand_controller::assessment::{Assessment, NewRackSpec};
use unstrand_controller::capacity::{RackKind, RackPlan};
use unstrand_model::problem::FileError;
use unstrand_model::signal::Signal;

use crate::cli::Assess;
use crate::failure::Failure;
use crate::output::{self, Output};
use crate::replay::{Scope, replay};
use crate::report::{Origin, Page};
use crate::setup::Setup;
use crate::show::account::{account, policy_error};
use crate::show::indices::indices;
use crate::show::room::{room, set_aside};
use crate::show::worth::worth;
use crate::show::{is_listed, table, waste};

const SIGNALS_SHOWN: usize = 40;

pub fn assess(setup: &Setup, options: &Assess, output: Output) -> Result<(), Failure> {
    refuse_to_overwrite_inputs(setup, options)?;
    let site = &setup.site;
    let kind = match &options.like {
        Some(rack) => Some(
            RackKind::like(site, rack, NewRackSpec::DEFAULT_TO_LIQUID)
                .map_err(|why| FileError::new(&options.site, None, why))?,
        ),
        None => RackKind::most_common(site),
    };
    let assessment = replay(setup, &options.site, &options.selection, kind.as_ref(), Scope::Everything)?;
    let racks = kind
        .filter(|_| !output.json || options.report.is_some())
        .and_then(|kind| RackPlan::for_report(site, kind, &assessment));
    output.result(&assessment, || text(&site.name, &assessment, racks.as_ref()))?;
    if let Some(path) = &options.report {
        Page { site, assessment: &assessment, racks, origin: Origin::Exports }.write(path)?;
    }
    if let Some(path) = &options.waste {
        let csv = waste::csv(&assessment.indices.waste, site.prices.currency.as_deref())
            .map_err(anyhow::Error::from)?;
        std::fs::write(path, csv)
            .with_context(|| format!("cannot write the ranking to {}; check its folder", path.display()))?;
        output::note(format_args!("The ranking is in {}", path.display()));
    }
    conclude(&assessment)
}

fn refuse_to_overwrite_inputs(setup: &Setup, options: &Assess) -> Result<(), Failure> {
    let inputs = || setup.sources.exports().flat_map(|export| export.paths()).chain([options.site.clone()]);
    for output in [&options.report, &options.waste].into_iter().flatten() {
        if output
            .canonicalize()
            .is_ok_and(|path| inputs().any(|input| input.canonicalize().is_ok_and(|its| its == path)))
        {
            return Err(Failure::Usage(format!(
                "{} is one of the files to assess; write to another",
                output.display()
            )));
        }
    }
    Ok(())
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

fn text(site: &str, assessment: &Assessment, racks: Option<&RackPlan>) -> String {
    let period = assessment
        .start
        .zip(assessment.end)
        .map_or("with no readings".into(), |(start, end)| format!("from {start} to {end}"));
    let summaries = assessment
        .signals
        .iter()
        .filter_map(|(name, summary)| Some((name, Signal::from_point_name(name)?, summary)));
    let shown: Vec<_> = summaries.filter(|(_, signal, _)| is_listed(*signal)).collect();
    let rows = shown.iter().take(SIGNALS_SHOWN).map(|&(name, signal, summary)| {
        let show = |value| signal.show(value);
        [name.clone(), summary.samples.to_string(), show(summary.min), show(summary.mean), show(summary.max)]
    });
    let rest = if shown.len() > SIGNALS_SHOWN {
        format!("  and {} more, which --json lists\n", shown.len() - SIGNALS_SHOWN)
    } else {
        String::new()
    };
    let signals = table(["signal", "samples", "min", "mean", "max"], rows);
    let read = if shown.is_empty() { String::new() } else { format!("\nWhat was read\n{signals}{rest}") };
    [
        format!("{site}, {period}\n"),
        worth(assessment),
        room(assessment, racks),
        account(&assessment.report),
        set_aside(&assessment.set_aside),
        waste::waste(&assessment.indices.waste, assessment.recoverable.currency.as_deref()),
        indices(&assessment.indices),
        read,
    ]
    .concat()
}
