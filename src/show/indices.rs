//! The indices in words, for the terminal, the console and the report alike.

use indexmap::IndexMap;
use unstrand_controller::indices::{CheckpointAdvice, Ett, Funnel, Indices, Mfu, Psci, Source, TrainingTime};
use unstrand_model::units::{Dimension, Watts};

use super::numbers::{about, percent};
use super::{section, wrapped};

/// A figure that was measured.
pub struct Figure {
    pub name: &'static str,
    pub value: String,
    pub detail: String,
}

/// Labels for the training phases, in the order of `Phases::NAMES`.
pub const PHASES: [&str; 6] =
    ["computing", "start-up", "data loading", "checkpoints", "synchronisation", "redone work"];

pub fn indices(indices: &Indices) -> String {
    let figures = site_figures(indices)
        .into_iter()
        .chain(funnel_figures(&indices.funnel))
        .chain(training_figures(&indices.ett));
    let lines: String = figures
        .map(|Figure { name, value, detail }| {
            wrapped(&format!("  {name:<19}{value:<15}"), &" ".repeat(36), &detail).trim_end().to_owned()
                + "\n"
        })
        .collect();
    let gaps = not_measured(indices).into_iter().map(|(needs, figures)| format!("{figures}: needs {needs}"));
    format!("{}{lines}{}", if lines.is_empty() { "" } else { "\nIndices\n" }, section("Not measured", gaps))
}

/// Maps each missing input to the figures that need it.
pub fn not_measured(indices: &Indices) -> IndexMap<&str, String> {
    let mut gaps: IndexMap<&str, String> = IndexMap::new();
    for gap in &indices.not_measured {
        gaps.entry(&gap.needs)
            .and_modify(|figures| *figures += &format!("; {}", gap.figure))
            .or_insert(gap.figure.into());
    }
    gaps
}

fn figure(name: &'static str, value: String, detail: impl Into<String>) -> Figure {
    Figure { name, value, detail: detail.into() }
}

fn bounded(share: f64, is_upper_bound: bool) -> String {
    format!("{}{}", if is_upper_bound { "at most " } else { "" }, percent(share))
}

fn throughput(funnel: &Funnel, etr: f64) -> String {
    match (funnel.etr_lower_bound, funnel.etr_upper_bound) {
        (true, true) => format!("about {}", percent(etr)),
        (true, false) => format!("at least {}", percent(etr)),
        (false, is_upper_bound) => bounded(etr, is_upper_bound),
    }
}

fn listed(parts: impl IntoIterator<Item = (&'static str, Option<f64>)>) -> String {
    let measured = parts.into_iter().filter_map(|(name, share)| Some(format!("{name} {}", percent(share?))));
    measured.collect::<Vec<_>>().join(", ")
}

pub fn site_figures(indices: &Indices) -> Vec<Figure> {
    let Psci { total, facility, it, workload, workload_lower_bound, excess_watts, .. } = indices.psci;
    let Mfu { value, upper_bound, losses } = indices.mfu;
    let workload_name = if workload_lower_bound { "workload at least" } else { "workload" };
    let parts = listed([("facility", facility), (workload_name, workload), ("IT", it)]);
    let excess = excess_watts.filter(|&watts| watts > 0.0);
    let figures = [
        total.map(|total| {
            figure("PSCI", percent(total), format!("of the contracted power yields no FLOPS: {parts}"))
        }),
        facility.filter(|_| total.is_none()).map(|_| figure("PSCI", "in part".into(), parts.clone())),
        excess.map(|watts| figure("Over the contract", Watts(watts).to_string(), "at the peak")),
        indices.pue.map(|pue| figure("PUE", format!("{pue:.3}"), "by energy")),
        value.map(|mfu| {
            figure(
                "MFU",
                bounded(mfu, upper_bound),
                format!("of peak FLOPS; lost to {}", listed(losses.named())),
            )
        }),
        losses
            .scheduling
            .filter(|_| value.is_none())
            .map(|_| figure("MFU", "in part".into(), format!("lost to {}", listed(losses.named())))),
    ];
    figures.into_iter().flatten().collect()
}

pub fn funnel_figures(funnel: &Funnel) -> Vec<Figure> {
    let secondary = funnel.secondary;
    let secondary = listed([
        ("I/O starvation", secondary.io_starvation),
        ("thermal throttling", secondary.thermal_throttling),
        ("redone work", secondary.redone_work),
    ]);
    let figures = [
        funnel.allocated.map(|share| figure("Allocated", percent(share), "of the GPUs were held by jobs")),
        funnel.unscheduled.filter(|&share| share >= 0.0005).map(|share| figure("Unscheduled", percent(share), "were busy with work that the scheduler does not know")),
        funnel.ftr.map(|ftr| figure("FTR", percent(ftr), "were free, but in pieces that the jobs could not use")),
        funnel.unasked.map(|share| figure("Unasked", percent(share), "were free, and would have fitted the jobs")),
        funnel.udc.map(|udc| figure("UDC", bounded(udc, funnel.udc_upper_bound), "of the allocated time was spent computing")),
        funnel.etr.map(|etr| figure("ETR", throughput(funnel, etr), "of peak FLOPS while computing")),
        funnel.effective_gpus.map(|gpus| figure("Effective GPUs", about(gpus), format!("of {}", funnel.gpus))),
        (!secondary.is_empty()).then(|| figure("Secondary losses", String::new(), format!("of the allocated time: {secondary}"))),
        funnel.alpha.map(|alpha| {
            let detail = format!(
                "over {} counts of tenants, from a duty cycle of 90% alone; {:.3} ± {:.3} from the fitted {}",
                alpha.tenant_counts, alpha.own_value, alpha.own_standard_error, percent(alpha.own_u0)
            );
            figure("Alpha", format!("{:.3} ± {:.3}", alpha.value, alpha.standard_error), detail)
        }),
        funnel.full_node.map(|node| {
            let verdict = if node.pays { "pay" } else { "not pay" };
            let detail = format!(
                "more ETR on whole nodes. Giving every job those would {verdict}: it wins {} of the GPUs, and adds {} to FTR",
                percent(node.gain), percent(node.ftr_rise)
            );
            figure("Full-node premium", percent(node.premium), detail)
        }),
    ];
    figures.into_iter().flatten().collect()
}

pub fn training_figures(ett: &Ett) -> Vec<Figure> {
    let Some(fleet) = &ett.fleet else { return Vec::new() };
    let basis = match (fleet.source, ett.reported_share.filter(|&share| share > 0.0)) {
        (Source::Reported, _) => "as the jobs report it".into(),
        (_, Some(share)) => {
            format!("reported for {} of the time, and estimated for the rest", percent(share))
        }
        _ => "estimated from GPU telemetry".into(),
    };
    let losses = listed(PHASES.into_iter().zip(fleet.shares.parts().map(Some)).skip(1));
    let failures =
        ett.gpu_hours_per_failure.map(|hours| format!(", at one failure in {} GPU-hours", about(hours)));
    let figures = [
        Some(figure("ETT", training_time(fleet), format!("{basis}; lost to {losses}"))),
        largest_loss(fleet)
            .zip(fleet.remedy)
            .map(|(loss, remedy)| figure("Largest loss", String::new(), format!("{loss}. {remedy}"))),
        fleet.checkpoint.and_then(|advice| {
            let detail = format!("is best for the mean job{}; now {}", failures?, checkpoints_now(advice));
            Some(figure(
                "Checkpoint every",
                Dimension::Duration.show(advice.advised_interval_seconds?),
                detail,
            ))
        }),
    ];
    figures.into_iter().flatten().collect()
}

pub fn training_time(time: &TrainingTime) -> String {
    bounded(time.ett, time.source == Source::UpperBound)
}

pub fn largest_loss(time: &TrainingTime) -> Option<&'static str> {
    let names = unstrand_model::message::Phases::NAMES;
    Some(PHASES[names.iter().position(|&name| Some(name) == time.largest_loss)?])
}

fn checkpoints_now(advice: CheckpointAdvice) -> String {
    let [interval, cost] =
        [advice.interval_seconds, advice.cost_seconds].map(|seconds| Dimension::Duration.show(seconds));
    format!("one every {interval} takes {cost}")
}
