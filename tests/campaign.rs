//! A slice of the fault campaign. `unstrand sim --sweep` runs it whole.

use std::collections::BTreeSet;

use strum::VariantNames;
use unstrand_controller::Rule;
use unstrand_model::entity::FeedId;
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
        ("alarms", 35, "under an alarm"),
        ("doubt", 112, "was silent"),
        ("temperatures", 45, "heat throttled"),
        ("dew-point", 95, "condensed"),
        ("feeds", 27, "could overload"),
        ("leases", 428, "past its ride-through"),
        ("overload", 3, "past its ride-through"),
    ];
    assert_eq!(cases.map(|case| case.0), Rule::VARIANTS);
    for (rule, seed, harm) in cases {
        let run = |flags: &str| Folder::with(&[]).run(&format!("sim --sweep 1 --seed {seed} --json{flags}"));
        let harms = run(&format!(" --without {rule}")).json(1)["run"]["harms"].to_string();
        assert!(harms.contains(harm) && run("").status == 0, "{rule}: {harms}");
    }
}

#[test]
fn a_lone_node_with_a_dead_agent_and_a_loop_that_falls_back_unseen_do_no_harm() {
    for seed in [5080, 9493] {
        let run = Folder::with(&[]).run(&format!("sim --sweep 1 --seed {seed} --json")).json(0)["run"].take();
        assert!(run["harms"][0].is_null(), "{run}");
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
        run.episodes = vec![Episode { fault: Fault::FeedLost(FeedId::new(0)), from, until }];
        assert_eq!(run.play(&policies, None, |_| {}).harms, [""; 0], "seed {seed}");
    }
    // A catcher, 2N, 4-to-make-3 and 5-to-make-4, each in both power modes.
    assert_eq!(schemes.len(), 8, "{schemes:?}");
}
