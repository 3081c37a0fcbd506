//! The charts of the report and the console, each as an ECharts option. User-supplied text appears only as
//! data, never in a formatter. Colours are CSS variables, which each page defines.
//!
//! `echarts/` holds Apache ECharts 6.1.0, unchanged from its npm package.

mod assessed;
mod signal_history;
mod what_if;

use maud::{Markup, html};
use serde_json::{Value, json};

pub use self::assessed::{capacity, clocks, feeds, funnel, heat, steps};
pub use self::signal_history::SignalHistoryChart;
pub use self::what_if::what_if;

/// ECharts with its licence notices, followed by our `drawCharts` function.
pub const SCRIPT: &str = concat!(
    "/*\n",
    include_str!("echarts/NOTICE"),
    "\n\n",
    include_str!("echarts/LICENSE-d3"),
    "*/\n",
    include_str!("echarts/echarts.min.js"),
    "\n",
    include_str!("charts.js")
);

const PALE: &str = "var(--chart-pale)";
const GREY: &str = "var(--chart-grey)";
const LIGHT: &str = "var(--chart-light)";
const BLUE: &str = "var(--chart-blue)";
const DARK: &str = "var(--chart-dark)";
const RED: &str = "var(--chart-red)";
const AMBER: &str = "var(--chart-amber)";
const GREEN: &str = "var(--chart-green)";
const PURPLE: &str = "var(--chart-purple)";

pub struct Chart {
    pub name: &'static str,
    pub option: String,
    pub height: usize,
    pub caption: String,
}

fn chart(name: &'static str, height: usize, caption: String, own: Value) -> Option<Chart> {
    let mut option = json!({
        "animation": false,
        "useUTC": true,
        "textStyle": { "fontFamily": "system-ui, sans-serif" },
        "grid": { "left": 8, "right": 24, "top": 40, "bottom": 8, "outerBoundsMode": "same", "outerBoundsContain": "all" },
        "legend": { "top": 0 },
        "tooltip": { "trigger": "axis", "confine": true },
    });
    own.as_object()?.iter().for_each(|(key, value)| option[key] = value.clone());
    Some(Chart { name, option: option.to_string(), height, caption })
}

fn tenths(value: f64) -> f64 {
    (value * 10.0).round() / 10.0
}

fn value_axis(name: &str) -> Value {
    json!({ "type": "value", "name": name, "nameLocation": "middle" })
}

fn time_axis() -> Value {
    let date = "{d} {MMM}";
    let labels = json!({ "hideOverlap": true, "formatter": { "year": date, "month": date, "day": date } });
    json!({ "type": "time", "name": "UTC", "nameLocation": "middle", "nameGap": 26, "axisLabel": labels })
}

pub fn figure(chart: Option<Chart>) -> Markup {
    html! {
        @if let Some(Chart { name, option, height, caption }) = chart {
            figure {
                .chart id=[Some(name).filter(|name| !name.is_empty())] role="img" aria-label=(caption)
                    style={ "height:calc(" (height) " * var(--chart-pixel))" } data-option=(option) {}
                figcaption { (caption) }
            }
        }
    }
}
