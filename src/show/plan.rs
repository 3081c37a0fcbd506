//! A plan in words.

use unstrand_controller::capacity::{Factors, Fit, FunnelPlan, Place, RackPlan, Upgrade, WhatIf};
use unstrand_model::units::Watts;

use super::numbers::{about, decimals, percent};
use super::room::{binding, kilowatts};
use super::{DETAIL, count, names, or_dash, section, table, wrapped};

const PLACES_SHOWN: usize = 12;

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
    let more_unchecked = (plan.unchecked.len() > PLACES_SHOWN).then(|| "and more, which --json lists".into());
    let what_if = (!plan.what_if.is_empty()).then(|| {
        let notes: String = basis_of_what_if(plan).iter().map(|note| wrapped("  ", DETAIL, note)).collect();
        format!(
            "\nThe history, replayed with more racks\n{}{notes}",
            table(WHAT_IF_TITLES, what_if_rows(plan, 12))
        )
    });
    [
        wrapped("", "", &racks_that_fit(plan)),
        fit("With everything installed at its worst, at the safe caps", &plan.guaranteed),
        measured.unwrap_or_default(),
        what_if.unwrap_or_default(),
        section("The upgrade that frees the most", plan.upgrade.iter().map(upgrade)),
        section("Not checked", plan.unchecked.iter().take(PLACES_SHOWN).cloned().chain(more_unchecked)),
    ]
    .concat()
}

pub fn racks_that_fit(plan: &RackPlan) -> String {
    let like = plan.like.as_ref().map(|rack| format!(", like {rack}")).unwrap_or_default();
    let measured =
        plan.measured.as_ref().map(|fit| format!(", or {} going by the measured peaks", fit.racks));
    format!(
        "More racks of {}{like}: {} guaranteed{}. These counts leave no safety margin.",
        Watts(plan.rack_watts),
        plan.guaranteed.racks,
        measured.unwrap_or_default()
    )
}

/// Lists the places where racks fit. If there are none, it lists the limit that binds at the first few
/// places.
fn fit(basis: &str, fit: &Fit) -> String {
    let row = |place: &&Place| {
        let left = match place.watts_left {
            Some(watts) if watts < -0.5 => format!("{} over already", Watts(-watts)),
            Some(watts) => format!("{} left", Watts(watts.max(0.0))),
            None => "its load is not known; `unstrand check` says what to add".into(),
        };
        let feeds =
            format!("{}{}", place.feeds.join(" + "), if place.own_pdus { ", with own PDUs" } else { "" });
        [
            feeds,
            or_dash(place.cooling_loop.clone()),
            place.racks.to_string(),
            format!("{}: {left}", place.bound_by),
        ]
    };
    let places: Vec<_> = fit.places.iter().filter(|place| place.racks > 0 || fit.racks == 0).collect();
    let binds = fit.binds_first.as_ref().map(|bound| format!("; {bound} binds first")).unwrap_or_default();
    let heading = format!("{basis}: {}{binds}", count(fit.racks as usize, "rack fits", "racks fit"));
    let rest = (places.len() > PLACES_SHOWN)
        .then(|| format!("and {} more places, which --json lists", places.len() - PLACES_SHOWN));
    let notes: String = rest
        .into_iter()
        .chain(fit.binds.iter().map(binding))
        .map(|note| wrapped("  ", DETAIL, &note))
        .collect();
    let rows = table(["feeds", "loop", "racks", "bound by"], places.iter().take(PLACES_SHOWN).map(row));
    format!("\n{}{rows}{notes}", wrapped("", "", &heading))
}

pub const WHAT_IF_TITLES: [&str; 7] =
    ["racks", "worst feed", "its load", "minutes over", "cap that fits", "GPU-hours gained", "lost to caps"];

/// Rows for about `target_rows` evenly spaced steps, and for the last step.
pub fn what_if_rows(plan: &RackPlan, target_rows: u64) -> Vec<[String; 7]> {
    let last = plan.what_if.last().map_or(0, |step| step.racks);
    let row = |step: &WhatIf| {
        let lost = step.lost.as_ref().map(|lost| format!(" without {lost}")).unwrap_or_default();
        [
            format!("+{}", step.racks),
            or_dash(step.worst_feed.as_ref().map(|feed| format!("{feed}{lost}"))),
            or_dash(
                step.worst_watts
                    .zip(step.limit)
                    .map(|(watts, limit)| format!("{} ({:.0}%)", kilowatts(watts), 100.0 * watts / limit)),
            ),
            decimals(step.minutes_over.ceil(), 0),
            or_dash(step.cap_watts.map(|cap| format!("{cap:.0} W"))),
            or_dash(step.gpu_hours_gained.map(about)),
            or_dash(step.gpu_hours_lost.map(about)),
        ]
    };
    let stride = last.div_ceil(target_rows).max(1);
    plan.what_if
        .iter()
        .filter(|step| step.racks.is_multiple_of(stride) || step.racks == last)
        .map(row)
        .collect()
}

pub fn basis_of_what_if(plan: &RackPlan) -> Vec<String> {
    let draw = match &plan.like {
        Some(rack) => {
            format!("Each new rack draws what the racks built like {rack} drew on average, at each moment.")
        }
        None => format!("Each new rack draws {} all the time.", Watts(plan.rack_watts)),
    };
    let over = "The minutes over are those in which a feed would have passed its limit with another lost, or the site would have passed its contract.";
    let caps = plan.what_if.iter().any(|step| step.gpu_hours_lost.is_some()).then(|| {
        "The cap fits whatever those racks' GPUs do. The hours lost are an estimate for capping them in those minutes only.".into()
    });
    let cooling = plan.what_if.iter().find(|step| !step.loops_over.is_empty()).map(|step| {
        format!(
            "From {} on, the peak would also pass the cooling capacity of {}.",
            count(step.racks as usize, "rack", "racks"),
            names(&step.loops_over)
        )
    });
    [draw, over.into()].into_iter().chain(caps).chain(cooling).collect()
}

pub fn upgrade(Upgrade { of, more_racks, then_binds }: &Upgrade) -> String {
    let name = |id: &str| if id == "contracted_power" { "the contract".into() } else { id.to_owned() };
    let what = format!("More capacity on {}", names(&of.iter().map(|id| name(id)).collect::<Vec<_>>()));
    let next = then_binds.as_deref().map_or("another limit".into(), name);
    match more_racks {
        Some(0) => format!("No single upgrade lets another rack in. {what} would need more on {next} too."),
        Some(more) => format!(
            "{what} would let {} in, until {next} binds.",
            count(*more as usize, "more rack", "more racks")
        ),
        None => format!("{what} would let more racks in, and the site file gives no other limit."),
    }
}
