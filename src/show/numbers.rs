//! Formats numbers for display.

use thousands::Separable;

/// Formats with at most `max_decimals` decimals, and with thousands separators.
pub fn decimals(value: f64, max_decimals: i32) -> String {
    let scale = 10_f64.powi(max_decimals);
    // Adding zero turns a negative zero into a plain one.
    ((value * scale).round() / scale + 0.0).separate_with_commas()
}

/// Rounds to three significant digits, which is all the precision that an estimate has.
pub fn about(value: f64) -> String {
    let rounded = format!("{value:.2e}").parse().unwrap_or(value);
    decimals(rounded, if value.abs() < 1.0 { 2 } else { 1 })
}

pub fn percent(share: f64) -> String {
    format!("{:.1}%", (share * 1000.0).round() / 10.0 + 0.0)
}

pub fn money(amount: f64, currency: Option<&str>) -> String {
    format!("{} {}", about(amount), currency.unwrap_or_default()).trim_end().into()
}
