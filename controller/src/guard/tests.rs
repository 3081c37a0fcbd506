//! Tests the guard alone, with moves that no solver would make.

use unstrand_model::site::ActionKind::{self, Flow, PowerCap, SupplyTemp};

use crate::plan::{LimitReason, Move, Plan};
use crate::policy::Proposal;
use crate::testing::Bench;

const SITE: &str = "feeds: [{ id: a, limit: 2200 W }, { id: b, limit: 9 kW }]
cooling_loops:
  - { id: c, supply_temp: { min: 10 C, max: 60 C, safe: 18 C }, return_temp: { max: 80 C }, flow: { min: 5 L/min, max: 99 L/min } }
  - { id: shared, partial: true, supply_temp: { min: 10 C, max: 30 C } }
  - { id: bare, supply_temp: { min: 10 C, max: 30 C } }
racks: [{ id: r, feeds: [a, b], cooling_loop: c }]
nodes: [{ id: n, rack: r, gpus: 2, overhead: 1 kW, gpu_cap: { min: 200 W, max: 700 W, safe: 300 W }, gpu_temp: { max: 85 C } }]
act: { supply_temp: { mode: dry-run, only: [bare], step: 0.5 C } }";

fn bench(changes: &[(&str, f64)]) -> Bench {
    let mut bench = Bench::new(SITE, "");
    bench.set(&[
        ("a.power", 900.0),
        ("b.power", 900.0),
        ("gpus.power_cap", 500.0),
        ("gpus.power", 500.0),
        ("gpus.temp", 50.0),
        ("r.alarm", 0.0),
    ]);
    bench.set(&[("c.supply_temp", 20.0), ("c.return_temp", 21.0), ("c.flow", 80.0), ("site.dew_point", 9.0)]);
    bench
        .set(&[("shared.supply_temp", 20.0), ("bare.supply_temp", 20.0), ("bare.flow", 20.0)])
        .set(changes)
        .tick();
    bench
}

/// Runs the guard on the moves, and returns its result for the first one.
fn guarded(bench: &Bench, moves: &[(ActionKind, &str, f64)]) -> (Option<f64>, Option<LimitReason>) {
    let (state, mut plan) = (bench.engine.state(), Plan::default());
    for &(kind, target, asked) in moves {
        let target = bench.site.entity(target).unwrap();
        let proposal = Proposal {
            origin: crate::policy::Origin::Guard,
            value: Some(asked),
            gain: None,
            gain_range: None,
            is_tuned: false,
            reason: "".into(),
            author: None,
            version: None,
        }
        .into();
        let step = Move {
            kind,
            from: state.present(kind, target),
            to: Some(asked),
            asked,
            limited_by: None,
            proposal,
            is_optional: false,
        };
        plan.moves.insert((kind, target), step);
    }
    super::check(
        &crate::plan::PlanningInput::new(&state, &crate::actuation::Actuation::new(&bench.site)),
        &mut plan,
        None,
    );
    let step = plan.get(moves[0].0, bench.site.entity(moves[0].1).unwrap()).unwrap();
    (step.to, step.limited_by)
}

#[test]
fn a_sound_move_passes() {
    for sound in [(PowerCap, "n/gpu0", 700.0), (SupplyTemp, "c", 50.0), (Flow, "c", 20.0)] {
        assert_eq!(guarded(&bench(&[]), &[sound]), (Some(sound.2), None));
    }
}

#[test]
fn ranges_and_steps_hold() {
    let bench = bench(&[]);
    assert_eq!(guarded(&bench, &[(PowerCap, "n/gpu0", -5.0)]), (Some(200.0), Some(LimitReason::Range)));
    assert_eq!(guarded(&bench, &[(Flow, "c", 1e9)]), (Some(99.0), Some(LimitReason::Range)));
    assert_eq!(guarded(&bench, &[(Flow, "bare", 1.0)]), (Some(20.0), Some(LimitReason::NoRange)));
    assert_eq!(guarded(&bench, &[(SupplyTemp, "bare", 29.0)]), (Some(20.5), Some(LimitReason::Step)));
    assert_eq!(guarded(&bench, &[(SupplyTemp, "bare", 12.0)]), (Some(12.0), None));
    assert_eq!(
        guarded(&bench, &[(SupplyTemp, "shared", 25.0)]),
        (Some(20.0), Some(LimitReason::PartialLoop))
    );
}

#[test]
fn caps_must_fit_with_a_partner_lost() {
    assert_eq!(
        guarded(&bench(&[]), &[(PowerCap, "n/gpu0", 700.0), (PowerCap, "n/gpu1", 505.0)]).0,
        Some(500.0)
    );
    assert_eq!(guarded(&bench(&[("gpus.power_cap", 700.0)]), &[(PowerCap, "n/gpu0", 700.0)]).0, Some(200.0));
}

#[test]
fn moves_that_are_each_sound_are_refused_if_together_too_hot() {
    let together = [(PowerCap, "n/gpu0", 700.0), (SupplyTemp, "c", 50.0)];
    assert_eq!(guarded(&bench(&[]), &together).0, Some(500.0));
    assert_eq!(guarded(&bench(&[]), &[(SupplyTemp, "c", 50.0), (Flow, "c", 20.0)]).0, Some(20.0));
    assert_eq!(guarded(&bench(&[("c.return_temp", 45.0)]), &[(Flow, "c", 20.0)]).0, Some(80.0));
}

#[test]
fn the_dew_point_holds_known_or_not() {
    let mut bench = bench(&[]);
    assert_eq!(guarded(&bench, &[(SupplyTemp, "c", 10.0)]), (Some(18.0), Some(LimitReason::NoDewPoint)));
    let dew_point = bench.value("site.dew_point").unwrap();
    [dew_point + 0.1, dew_point]
        .into_iter()
        .for_each(|moved| _ = bench.set(&[("site.dew_point", moved)]).tick());
    assert_eq!(guarded(&bench, &[(SupplyTemp, "c", 10.0)]), (Some(12.0), Some(LimitReason::DewPoint)));
    bench.silence("site.dew_point");
    assert_eq!(guarded(&bench, &[(SupplyTemp, "c", 10.0)]), (Some(18.0), Some(LimitReason::NoDewPoint)));
}

#[test]
fn an_alarm_holds_safe_values() {
    let bench = bench(&[("r.alarm", 1.0)]);
    assert_eq!(guarded(&bench, &[(PowerCap, "n/gpu0", 600.0)]).0, Some(300.0));
    assert_eq!(guarded(&bench, &[(SupplyTemp, "c", 25.0)]).0, Some(18.0));
    assert_eq!(guarded(&bench, &[(Flow, "c", 50.0)]).0, Some(80.0));
}

#[test]
fn doubtful_data_loosens_nothing_but_still_lets_margin_be_added() {
    let silenced = |point| {
        let mut bench = bench(&[]);
        bench.silence(point);
        bench
    };
    for bench in [
        silenced("b.power"),
        silenced("r.alarm"),
        silenced("n/gpu0.temp"),
        bench(&[("a.power", 1e12)]),
        bench(&[("a.power", 100.0), ("b.power", 100.0)]),
    ] {
        assert_eq!(guarded(&bench, &[(PowerCap, "n/gpu0", 600.0)]).0, Some(500.0));
        assert_eq!(guarded(&bench, &[(PowerCap, "n/gpu0", 400.0)]).0, Some(400.0));
    }
    for bench in [silenced("c.flow"), silenced("c.return_temp"), silenced("n/gpu1.temp")] {
        assert_eq!(guarded(&bench, &[(SupplyTemp, "c", 25.0)]).0, Some(20.0));
    }
}

#[test]
fn higher_caps_must_not_overheat_the_return() {
    let hot = bench(&[("c.flow", 5.0), ("c.return_temp", 79.7)]);
    assert_eq!(guarded(&hot, &[(PowerCap, "n/gpu0", 700.0)]).0, Some(500.0));
    assert_eq!(guarded(&hot, &[(PowerCap, "n/gpu0", 550.0)]).0, Some(550.0));
}

#[test]
fn standing_values_are_checked_with_no_policy_at_all() {
    assert_eq!(bench(&[]).tick().recommendations, []);

    let report = bench(&[("r.alarm", 1.0)]).tick();
    assert_eq!((report.to(PowerCap, "n/gpu1"), report.to(SupplyTemp, "c")), (Some(300.0), Some(18.0)));

    let report = bench(&[("site.dew_point", 22.0), ("gpus.temp", 80.0)]).tick();
    assert_eq!((report.to(SupplyTemp, "c"), report.to(PowerCap, "n/gpu1")), (Some(25.0), Some(475.0)));

    let mut overloaded =
        bench(&[("gpus.power_cap", 700.0), ("gpus.power", 690.0), ("a.power", 1150.0), ("b.power", 1150.0)]);
    assert!(overloaded.tick().mismatches[0].message.contains("with a partner lost"));
    let report = overloaded.set(&[("a.power", 1000.0)]).tick();
    assert_eq!((report.to(PowerCap, "n/gpu0"), &*report.recommendations[0].policy), (Some(600.0), "guard"));
}
