//! `unstrand assess`: the site's files, replayed through the policies.

use anyhow::anyhow;
use unstrand_controller::assessment::Assessment;
use unstrand_controller::signal::Signal;
use unstrand_controller::units::Dimension;

use crate::cli::Assess;
use crate::failure::Failure;
use crate::output::{self, Output};
use crate::replay::replay;
use crate::report::{Origin, Page};
use crate::setup::Setup;
use crate::show::account::{account, policy_error};
use crate::show::indices::indices;
use crate::show::worth::worth;
use crate::show::{is_listed, table};

const SIGNALS_SHOWN: usize = 40;

pub fn assess(setup: &Setup, options: &Assess, output: Output) -> Result<(), Failure> {
    let assessment = replay(setup, &options.site, options.from, options.to)?;
    output.result(&assessment, || text(&setup.site.name, &assessment))?;
    if let Some(path) = &options.report {
        Page { site: &setup.site, assessment: &assessment, origin: Origin::Exports }.write(path)?;
    }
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
    let read = if shown.is_empty() { String::new() } else { format!("\nWhat was read\n{signals}{rest}") };
    [
        format!("{site}, {period}\n"),
        worth(assessment),
        account(&assessment.report),
        indices(&assessment.indices),
        read,
    ]
    .concat()
}
