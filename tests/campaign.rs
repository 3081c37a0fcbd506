//! A slice of the fault campaign. `unstrand sim --sweep` runs it whole.

use std::collections::{BTreeSet, HashSet};
use std::mem::discriminant;

use strum::{EnumCount, VariantNames};
use unstrand_controller::Rule;
use unstrand_model::signal::Signal;
use unstrand_model::time::Span;
use unstrand_sim::campaign::Run;
use unstrand_sim::faults::{Episode, Fault};

use crate::support::Folder;

#[test]
fn no_fault_does_harm_and_the_gain_returns() {
    let summary = Folder::with(&[]).run("sim --sweep 60 --json").json(0)["summary"].take();
    assert!(summary["failed"][0].is_null() && summary["work_returned"].as_f64() >= Some(0.9), "{summary}");
}

#[test]
fn a_run_replays_from_its_seed() {
    let [first, again, other] =
        [3, 3, 4].map(|seed| Folder::with(&[]).run(&format!("sim --sweep 1 --seed {seed} --json")).json(0));
    assert!(first == again && first["audit"] != other["audit"]);
}

#[test]
fn with_any_rule_taken_out_a_run_fails() {
    let cases = [
        ("ranges", 12, "outside its range"),
        ("steps", 1, "more than its step"),
        ("alarms", 16, "under an alarm"),
        ("doubt", 2, "was silent"),
        ("dew-point", 5637, "condensed"),
        ("feeds", 79, "could overload"),
        ("leases", 6, "past its ride-through"),
        ("overload", 30, "past its ride-through"),
    ];
    // The two rules for heat cover for each other in most runs, and have a test of their own.
    let rules = cases.iter().map(|case| case.0).chain(["temperatures", "measurements"]);
    assert_eq!(BTreeSet::from_iter(rules), Rule::VARIANTS.iter().copied().collect());
    for (rule, seed, harm) in cases {
        let run = |flags: &str| Folder::with(&[]).run(&format!("sim --sweep 1 --seed {seed} --json{flags}"));
        let harms = run(&format!(" --without {rule}")).json(1)["run"]["harms"].to_string();
        assert!(harms.contains(harm) && run("").status == 0, "{rule}: {harms}");
    }
}

#[test]
fn one_rule_keeps_gpus_from_their_limit_and_another_takes_back_what_passed_it() {
    let policies = unstrand::policies::load(None).unwrap();
    let passes_a_limit = |seed, without| {
        let mut has_passed = false;
        let episodes =
            vec![Episode { fault: Fault::SolversFail, from: Span::minutes(8), until: Span::minutes(18) }];
        Run { episodes, ..Run::draw(seed).unwrap() }
            .play(&policies, without, |entry| has_passed |= entry.why.contains("which is past its limit"));
        has_passed
    };
    let seed = (1..20).find(|&seed| passes_a_limit(seed, Some(Rule::Temperatures))).unwrap();
    assert!(!passes_a_limit(seed, None), "seed {seed}");
}

#[test]
fn every_kind_of_fault_is_drawn_and_so_are_the_hardest_pairs() {
    let runs = Vec::from_iter((1..=600).map(|seed| Run::draw(seed).unwrap().episodes));
    let kinds: HashSet<_> = runs.iter().flatten().map(|episode| discriminant(&episode.fault)).collect();
    assert_eq!(kinds.len(), Fault::COUNT);
    let pairs: [fn(Fault, Fault) -> bool; 3] = [
        |a, b| matches!((a, b), (Fault::AgentKilled(_) | Fault::CapsRefused(_), Fault::ControllerKilled(_))),
        |a, b| matches!((a, b), (Fault::DewPointRises(_), Fault::Stuck(id)) if id.signal == Signal::DewPoint),
        |a, b| matches!((a, b), (Fault::DewPointRises(_), Fault::ControllerKilled(_))),
    ];
    for is_pair in pairs {
        let overlap = |a: &Episode, b: &Episode| is_pair(a.fault, b.fault) && a.is_on(b.from);
        assert!(runs.iter().any(|run| run.iter().any(|a| run.iter().any(|b| overlap(a, b)))));
    }
}

#[test]
fn harm_that_cannot_be_prevented_ends_the_run_with_an_alert() {
    let run = Folder::with(&[]).run("sim --sweep 1 --seed 933 --json").json(0)["run"].take();
    let ending = run["unanswerable"].as_str().unwrap();
    assert!(ending.contains("water condensed") && ending.contains("look for condensation"), "{run}");
}

#[test]
fn rare_combinations_do_no_harm() {
    for (seed, expected) in [
        (4439, "overloads while reports are lost are not remembered as unlisted load"),
        (100_321, "a GPU whose power swings is not taken for a frozen sensor"),
        (100_537, "a grid limit that could not be met ramps up from the lowest caps"),
        (101_847, "a repeated cut does not raise the cap of a node that has rebooted"),
        (104_239, "what overloaded a catcher for one UPS is allowed for with every other"),
        (200_445, "readings that fall in a job's pauses do not make a temperature look frozen"),
        (407_895, "an idle meter is not frozen because a stuck one below it recovers"),
        (201_731, "a lower flow that is under way when a leak begins is not undone"),
        (603_673, "bursts that have overshot the caps once do not overload that feed again"),
        (560_950, "bursts overload a feed no more than three times"),
    ] {
        let run = Folder::with(&[]).run(&format!("sim --sweep 1 --seed {seed} --json"));
        assert_eq!(run.status, 0, "{expected}: {}", run.stdout);
    }
}

#[test]
fn on_every_scheme_a_lost_ups_changes_no_cap() {
    let (policies, mut schemes) = (unstrand::policies::load(None).unwrap(), BTreeSet::new());
    for seed in 1..=60 {
        let mut run = Run::draw(seed).unwrap();
        let site = &run.scenario.acting_site;
        let has_catcher = site.feeds.iter().any(|feed| feed.is_catcher);
        let scheme = if has_catcher { 0 } else { site.root_feeds().count() };
        let mode = site.act.consents()[0].power_mode();
        if scheme == 1 || !schemes.insert((scheme, mode)) {
            continue;
        }
        let (from, until) = (Span::minutes(10), Span::minutes(15));
        // The meters are read in order, so the lost feed's may be the first or the last to show the loss.
        for feed in Vec::from_iter(site.root_feeds().filter(|&feed| !site[feed].is_catcher)) {
            run.episodes = vec![Episode { fault: Fault::FeedLost(feed), from, until }];
            assert_eq!(run.play(&policies, None, |_| {}).harms, [""; 0], "seed {seed}, {feed:?}");
        }
    }
    // A catcher, 2N, 4-to-make-3 and 5-to-make-4, each in both power modes.
    assert_eq!(schemes.len(), 8, "{schemes:?}");
}
