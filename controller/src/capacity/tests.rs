use super::{Fit, RackKind, RackPlan};
use crate::assessment::Assessor;
use crate::testing::{START, TICK, assert_near, inputs, site};

/// The hall's rack draws 20 kW at the safe caps.
const HALL: &str = "
feeds: [{ id: a, limit: 105 kW }, { id: b, limit: 90 kW, other_load: 5 kW }]
cooling_loops: [{ id: water }, { id: cdu, parent: water, capacity: 500 kW }]
racks: [{ id: r, feeds: [a, b], cooling_loop: cdu }]
nodes: [{ id: 'n[1-4]', rack: r, gpus: 8, overhead: 1 kW, gpu_cap: { max: 700 W, safe: 500 W } }]";

/// Each row holds the readings of one tick.
fn plan_after(yaml: &str, rows: &[&[(&str, f64)]], add: u64) -> RackPlan {
    let site = site(yaml);
    let kind = RackKind::like(&site, "r", 0.75).unwrap();
    let mut assessor = Assessor::new(site.clone(), &[], []);
    assessor.set_new_rack_spec(kind.question(&site));
    for (now, row) in (0..).map(|tick| START + TICK * tick).zip(rows) {
        assessor.observe(&inputs(&site, now, row), now);
    }
    RackPlan::new(&site, kind, Some(&assessor.finish().loads), |_| add)
}

fn plan(yaml: &str, readings: &[(&str, f64)]) -> RackPlan {
    plan_after(yaml, &[readings], 0)
}

fn outcome(fit: &Fit) -> (u64, &str, Option<f64>) {
    (fit.racks, fit.binds_first.as_deref().unwrap(), fit.places[0].watts_left)
}

#[test]
fn a_new_rack_must_fit_on_either_feed_alone() {
    let plan = plan(HALL, &[("a.power", 4e3), ("b.power", 5e3)]);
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
    let hall = "
feeds: [{ id: ups, limit: 145 kW }, { id: a, parent: ups, limit: 65 kW }, { id: b, parent: ups, limit: 200 kW }]
racks: [{ id: r, feeds: [a] }, { id: r2, feeds: [a] }, { id: r3, feeds: [b] }]
nodes:
  - { id: 'n[1-4]', rack: r, gpus: 8, overhead: 1 kW, gpu_cap: { max: 500 W } }
  - { id: 'm[1-4]', rack: r2, gpus: 8, overhead: 1 kW, gpu_cap: { max: 500 W } }
  - { id: 'k[1-4]', rack: r3, gpus: 8, overhead: 1 kW, gpu_cap: { max: 500 W } }";
    let fit = plan(hall, &[]).guaranteed;
    assert_eq!((fit.racks, fit.binds_first.as_deref()), (4, Some("ups")));
    assert!(fit.places[0].racks <= 1);
}

/// Plans for a hall whose rack drew 10 kW for nine ticks and 25 kW for one, on a pair of feeds that carries
/// 90 kW.
fn replayed(add: u64) -> RackPlan {
    let (low, high) =
        (&[("a.power", 5e3), ("b.power", 5e3)][..], &[("a.power", 12.5e3), ("b.power", 12.5e3)][..]);
    let hall = HALL.replace(", other_load: 5 kW", "").replace("max: 700 W", "min: 100 W, max: 700 W");
    plan_after(&hall, &[low, low, low, low, high, low, low, low, low, low], add)
}

#[test]
fn more_racks_draw_what_the_present_one_did_at_each_moment() {
    let steps = replayed(4).what_if;
    let worst: Vec<_> = steps.iter().map(|step| (step.racks, step.worst_watts.unwrap())).collect();
    assert_eq!(worst, [(0, 25e3), (1, 50e3), (2, 75e3), (3, 100e3), (4, 125e3)]);
    assert_eq!((steps[4].worst_feed.as_deref(), steps[4].lost.as_deref()), (Some("b"), Some("a")));
    assert_eq!((steps[2].minutes_over, steps[2].work_lost), (0.0, Some(0.0)));
    assert_near(Some(steps[3].minutes_over), 5.0 / 60.0, 1e-9);
    // Five racks of 32 GPUs and 4 kW of overhead each.
    assert_eq!(steps[4].cap_watts, Some(((90e3 - 5.0 * 4e3) / 160.0_f64).floor()));
    assert!(steps[4].gpu_hours_lost > Some(0.0) && steps[4].gpu_hours_lost < steps[4].gpu_hours_gained);
}

#[test]
fn the_upgrade_is_of_a_whole_redundant_set_and_says_what_binds_next() {
    let upgrade = replayed(0).upgrade.unwrap();
    // The loop takes 500 kW: 23 racks of 20 kW above the peak of 25 kW, of which 3 fitted before.
    assert_eq!((upgrade.of, upgrade.more_racks), (vec!["a".to_owned(), "b".to_owned()], Some(20)));
    assert_eq!(upgrade.then_binds.as_deref(), Some("cdu"));
}

#[test]
fn a_peak_while_the_partners_meter_is_blank_still_counts() {
    let (both, only_a) = (&[("a.power", 4e3), ("b.power", 5e3)][..], &[("a.power", 80e3)][..]);
    let plan = plan_after(HALL, &[both, &[], &[], &[], only_a], 0);
    // The rack's other cord is assumed to carry the same load.
    assert_eq!(outcome(&plan.measured.unwrap()), (0, "b", Some(90e3 - 160e3)));
}
