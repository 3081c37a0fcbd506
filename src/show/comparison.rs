//! The two runs of a trial, side by side.

use unstrand_controller::time::Span;
use unstrand_sim::plant::Totals;
use unstrand_sim::trial::Runs;

pub fn comparison(runs: &Runs, duration: Span) -> String {
    let row = |name: &str, decimals: usize, figure: fn(&Totals) -> f64| {
        let (before, after) = (figure(&runs.unchanged), figure(&runs.controlled));
        let show = |value: f64| if value.is_finite() { format!("{value:.decimals$}") } else { "-".into() };
        let change = if before > 0.0 && before.is_finite() {
            format!("{:+.1}%", (after / before - 1.0) * 100.0)
        } else {
            String::new()
        };
        [name.into(), show(before), show(after), change]
    };
    let rows = [
        row("work (GPU-hours at full speed)", 1, |run| run.work),
        row("energy (kWh)", 1, |run| run.energy_kwh),
        row("energy per GPU-hour of work (kWh)", 3, |run| run.energy_kwh / run.work),
        row("chiller energy (kWh)", 1, |run| run.chiller_kwh),
        row("pump energy (kWh)", 1, |run| run.pump_kwh),
        row("thermally throttled GPU-hours", 1, |run| run.throttled_gpu_hours),
        row("limit violations", 0, |run| run.violations as f64),
    ];
    let table = super::table(["", "static", "unstrand", "change"], rows);
    format!(
        "\nWhat that would gain (simulated: the same jobs and weather for {duration}, run twice)\n{table}"
    )
}
