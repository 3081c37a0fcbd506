//! The worst feed's load, and the cap that always fits, as racks are added.

use serde_json::json;
use unstrand_controller::capacity::{RackPlan, WhatIf};

use super::{AMBER, BLUE, Chart, DARK, LIGHT, RED, chart, tenths, value_axis};

pub fn what_if(plan: &RackPlan) -> Option<Chart> {
    let share = |step: &WhatIf| Some(tenths(100.0 * step.worst_watts? / step.limit?));
    let highest = plan.what_if.iter().filter_map(share).reduce(f64::max)?;
    let fit = plan.measured.as_ref().map_or(0, |fit| fit.racks);
    let class = |step: &WhatIf| match step.racks {
        _ if step.minutes_over > 0.0 => 3,
        racks if racks <= plan.guaranteed.racks => 0,
        racks if racks <= fit => 1,
        _ => 2,
    };
    let classes = [
        ("guaranteed", BLUE),
        ("fits the peaks", LIGHT),
        ("fits if they work as now", AMBER),
        ("needs capping", RED),
    ];
    let mut series = Vec::new();
    for (index, (name, colour)) in classes.into_iter().enumerate() {
        let data: Vec<_> =
            plan.what_if.iter().map(|step| share(step).filter(|_| class(step) == index)).collect();
        if data.iter().any(Option::is_some) {
            series
                .push(json!({ "type": "bar", "name": name, "color": colour, "stack": "load", "data": data }));
        }
    }
    series[0]["markLine"] = json!({
        "symbol": "none", "silent": true, "lineStyle": { "color": RED }, "data": [{ "yAxis": 100 }],
        "label": { "position": "insideStartTop", "formatter": "limit", "color": RED },
    });
    let mut axes = vec![value_axis("worst feed, % of its limit")];
    axes[0]["max"] = ((highest.max(100.0) / 20.0).floor() * 20.0 + 20.0).into();
    let caps: Vec<_> = plan.what_if.iter().map(|step| step.cap_watts).collect();
    if caps.iter().any(Option::is_some) {
        let mut axis = value_axis("GPU cap, W");
        axis["splitLine"] = json!({ "show": false });
        axes.push(axis);
        series.push(json!({ "type": "line", "name": "cap that always fits", "color": DARK, "yAxisIndex": 1, "showSymbol": false, "data": caps }));
    }
    let racks: Vec<_> = plan.what_if.iter().map(|step| step.racks).collect();
    let option = json!({
        "grid": { "left": 8, "right": 8, "top": 56, "bottom": 8, "outerBoundsMode": "same", "outerBoundsContain": "all" },
        "xAxis": { "type": "category", "data": racks, "name": "more racks", "nameLocation": "middle", "nameGap": 26 },
        "yAxis": axes,
        "series": series,
    });
    let caption = "This period replayed with more racks. Each bar is the highest load of the fullest feed, with one other feed lost.";
    chart("what-if", 320, caption.into(), option)
}
