use indexmap::IndexMap;

use super::{Fit, RackKind, RackPlan};
use crate::state::Summary;
use crate::testing::site;

/// Its rack draws 20 kW at the safe caps.
const HALL: &str = "
feeds: [{ id: a, limit: 105 kW }, { id: b, limit: 90 kW, other_load: 5 kW }]
cooling_loops: [{ id: water }, { id: cdu, parent: water, capacity: 500 kW }]
racks: [{ id: r, feeds: [a, b], cooling_loop: cdu }]
nodes: [{ id: 'n[1-4]', rack: r, gpus: 8, overhead: 1 kW, gpu_cap: { max: 700 W, safe: 500 W } }]";

fn plan(yaml: &str, peaks: &[(&str, f64)]) -> RackPlan {
    let site = site(yaml);
    let summary =
        |&(name, max): &(&str, f64)| (name.to_owned(), Summary { samples: 1, min: 0.0, mean: 0.0, max });
    let signals: IndexMap<_, _> = peaks.iter().map(summary).collect();
    RackPlan::new(&site, RackKind::like(&site, "r", 0.75).unwrap(), Some(&signals))
}

fn outcome(fit: &Fit) -> (u64, &str, Option<f64>) {
    (fit.racks, fit.binds_first.as_deref().unwrap(), fit.places[0].watts_left)
}

#[test]
fn a_new_rack_must_fit_on_either_feed_alone() {
    let plan = plan(HALL, &[("b.failover_power", 9e3)]);
    assert_eq!(outcome(&plan.guaranteed), (3, "b", Some(5e3)));
    assert_eq!(outcome(&plan.measured.unwrap()), (4, "b", Some(1e3)));
    assert_eq!(plan.unchecked.len(), 2);
}

#[test]
fn a_loop_or_the_contract_may_bind_before_any_feed() {
    assert_eq!(outcome(&plan(&HALL.replace("500 kW", "60 kW"), &[]).guaranteed), (2, "cdu", Some(0.0)));
    let contracted = format!("{HALL}\ncontracted_power: 50 kW");
    assert_eq!(outcome(&plan(&contracted, &[]).guaranteed), (1, "contracted_power", Some(5e3)));
}

#[test]
fn nothing_is_added_beside_a_load_that_is_not_known() {
    let bare_rack = HALL.replace("racks: [", "racks: [{ id: x, feeds: [a, b], cooling_loop: cdu }, ");
    let fit = plan(&bare_rack, &[]).guaranteed;
    assert_eq!((fit.racks, fit.places[0].watts_left), (0, None));
}

#[test]
fn places_under_one_parent_share_its_room() {
    let hall = HALL
        .replace(
            "feeds: [{",
            "feeds: [{ id: ups, limit: 100 kW }, { id: c, parent: ups, limit: 70 kW, other_load: 0 W }, {",
        )
        .replace("id: a,", "id: a, parent: ups,")
        .replace("id: b, limit: 90", "id: b, limit: 65");
    let fit = plan(&hall, &[]).guaranteed;
    let places: Vec<_> = fit.places.iter().map(|place| (place.racks, place.bound_by.as_str())).collect();
    assert_eq!((fit.racks, places), (4, vec![(2, "b"), (2, "ups")]));
}

#[test]
fn a_peak_while_the_partners_meter_is_blank_still_counts() {
    let plan = plan(HALL, &[("a.failover_power", 9e3), ("b.failover_power", 9e3), ("a.power", 80e3)]);
    assert_eq!(outcome(&plan.measured.unwrap()), (0, "b", Some(10e3)));
}
