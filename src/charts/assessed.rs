//! The charts of an assessment.

use serde_json::{Value, json};
use unstrand_controller::assessment::{FeedUse, Peaks};
use unstrand_controller::indices::{Charts, Funnel, Heat, Series, Steps};
use unstrand_model::signal::Signal;
use unstrand_model::site::Site;
use unstrand_model::units::Watts;

use super::{
    AMBER, BLUE, Chart, DARK, GREEN, GREY, LIGHT, PALE, PURPLE, RED, chart, tenths, time_axis, value_axis,
};
use crate::show::clock;
use crate::show::indices::PHASES;
use crate::show::numbers::about;

/// The number of rows that fit on a printed page.
const MAX_ROWS: usize = 32;
/// A dot is left out if its time is below this share of the largest dot's time. Such rare dots come from a
/// clock and a load that were read on opposite sides of a change.
const MIN_DOT_SHARE: f64 = 0.002;
/// The minimum width of the colour scale, in kelvin, so that a hall with nearly uniform temperatures does not
/// span the whole range from blue to red.
const MIN_SCALE_WIDTH: f64 = 15.0;

fn name_axis(names: impl Iterator<Item = String>) -> Value {
    let label = json!({ "interval": 0, "width": 190, "overflow": "truncate" });
    json!({ "type": "category", "inverse": true, "data": names.collect::<Vec<_>>(), "axisLabel": label })
}

fn step_axis(series: &Series) -> Value {
    let (first, last) = (series.times.first().copied(), series.times.last().copied());
    let hours = first.zip(last).map_or(0.0, |(first, last)| (last - first).as_seconds() / 3600.0);
    let part = if hours < 2.0 {
        11..19
    } else if hours < 24.0 {
        11..16
    } else {
        5..16
    };
    let labels =
        series.times.iter().map(|&time| clock(time).get(part.clone()).unwrap_or_default().to_owned());
    json!({ "type": "category", "data": labels.collect::<Vec<_>>(), "name": "UTC", "nameLocation": "middle", "nameGap": 26 })
}

fn of_many(count: usize, which: &str) -> String {
    if count > MAX_ROWS { format!(" These are the {MAX_ROWS} of {count} {which}.") } else { String::new() }
}

pub fn capacity(charts: &Charts) -> Option<Chart> {
    let Series { times, rows } = &charts.capacity;
    let largest =
        rows.iter().flatten().flatten().copied().reduce(f64::max)?.max(charts.provisioned.unwrap_or(0.0));
    let (unit, size) = if largest >= 1e7 {
        ("MW", 1e6)
    } else if largest >= 1e4 {
        ("kW", 1e3)
    } else {
        ("W", 1.0)
    };
    let line = |name: &str, colour: &str, values: &[Option<f64>]| {
        let data: Vec<_> = times
            .iter()
            .zip(values)
            .map(|(time, watts)| json!([time.0, watts.map(|watts| tenths(watts / size))]))
            .collect();
        json!({ "type": "line", "name": name, "color": colour, "showSymbol": times.len() < 3, "lineStyle": { "width": 1.5 }, "data": data })
    };
    let mut series = Vec::from_iter(
        charts.provisioned.map(|watts| line("provisioned", DARK, &vec![Some(watts); times.len()])),
    );
    let layers = [("drawn", GREY), ("computing", LIGHT), ("useful", BLUE)].into_iter().zip(rows);
    for ((name, colour), row) in layers.filter(|(_, row)| row.iter().any(Option::is_some)) {
        let mut layer = line(name, colour, row);
        layer["areaStyle"] = json!({ "opacity": 0.75 });
        series.push(layer);
    }
    let caption = if rows[1..].iter().flatten().any(Option::is_some) {
        "Mean IT power. Computing is the part that fed working GPUs, and useful is what those would need at peak FLOPS."
    } else {
        "Mean IT power against what is provisioned. How much of it is useful needs the GPUs' telemetry."
    };
    chart(
        "capacity",
        300,
        caption.into(),
        json!({ "xAxis": time_axis(), "yAxis": value_axis(unit), "series": series }),
    )
}

pub fn funnel(funnel: &Funnel) -> Option<Chart> {
    let (gpus, allocated) = (funnel.gpus as f64, funnel.allocated?);
    let stages = [
        ("installed", Some(gpus), GREY),
        ("less fragments (FTR)", funnel.ftr.map(|ftr| gpus * (1.0 - ftr)), GREY),
        ("held by jobs", Some(gpus * allocated), LIGHT),
        ("computing (UDC)", funnel.udc.map(|udc| gpus * allocated * udc), LIGHT),
        ("effective (ETR)", funnel.effective_gpus, BLUE),
    ];
    let stages: Vec<_> =
        stages.into_iter().filter_map(|(name, gpus, colour)| Some((name, gpus?, colour))).collect();
    let data = stages.iter().map(|&(_, gpus, colour)| json!({ "value": tenths(gpus), "itemStyle": { "color": colour }, "label": { "formatter": about(gpus) } }));
    let option = json!({
        "grid": { "left": 8, "right": 48, "top": 4, "bottom": 8, "outerBoundsMode": "same" },
        "xAxis": value_axis("GPUs"),
        "yAxis": name_axis(stages.iter().map(|stage| stage.0.into())),
        "series": [{ "type": "bar", "label": { "show": true, "position": "right" }, "data": data.collect::<Vec<_>>() }],
    });
    chart(
        "funnel",
        60 + 32 * stages.len(),
        "The GPUs left at each stage, on average over the period.".into(),
        option,
    )
}

pub fn feeds(feeds: &[FeedUse], peaks: Peaks) -> Option<Chart> {
    let mut shown: Vec<_> = feeds
        .iter()
        .filter_map(|feed| Some((feed, feed.failover_peak.or(feed.peak)? / feed.limit)))
        .collect();
    let count = Some(shown.len()).filter(|&count| count > 0)?;
    if count > MAX_ROWS {
        shown.sort_by(|a, b| b.0.limit.total_cmp(&a.0.limit).then(b.1.total_cmp(&a.1)));
        shown.truncate(MAX_ROWS);
    }
    let shares = |watts: fn(&FeedUse) -> Option<f64>| -> Vec<_> {
        shown.iter().map(|(feed, _)| watts(feed).map(|watts| tenths(100.0 * watts / feed.limit))).collect()
    };
    let bar = |name: &str, colour: &str, data| json!({ "type": "bar", "name": name, "color": colour, "barGap": "-100%", "barMaxWidth": 16, "data": data });
    let (worst, static_caps) = (shares(|feed| feed.failover_peak), shares(|feed| feed.static_cap));
    let highest = worst
        .iter()
        .chain(&static_caps)
        .chain(&shares(|feed| feed.peak))
        .flatten()
        .fold(100.0, |a, &b| b.max(a));
    let mut series = vec![bar("allowed", PALE, shares(|feed| Some(feed.limit)))];
    series.extend((worst != shares(|feed| feed.peak)).then(|| bar("peak in the worst case", AMBER, worst)));
    series
        .extend([bar("peak", LIGHT, shares(|feed| feed.peak)), bar("mean", BLUE, shares(|feed| feed.mean))]);
    series[0]["markLine"] = json!({ "symbol": "none", "silent": true, "label": { "show": false }, "lineStyle": { "color": RED }, "data": [{ "xAxis": 100 }] });
    if static_caps.iter().any(Option::is_some) {
        series.push(json!({ "type": "scatter", "name": "static cap", "color": DARK, "symbol": "diamond", "z": 5, "data": static_caps }));
    }
    let mut share_axis = value_axis("% of the feed's limit");
    share_axis["nameGap"] = 26.into();
    share_axis["max"] = ((highest / 20.0).ceil() * 20.0).into();
    let names = shown.iter().map(|(feed, _)| format!("{} ({})", feed.id, Watts(feed.limit)));
    let caption = format!(
        "The worst case is a redundant partner lost, on the worst phase.{}{}",
        if peaks.upper_bound {
            " Peaks are of averaged readings, so the room beyond them is an upper bound."
        } else {
            ""
        },
        of_many(count, "feeds with the highest limits; among equal limits, the fullest")
    );
    chart(
        "feeds",
        95 + 24 * shown.len(),
        caption,
        json!({ "xAxis": share_axis, "yAxis": name_axis(names), "series": series }),
    )
}

pub fn heat(site: &Site, Heat { signal, series }: &Heat) -> Option<Chart> {
    let (what, unit, size) = match signal {
        Signal::GpuTemp => ("hottest GPU", "°C", 1.0),
        Signal::InletTemp => ("inlet air", "°C", 1.0),
        Signal::ReturnTemp => ("return temperature", "°C", 1.0),
        _ => ("power", "kW", 1000.0),
    };
    let highest = |row: &[Option<f64>]| row.iter().flatten().copied().reduce(f64::max);
    let mut racks: Vec<_> = site
        .racks
        .iter()
        .zip(&series.rows)
        .filter_map(|(rack, row)| Some((rack, row, highest(row)?)))
        .collect();
    let count = racks.len();
    if count > MAX_ROWS {
        racks.sort_by(|a, b| b.2.total_cmp(&a.2));
        racks.truncate(MAX_ROWS);
    }
    let cells = racks.iter().enumerate().flat_map(|(y, (_, row, _))| {
        row.iter().enumerate().filter_map(move |(x, value)| Some((x, y, tenths((*value)? / size))))
    });
    let cells: Vec<_> = cells.collect();
    let (least, most) = (
        cells.iter().map(|cell| cell.2).reduce(f64::min)?.floor(),
        cells.iter().map(|cell| cell.2).reduce(f64::max)?.floor() + 1.0,
    );
    let most = if *signal == Signal::Power { most } else { most.max(least + MIN_SCALE_WIDTH) };
    let option = json!({
        "tooltip": { "trigger": "item", "confine": true },
        "xAxis": step_axis(series),
        "yAxis": name_axis(racks.iter().map(|(rack, ..)| rack.id.clone())),
        "visualMap": {
            "min": least, "max": most, "text": [format!("{most} {unit}"), format!("{least} {unit}")],
            "orient": "horizontal", "left": "center", "top": 0, "itemWidth": 12, "itemHeight": 220,
            "inRange": { "color": [BLUE, "#cfe3f3", "#fbe8b0", AMBER, RED] },
        },
        "series": [{ "type": "heatmap", "progressive": 0, "data": cells }],
    });
    let caption = format!(
        "Each rack's {what}. A blank is a time without readings.{}",
        of_many(count, "racks with the highest")
    );
    chart("heat", 95 + 22 * racks.len(), caption, option)
}

pub fn clocks(charts: &Charts) -> Option<Chart> {
    let most = charts.clocks.values().copied().reduce(f64::max)?;
    let dots = |name: &str, colour: &str, is_throttled: bool| {
        let cells = charts
            .clocks
            .iter()
            .filter(|&(key, &seconds)| key.0 == is_throttled && seconds >= MIN_DOT_SHARE * most);
        let data: Vec<_> = cells.map(|(&(_, temp, clock), seconds)| json!({ "value": [temp, clock], "symbolSize": tenths(3.0 + 13.0 * (seconds / most).sqrt()) })).collect();
        (!data.is_empty()).then(|| json!({ "type": "scatter", "name": name, "color": colour, "progressive": 0, "itemStyle": { "opacity": 0.6 }, "data": data }))
    };
    let [mut temps, mut clocks] = ["GPU temperature, °C", "MHz"].map(value_axis);
    (temps["scale"], clocks["scale"]) = (true.into(), true.into());
    let series: Vec<_> = [dots("busy GPUs", BLUE, false), dots("throttled by heat", RED, true)]
        .into_iter()
        .flatten()
        .collect();
    let caption = "A larger dot is more GPU time. A column that falls at the hot end is heat; a level band below the top is a cap.";
    chart(
        "clocks",
        300,
        caption.into(),
        json!({ "tooltip": { "trigger": "item" }, "xAxis": temps, "yAxis": clocks, "series": series }),
    )
}

pub fn steps(Steps { job, series }: &Steps) -> Option<Chart> {
    series.times.first()?;
    let phases = PHASES.into_iter().zip([BLUE, GREY, AMBER, GREEN, PURPLE, RED]).zip(&series.rows);
    let bars = phases.map(|((name, colour), row)| {
        let data: Vec<_> = row.iter().map(|share| share.map(|share| tenths(100.0 * share))).collect();
        json!({ "type": "bar", "name": name, "color": colour, "stack": "time", "barCategoryGap": "0%", "data": data })
    });
    let mut shares = value_axis("% of its GPU time");
    shares["max"] = 100.into();
    let caption = format!("The steps of the job that lost the most GPU time, {job}.");
    chart(
        "steps",
        280,
        caption,
        json!({ "xAxis": step_axis(series), "yAxis": shares, "series": bars.collect::<Vec<_>>() }),
    )
}
