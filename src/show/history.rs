//! A signal's history, as a table or as CSV.

use unstrand_model::signal::Signal;
use unstrand_model::units::{Dimension, Unit};
use unstrand_store::replay::{Row, SignalHistory};

use super::{clock, table};

fn cells(history: &SignalHistory, row: &Row, show: impl Fn(Option<f64>) -> String) -> Vec<String> {
    let values = [row.value, row.min, row.max].into_iter().take(titles(history).len());
    values.map(show).collect()
}

fn titles(history: &SignalHistory) -> &'static [&'static str] {
    if history.step_seconds.is_some() { &["mean", "min", "max"] } else { &["value"] }
}

pub fn text(history: &SignalHistory) -> String {
    if history.rows.is_empty() {
        return "Nothing is stored of it in that period. `unstrand read` shows what the sources supply."
            .into();
    }
    // Only the daemon knows the site's own signals, so those go by the unit that it sent.
    let show = |value: f64| match (Signal::from_point_name(&history.signal), history.unit.parse::<Unit>()) {
        (Some(signal), _) => signal.show(value),
        (None, Ok(unit)) => unit.dimension.show(value),
        (None, Err(_)) => format!("{} {}", Dimension::Count.show(value), history.unit),
    };
    let row = |row: &Row| {
        let values = cells(history, row, |value| value.map_or("-".into(), show));
        [vec![clock(row.time)], values, vec![row.quality.name().into()]].concat()
    };
    table([&["time (UTC)"], titles(history), &["quality"]].concat(), history.rows.iter().map(row))
}

/// No cell holds user-supplied text, so none needs quoting. A missing value is an empty cell.
pub fn csv(history: &SignalHistory) -> String {
    let line = |row: &Row| {
        let values = cells(history, row, |value| value.map_or(String::new(), |value| value.to_string()));
        format!(
            "{},{},{},{}\n",
            row.time,
            values.join(","),
            history.unit.trim_start_matches('°'),
            row.quality.name()
        )
    };
    format!(
        "time,{},unit,quality\n{}",
        titles(history).join(","),
        history.rows.iter().map(line).collect::<String>()
    )
}
