//! The report's opening: the loss, its worth and the best actions.

use maud::{Markup, html};
use unstrand_controller::assessment::{Assessment, Stranded, Wasted};
use unstrand_model::units::Watts;

use crate::show::numbers::{about, money, percent};
use crate::show::worth::{
    best_actions, doubts, gain, held_back_for_gpus, held_back_in_cooling, peaks, place_of, thin_coverage,
    title, yearly_basis, yearly_waste,
};

pub fn summary(assessment: &Assessment) -> Markup {
    let recoverable = &assessment.recoverable;
    let currency = recoverable.currency.as_deref();
    html! {
        @if recoverable.stranded.is_some() || recoverable.wasted.is_some() {
            .cards {
                @match recoverable.stranded {
                    Some(stranded) => { (capacity(stranded)) (worth(stranded, currency)) }
                    None => .card { p { "Stranded capacity" } strong { "Not measured" } }
                }
                @match recoverable.wasted {
                    Some(wasted) => (waste(wasted, currency)),
                    None => .card { p { "Wasted electricity" } strong { "Not measured" } }
                }
            }
            p.muted {
                "Stranded capacity is paid for and unused; wasted electricity is burnt for nothing. Each watt is counted once, "
                "and the two are never added."
                @if let Some(basis) = yearly_basis(recoverable) { " " (basis) }
                @if !assessment.report.abstained.is_empty() { " Some patterns could not be judged; the last section says why." }
            }
        } @else {
            p.caution { "No pattern could be judged, so the loss is not known. The last section says what is missing." }
        }
        @for line in held_back_for_gpus(recoverable).into_iter().chain(held_back_in_cooling(recoverable)) { p { (line) } }
        @for caution in peaks(assessment.peaks).into_iter().chain(thin_coverage(assessment)).chain(doubts(assessment)) { p.caution { (caution) } }
    }
}

pub fn actions(assessment: &Assessment) -> Markup {
    let currency = assessment.recoverable.currency.as_deref();
    let actions: Vec<_> = best_actions(&assessment.recoverable.actions).collect();
    html! {
        @if !actions.is_empty() {
            h2 { "The best actions" }
            ol.actions {
                @for action in actions {
                    li {
                        p { strong { (title(action)) } }
                        p { (gain(action, currency)) }
                        p.muted { (place_of(action)) }
                    }
                }
            }
        }
    }
}

fn capacity(stranded: Stranded) -> Markup {
    html! {
        .card {
            p { "Stranded, and recoverable" @if stranded.upper_bound { ": at most" } }
            strong { (Watts(stranded.watts)) }
            @if let Some(share) = stranded.share { p { (percent(share)) " of the contracted power" } }
            @if let Some(gpus) = stranded.gpus { p { "as much as " (about(gpus)) " GPUs at full power" } }
        }
    }
}

fn worth(stranded: Stranded, currency: Option<&str>) -> Markup {
    html! {
        .card {
            p { "Its worth a year" @if stranded.per_year().is_some() { ": at most" } }
            @match (stranded.as_gpus_per_year, stranded.as_power_per_year) {
                (Some(as_gpus), as_power) => {
                    strong { (money(as_gpus, currency)) }
                    p { "as GPU-hours" }
                    @if let Some(as_power) = as_power { p { "or " (money(as_power, currency)) " as power" } }
                }
                (None, Some(as_power)) => { strong { (money(as_power, currency)) } p { "as power" } }
                (None, None) => { strong { "Not priced" } p { "The site file's prices would give it." } }
            }
        }
    }
}

fn waste(wasted: Wasted, currency: Option<&str>) -> Markup {
    html! {
        .card {
            p { "Wasted, and avoidable" }
            strong { (Watts(wasted.watts)) }
            @if wasted.watts > 0.0 {
                @if let Some(range) = wasted.range { p { (range) } }
                p { (yearly_waste(wasted)) }
                @if let Some(cost) = wasted.cost_per_year { p { "which cost about " (money(cost, currency)) } }
            }
        }
    }
}
