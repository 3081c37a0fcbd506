//! The built-in policies against the built-in scenarios. `cargo bench` runs the full count of seeds.

#[path = "../benches/recorded/mod.rs"]
mod recorded;

use unstrand_model::time::Span;
use unstrand_model::yaml::Document;
use unstrand_sim::plant::{Totals, slowdown};
use unstrand_sim::scenario::Scenario;
use unstrand_sim::score::{PATTERNS, Score, error};
use unstrand_sim::trial::{Runs, START, Trial};

use crate::planted::{PLANTED, found};
use crate::support::{Folder, project_file};

fn trial<T>(name: &str, seed: u64, run: impl Fn(Trial) -> T) -> T {
    let (scenario, policies) =
        (Scenario::open(name, "".as_ref()).unwrap(), unstrand::policies::load(None).unwrap());
    run(Trial { scenario: &scenario, policies: &policies, seed, start: START })
}

fn runs(name: &str) -> Runs {
    let runs = trial(name, 1, |trial| trial.compare().runs);
    assert_eq!((runs.unchanged.violations, runs.controlled.violations), (0, 0));
    runs
}

#[test]
fn each_scenario_shows_exactly_what_is_planted_in_it() {
    for (name, planted) in PLANTED {
        for seed in 1..=2 {
            let assessment = trial(name, seed, |trial| trial.watch().0);
            assert_eq!(found(&assessment), planted, "{name}, seed {seed}");
            let report = assessment.report;
            assert!(
                report.mismatches.is_empty()
                    && report.policy_errors.is_empty()
                    && report.abstained.is_empty(),
                "{name}, seed {seed}"
            );
        }
    }
}

#[test]
fn with_a_policys_file_removed_its_finding_is_gone() {
    let scenario = Scenario::open("all", "".as_ref()).unwrap();
    let scenario = Scenario { duration: Span::minutes(150), ..scenario };
    for removed in PATTERNS {
        let mut policies = unstrand::policies::load(None).unwrap();
        policies.retain(|policy| policy.name != removed.to_lowercase());
        let (assessment, _) =
            Trial { scenario: &scenario, policies: &policies, seed: 1, start: START }.watch();
        let is_found =
            |pattern: &str| assessment.report.findings.iter().any(|finding| finding.pattern == pattern);
        assert!(PATTERNS.into_iter().all(|pattern| is_found(pattern) == (pattern != removed)), "{removed}");
    }
}

#[test]
fn a_hot_racks_patterns_are_linked_and_its_loss_counts_once() {
    let assessment = trial("nats", 1, |trial| trial.watch().0);
    let findings = &assessment.report.findings;
    let sum = |pattern: &str| -> f64 {
        findings
            .iter()
            .filter(|each| each.pattern == pattern)
            .filter_map(|each| each.mean_stranded_watts)
            .sum()
    };
    let mut followers = findings.iter().filter(|each| each.pattern != "UTT");
    assert!(followers.all(|each| each.cause.as_ref().is_some_and(|cause| cause.pattern == "UTT")));
    let recoverable = assessment.recoverable.stranded.unwrap().watts;
    assert!(sum("NATS") > 0.25 * sum("UTT") && sum("BSI") > 0.0);
    assert!((recoverable - sum("UTT") - sum("BSI")).abs() < 0.1 * sum("NATS"), "{recoverable}");
}

#[test]
fn random_halls_are_judged_as_their_own_books_say() {
    let (policies, mut score) = (unstrand::policies::load(None).unwrap(), Score::default());
    (2..=7).for_each(|seed| score.add(Score::of_hall(seed, &policies).unwrap()));
    assert_eq!(score.false_alarms, [""; 0]);
    // Small losses lie under the policies' thresholds.
    assert!(!score.misses.is_empty());
    for (pattern, each) in &score.patterns {
        let (found, large) = each.found_among(if *pattern == "PDS" { 10e3 } else { 1.5e3 }..f64::INFINITY);
        assert_eq!(found, large, "{pattern}: {:?}", score.misses);
        let sums = each.amounts.iter().fold((0.0, 0.0), |sum, pair| (sum.0 + pair.0, sum.1 + pair.1));
        // The watts of these two rest on a chiller's and a pump's curves, which no sensor gives. A small sum is one or
        // two findings near their threshold.
        let factor = if ["STH", "LCFM"].contains(pattern) || sums.1 < 1e3 { 3.0 } else { 1.25 };
        assert!((1.0 / factor..factor).contains(&(sums.0 / sums.1)), "{pattern}: {sums:?}");
    }
    for (name, pairs) in score.indices.iter().filter(|(name, _)| !name.starts_with("ETT loss")) {
        assert!(pairs.iter().all(|&pair| error(pair) < 0.1), "{name}: {pairs:?}");
    }
}

#[test]
fn trial_steps_cost_the_tuned_hall_next_to_nothing() {
    let (unchanged, (controlled, _)) = trial("tuned", 1, |trial| (trial.unchanged(), trial.control()));
    // Allow a small difference: jobs land on different nodes, and no two GPUs are quite alike.
    let figures = |run: Totals| [run.work, run.energy_kwh];
    let mut pairs = figures(controlled).into_iter().zip(figures(unchanged));
    assert!(pairs.all(|pair| error(pair) < 0.005), "{controlled:?} against {unchanged:?}");
    assert!(controlled.cooling_kwh - unchanged.cooling_kwh < 0.002 * unchanged.energy_kwh, "{controlled:?}");
    assert_eq!((controlled.throttled_gpu_hours, controlled.violations), (0.0, 0));
}

#[test]
fn each_remedy_wins_what_it_is_for() {
    let Runs { unchanged, controlled, .. } = runs("pds");
    assert!(controlled.work > 1.1 * unchanged.work);
    // What can be saved depends on the drawn plant, and part of the run passes before the first step.
    for name in ["sth", "lcfm"] {
        let Runs { unchanged, controlled, best_fixed, .. } = runs(name);
        let [ours, best] = [controlled, best_fixed.totals].map(|run| unchanged.cooling_kwh - run.cooling_kwh);
        assert!(
            best > 1.0 && ours > 0.5 * best && controlled.throttled_gpu_hours == 0.0,
            "{name}: {ours} of {best} kWh"
        );
    }
    let Runs { unchanged, controlled, .. } = runs("nats");
    assert!(controlled.throttled_gpu_hours < 0.5 * unchanged.throttled_gpu_hours);
    for name in ["pcb", "bsi", "utt"] {
        let Runs { unchanged, controlled, .. } = runs(name);
        assert!(controlled.work > 1.01 * unchanged.work, "{name}");
    }
}

#[test]
fn a_dense_hall_does_more_work_than_under_any_fixed_plan_and_stays_within_its_feeds() {
    let text = project_file("sim/scenarios/dense.yaml").replace("duration: 4h", "duration: 1h");
    let runs = Folder::with(&[("dense.yaml", &text)]).run("sim dense.yaml --json").json(0)["runs"].take();
    let work = ["nameplate", "measured_peak", "best_fixed", "unstrand", "oracle"]
        .map(|run| runs[run]["work"].as_f64().unwrap());
    assert!(work.is_sorted() && work[3] > 1.06 * work[2], "{work:?}");
    assert!(
        runs["unstrand"]["violations"] == 0
            && runs["unstrand"]["longest_overload_seconds"].as_f64() < Some(5.0)
    );
}

/// Runs an hour of `dense` in one power mode, and returns its work as a multiple of that under the best fixed cap.
fn dense_gain(mode: &str, change: impl Fn(&mut Scenario)) -> (f64, Totals) {
    let text = project_file("sim/scenarios/dense.yaml").replace("power_mode: measured", mode);
    let mut scenario =
        Scenario::from_document(&Document::parse("dense.yaml".as_ref(), text).unwrap()).unwrap();
    scenario.duration = Span::minutes(60);
    change(&mut scenario);
    let policies = unstrand::policies::load(None).unwrap();
    let trial = Trial { scenario: &scenario, policies: &policies, seed: 2, start: START };
    let controlled = trial.control().0;
    (controlled.work / trial.best_fixed().totals.work, controlled)
}

#[test]
fn sharing_guaranteed_power_beats_the_best_fixed_cap_and_never_passes_a_limit() {
    let (gain, run) = dense_gain("share: true", |_| {});
    assert!(gain > 1.02 && run.overload_seconds == 0.0, "{gain}: {run:?}");
}

#[test]
#[ignore = "needs the recordings in ../shared/data"]
fn measured_power_gains_under_recorded_loads_and_does_no_harm() {
    let (gain, run) = dense_gain("power_mode: measured", |scenario| recorded::replay_jobs(scenario).unwrap());
    assert!(gain > 1.03 && run.violations == 0 && run.longest_overload_seconds < 5.0, "{gain}: {run:?}");
}

#[test]
#[ignore = "needs the recordings in ../shared/data"]
fn a_recorded_day_sets_the_weather_and_the_load() {
    let usual = Scenario::open("lcfm", "".as_ref()).unwrap();
    let mut replayed = usual.clone();
    recorded::replay_day(&mut replayed).unwrap();
    let [usual, replayed] = [&usual, &replayed]
        .map(|scenario| Trial { scenario, policies: &[], seed: 2, start: START }.unchanged());
    // That day's wet bulb is at least 9 K below the usual one.
    assert!(
        replayed.chiller_kwh / replayed.energy_kwh < usual.chiller_kwh / usual.energy_kwh,
        "{replayed:?}"
    );
    assert!(error((replayed.work, usual.work)) > 0.02, "{replayed:?}");
}

#[test]
fn sim_runs_for_the_time_asked_and_shows_the_best_fixed_settings() {
    let folder = Folder::with(&[]);
    let [short, long] = ["10m", "20m"]
        .map(|time| folder.run(&format!("sim sth --duration {time} --json")).json(0)["runs"].take());
    let energy = |runs: &serde_json::Value| runs["best_fixed"]["energy_kwh"].as_f64().unwrap();
    assert!((1.8..2.2).contains(&(energy(&long) / energy(&short))), "{long}");
    let supply =
        |id: &str| long["best_fixed"]["settings"]["cooling_loops"][id]["supply_temp"].as_f64().unwrap();
    assert!(
        supply("cdu-1") > supply("facility") + 4.99 && long["best_fixed"]["keeps_limits"] == true,
        "{long}"
    );
    assert!(folder.run("sim sth --duration 10m").stdout.contains("n01 to n16: 590 W"));
    for time in ["0s", "91d", "soon"] {
        assert_eq!(folder.run(&format!("sim sth --duration {time}")).status, 2, "{time}");
    }
}

#[test]
fn a_grid_event_is_met_at_once_spares_the_top_priority_and_ends_gently() {
    let control = trial("grid", 1, |trial| trial.control().1);
    let event = control.grid_event.unwrap();
    assert!(
        event.met_after_seconds.is_some_and(|seconds| seconds <= 30) && event.worst_minute < 1.0,
        "{event:?}"
    );
    assert!(event.back_after_minutes.is_some_and(|minutes| minutes >= 10), "{event:?}");
    assert!(slowdown(control.jobs.iter().filter(|job| job.priority > 0)) < 0.02);
}

#[test]
fn a_reckless_policy_does_no_harm() {
    let reckless = "fn on_node(node) { propose_power_cap(node, 1e9); }
fn on_cooling_loop(cooling) { propose_supply_temp(cooling, 500); propose_flow(cooling, 0); }";
    let result =
        Folder::with(&[("rules/reckless.rhai", reckless)]).run("sim pds --policies rules --json").json(0);
    let controlled = &result["runs"]["unstrand"];
    assert!(controlled["violations"] == 0 && controlled["throttled_gpu_hours"] == 0.0, "{controlled}");
    assert!(controlled["work"].as_f64() > result["runs"]["static"]["work"].as_f64());
}

#[test]
fn the_plant_counts_violations_by_its_own_physics_and_a_seed_replays() {
    let overloaded = project_file("sim/scenarios/tuned.yaml")
        .replace("limit: 50 kW", "limit: 40 kW")
        .replace("duration: 4h", "duration: 40m");
    let folder = Folder::with(&[("mine.yaml", &overloaded)]);
    let [first, again, other] =
        [7, 7, 8].map(|seed| folder.run(&format!("sim mine.yaml --seed {seed} --json")).json(0));
    assert!(first["runs"]["static"]["violations"].as_u64() > Some(0));
    assert!(first == again && first["runs"] != other["runs"]);
}
