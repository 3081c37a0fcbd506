//! The runs of a trial, side by side.

use unstrand_model::time::Span;
use unstrand_model::units::{Celsius, LitresPerMinute, Watts};
use unstrand_sim::plant::{BestFixed, GridOutcome, Pace, Totals, slowdown};
use unstrand_sim::trial::{Control, Runs};

use super::numbers::percent;
use super::{section, table};

pub fn comparison(runs: &Runs, duration: Span) -> String {
    let row = |name: &str, decimals: usize, figure: fn(&Totals) -> f64| {
        let (before, after) = (figure(&runs.unchanged), figure(&runs.controlled));
        let show = |value: f64| if value.is_finite() { format!("{value:.decimals$}") } else { "-".into() };
        let change = if before > 0.0 && before.is_finite() {
            format!("{:+.1}%", (after / before - 1.0) * 100.0)
        } else {
            String::new()
        };
        let others =
            [&runs.best_fixed.totals].into_iter().chain(runs.others.values()).map(|run| show(figure(run)));
        [name.into(), show(before), show(after), change].into_iter().chain(others).collect::<Vec<_>>()
    };
    let rows = [
        row("work (GPU-hours at full speed)", 1, |run| run.work),
        row("energy (kWh)", 1, |run| run.energy_kwh),
        row("energy per GPU-hour of work (kWh)", 3, |run| run.energy_kwh / run.work),
        row("cooling energy (kWh)", 1, |run| run.cooling_kwh),
        row("chiller energy (kWh)", 1, |run| run.chiller_kwh),
        row("pump energy (kWh)", 1, |run| run.pump_kwh),
        row("thermally throttled GPU-hours", 1, |run| run.throttled_gpu_hours),
        row("seconds over a feed's limit", 0, |run| run.overload_seconds),
        row("limit violations", 0, |run| run.violations as f64),
    ];
    let header =
        ["", "static", "unstrand", "change", "best fixed"].into_iter().chain(runs.others.keys().copied());
    let table = table(header.map(|name| name.replace('_', " ")).collect::<Vec<_>>(), rows);
    format!(
        "\nWhat that would gain (simulated: the same jobs and weather for {duration} in each run)\n{table}"
    )
}

/// The settings of the best fixed run. Neighbouring nodes with the same cap share a line.
pub fn fixed_settings(best: &BestFixed) -> String {
    let loops =
        best.settings.cooling_loops.iter().map(|(id, each)| {
            format!("{id}: {} and {}", Celsius(each.supply_temp), LitresPerMinute(each.flow))
        });
    let nodes: Vec<_> = best.settings.nodes.iter().collect();
    let caps = nodes.chunk_by(|a, b| a.1 == b.1).map(|alike| match alike {
        [(first, _), .., (last, node)] => format!("{first} to {last}: {}", Watts(node.gpu_cap)),
        _ => format!("{}: {}", alike[0].0, Watts(alike[0].1.gpu_cap)),
    });
    let title = if best.keeps_limits {
        "The best fixed settings that break no limit, found by search"
    } else {
        "No fixed settings were found that keep every limit. These come nearest"
    };
    section(title, loops.chain(caps))
}

/// What caps cost the jobs of the controlled run, and how it met a grid event.
pub fn control(control: &Control) -> String {
    let mut jobs: Vec<&Pace> = control.jobs.iter().filter(|job| job.sums.0 > 0.0).collect();
    jobs.sort_by(|a, b| {
        (b.priority, b.training).cmp(&(a.priority, a.training)).then(a.slowdown.total_cmp(&b.slowdown))
    });
    let rows = jobs.chunk_by(|a, b| (a.priority, a.training) == (b.priority, b.training)).map(|alike| {
        let (first, worst) = (alike[0], alike[alike.len() - 1]);
        [
            format!("{}, priority {}", if first.training { "training" } else { "inference" }, first.priority),
            alike.len().to_string(),
            percent(slowdown(alike.iter().copied())),
            percent(alike[alike.len() / 2].slowdown),
            format!("{} ({})", percent(worst.slowdown), worst.id),
        ]
    });
    let period = if control.grid_event.is_some() { " during the cut" } else { "" };
    let slowdowns = table(["", "jobs", "together", "median", "worst"], rows);
    let event = control.grid_event.as_ref().map(grid_event).unwrap_or_default();
    format!(
        "\nWork that caps cost the jobs{period}, against running uncapped (--json lists each)\n{slowdowns}{event}"
    )
}

fn grid_event(outcome: &GridOutcome) -> String {
    let lines = match outcome.met_after_seconds {
        None => vec!["It was never met.".into()],
        Some(seconds) => vec![
            format!("It was met after {seconds} s."),
            format!(
                "From then on, the draw averaged {:.1}% of it, and {:.1}% in the worst minute.",
                outcome.mean * 100.0,
                outcome.worst_minute * 100.0
            ),
            format!(
                "{:.2}% of the seconds were over it, at most {} in a row.",
                outcome.share_of_seconds_over * 100.0,
                outcome.longest_seconds_over
            ),
        ],
    };
    let back =
        outcome.back_after_minutes.map(|minutes| format!("The draw was back {minutes} min after its end."));
    section(&format!("The cut to {}", Watts(outcome.limit_watts)), lines.into_iter().chain(back))
}
