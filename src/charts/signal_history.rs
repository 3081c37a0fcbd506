//! One signal over time.

use serde_json::{Value, json};
use unstrand_controller::state::HistoryBucket;

use super::{BLUE, Chart, DARK, GREY, chart, time_axis, value_axis};

pub struct SignalHistoryChart<'a> {
    pub spreads: &'a [HistoryBucket],
    pub unit: &'a str,
    /// Converts a value from the signal's own unit to `unit`.
    pub convert: &'a dyn Fn(f64) -> f64,
    /// Horizontal reference lines, each with its name.
    pub levels: Vec<(String, f64)>,
    pub height: usize,
    pub caption: String,
}

impl SignalHistoryChart<'_> {
    pub fn build(self) -> Option<Chart> {
        let (first, last) = (self.spreads.first()?.from, self.spreads.last()?.to);
        let shown = |value: f64| ((self.convert)(value) * 100.0).round() / 100.0;
        let line = |name: &str, colour: &str, width: f64, value: fn(&HistoryBucket) -> f64| {
            let (mut data, mut end) = (Vec::new(), first);
            for spread in self.spreads {
                // A time without readings is a break in the line.
                if spread.from > end {
                    data.push(json!([end.0, Value::Null]));
                }
                data.extend([spread.from, spread.to].map(|time| json!([time.0, shown(value(spread))])));
                end = spread.to;
            }
            json!({ "type": "line", "name": name, "color": colour, "symbol": "none", "lineStyle": { "width": width }, "data": data })
        };
        let mut series = vec![line("mean", BLUE, 2.0, |spread| spread.mean)];
        if self.spreads.iter().any(|spread| shown(spread.min) != shown(spread.max)) {
            series.extend([
                line("most", GREY, 1.0, |spread| spread.max),
                line("least", GREY, 1.0, |spread| spread.min),
            ]);
        }
        for ((name, level), dash) in self.levels.iter().zip(["dashed", "dotted"].into_iter().cycle()) {
            let data = [first, last].map(|time| json!([time.0, shown(*level)]));
            series.push(json!({ "type": "line", "name": name, "color": DARK, "symbol": "none", "lineStyle": { "width": 1.5, "type": dash }, "data": data }));
        }
        let named = series.iter().map(|line| &line["name"]).filter(|&name| name != "most" && name != "least");
        let legend = json!({ "top": 0, "data": named.collect::<Vec<_>>(), "itemStyle": { "opacity": 0 } });
        let (mut times, mut values) = (time_axis(), value_axis(self.unit));
        (times["splitNumber"], values["scale"], values["splitNumber"]) = (3.into(), true.into(), 3.into());
        chart(
            "",
            self.height,
            self.caption,
            json!({ "legend": legend, "xAxis": times, "yAxis": values, "series": series }),
        )
    }
}
