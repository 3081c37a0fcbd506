//! A plan in words.

use unstrand_controller::planning::{Factors, Fit, FunnelPlan, Place, RackPlan};
use unstrand_controller::units::Watts;

use super::numbers::{decimals, percent};
use super::{count, section, table, wrapped};

pub fn funnel(plan: &FunnelPlan) -> String {
    let Factors { ftr, udc, etr } = plan.factors;
    let gpus = plan.gpus as f64;
    let stage = |name: &str, factor: String, left: f64| [name.into(), factor, decimals(left, 2)];
    let stages = [
        stage("installed", String::new(), gpus),
        stage("after fragmentation", format!("FTR {}", decimals(ftr, 4)), gpus * (1.0 - ftr)),
        stage("after the duty cycle", format!("UDC {}", decimals(udc, 4)), gpus * (1.0 - ftr) * udc),
        stage("after throughput", format!("ETR {}", decimals(etr, 4)), plan.effective_gpus),
    ];
    let mut text = format!(
        "{} GPUs yield {} effective ones, or {}.\n\n{}",
        decimals(gpus, 0),
        decimals(plan.effective_gpus, 2),
        percent(plan.share),
        table(["", "factor", "GPUs"], stages)
    );
    if let Some(better) = plan.better {
        let [ftr, udc, etr] =
            [better.factors.ftr, better.factors.udc, better.factors.etr].map(|share| decimals(share, 4));
        let change = format!(
            "{} {}",
            decimals(better.gained_gpus.abs(), 2),
            if better.gained_gpus < 0.0 { "fewer" } else { "more" }
        );
        let lines = [
            Some(format!(
                "The same GPUs yield {} effective ones: {change}.",
                decimals(better.effective_gpus, 2)
            )),
            better
                .worth_per_year
                .map(|worth| format!("At the rental price, that is worth {} a year.", decimals(worth, 0))),
            better
                .gpus_needed
                .map(|gpus| format!("Or {} GPUs would do the same work.", decimals(gpus as f64, 0))),
        ];
        text += &section(&format!("With FTR {ftr}, UDC {udc} and ETR {etr}"), lines.into_iter().flatten());
    }
    if let Some(costs) = plan.costs {
        let lines = [
            Some(costs.owned.map_or("owned: there is none".into(), |cost| format!("owned:  {cost:.2}"))),
            costs.rented.map(|cost| {
                format!(
                    "rented: {cost:.2}, if a rented GPU yields {} (--rented-yield)",
                    percent(costs.rented_yield)
                )
            }),
            costs.break_even_yield.map(|share| match share {
                ..=1.0 => format!("Owning is the cheaper above a yield of {}.", percent(share)),
                _ => "Renting is the cheaper at any yield.".into(),
            }),
        ];
        text += &section("The cost of an effective GPU-hour", lines.into_iter().flatten());
    }
    text
}

pub fn racks(plan: &RackPlan) -> String {
    let measured = plan.measured.as_ref().map(|measured| {
        fit("Above the measured peaks", measured)
            + "  This is an upper bound: it counts on those peaks never being passed.\n"
    });
    [
        format!("Further racks of {}\n", Watts(plan.rack_watts)),
        fit("With everything installed at its worst, at the safe caps", &plan.guaranteed),
        measured.unwrap_or_default(),
        section("Not checked", plan.unchecked.iter().cloned()),
    ]
    .concat()
}

fn fit(basis: &str, fit: &Fit) -> String {
    let row = |place: &Place| {
        let left = match place.watts_left {
            Some(watts) if watts < -0.5 => format!("{} over already", Watts(-watts)),
            Some(watts) => format!("{} left", Watts(watts.max(0.0))),
            None => "its load is not known; `unstrand check` says what to add".into(),
        };
        let cooling = place.cooling_loop.clone().unwrap_or("-".into());
        [place.feeds.join(" + "), cooling, place.racks.to_string(), format!("{}: {left}", place.bound_by)]
    };
    let binds = fit.binds_first.as_ref().map(|bound| format!("; {bound} binds first")).unwrap_or_default();
    let heading = format!("{basis}: {}{binds}", count(fit.racks as usize, "rack fits", "racks fit"));
    format!(
        "\n{}{}",
        wrapped("", "", &heading),
        table(["feeds", "loop", "racks", "bound by"], fit.places.iter().map(row))
    )
}
