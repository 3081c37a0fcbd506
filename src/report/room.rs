//! How much more the hall can take: in watts, and in racks.

use maud::{Markup, html};
use unstrand_controller::assessment::Assessment;
use unstrand_controller::capacity::RackPlan;

use super::table;
use crate::charts::{self, figure};
use crate::show::plan::{WHAT_IF_TITLES, basis_of_what_if, racks_that_fit, upgrade, what_if_rows};
use crate::show::room::{remarks, room_table};

pub fn racks(plan: &RackPlan) -> Markup {
    html! {
        section {
            h2 { "How many more racks fit" }
            p { strong { (racks_that_fit(plan)) } }
            (figure(charts::what_if(plan)))
            @if !plan.what_if.is_empty() {
                (table(WHAT_IF_TITLES, what_if_rows(plan, 6)))
                p.muted { (basis_of_what_if(plan).join(" ")) }
            }
            @if let Some(text) = plan.upgrade.as_ref().map(upgrade) { p { (text) } }
            @if !plan.unchecked.is_empty() { p.muted { "Not checked: " (crate::show::names(&plan.unchecked)) "." } }
        }
    }
}

pub fn room(assessment: &Assessment) -> Markup {
    html! {
        @if let Some(room) = &assessment.room {
            @let (titles, rows) = room_table(room);
            section {
                h2 { "Room for more load" }
                (table(titles, rows))
                @for remark in remarks(room) { p { (remark) } }
            }
        }
    }
}
