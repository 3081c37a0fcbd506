use unstrand_model::message::JobState;
use unstrand_model::site::ActionKind::{PowerCap, SupplyTemp};
use unstrand_model::time::Span;

use super::{PolicyFile, param_problems};
use crate::testing::{Bench, START, TICK, assert_near, site};

const SITE: &str = "feeds: [{ id: f, limit: 100 kW }, { id: g, limit: 100 kW, static_cap: 60 kW }]
cooling_loops: [{ id: c, supply_temp: { min: 15 C, max: 32 C, safe: 22 C } }]
racks: [{ id: r, feeds: [f], zone: east }]
nodes: [{ id: 'n[1-2]', rack: r, gpus: 2, overhead: 1 kW, gpu_cap: { min: 200 W, max: 700 W, safe: 450 W } }]
params: { test: { share: 1, window: 1m, floor: 5 kW } }";

fn bench(policy: &str) -> Bench {
    let mut bench = Bench::new(SITE, policy);
    bench.set(&[("f.power", 2500.0), ("c.supply_temp", 20.0), ("gpus.power_cap", 600.0)]);
    bench
}

/// What an expression gives in a hook, where `f` is the first feed.
fn evaluate(expression: &str) -> String {
    let mut bench =
        bench(&format!("fn on_site(site) {{ let f = site.feeds[0]; finding(\"X\", `${{{expression}}}`); }}"));
    let report = bench.run(Span::minutes(2));
    report.findings.first().map_or_else(|| format!("{report:?}"), |finding| finding.message.clone())
}

#[test]
fn scripts_see_values_neighbours_signals_and_parameters() {
    for (expression, expected) in [
        ("f.id", "f"),
        ("f.limit", "100000.0"),
        ("f.site.name", "test"),
        ("f.nodes.len()", "2"),
        ("f.nodes[1].gpus[1]", "n2/gpu1"),
        ("f.nodes.filter(|node| node.rack.feeds[0].id == \"f\").len()", "2"),
        ("f.racks[0].zone", "east"),
        ("f.racks[0].feeds[0] == f", "true"),
        ("site.cooling_loops[0].limits.supply_temp.max", "32.0"),
        ("f.has(\"static_cap\")", "false"),
        ("site.feeds[1].has(\"static_cap\")", "true"),
        ("f.nodes[0].has(\"limits.gpu_cap.safe\")", "true"),
        ("f.power.now", "2500.0"),
        ("f.power.known", "true"),
        ("site.power.known", "false"),
        ("f.headroom.min(\"90s\")", "97500.0"),
        ("f.power.stddev(\"1m\")", "0.0"),
        ("f.power.quantile(\"1m\", 1)", "2500.0"),
        ("f.power.max(param(\"window\", \"7d\"))", "2500.0"),
        ("param(\"share\", 0.2) / 2", "0.5"),
        ("param(\"floor\", 0)", "5000.0"),
        ("param(\"unset\", 7)", "7"),
        ("watts(32800)", "32.8 kW"),
    ] {
        assert_eq!(evaluate(expression), expected, "{expression}");
    }
}

#[test]
fn a_finding_carries_its_evidence_and_stays_one_finding() {
    let mut bench = bench(
        "const W = \"30s\";\nfn room(f) { f.headroom.min(W) }\nfn on_feed(f) { finding(\"IDLE\", f.id, room(f)); }",
    );
    let first = bench.run(Span::seconds(30)).findings;
    let later = bench.run(Span::minutes(5)).findings;
    assert_eq!((later.len(), later[0].since, later[0].stranded_watts), (1, first[0].since, Some(97_500.0)));
    let evidence = &later[0].evidence[0];
    assert_eq!(
        (&*evidence.signal, &*evidence.statistic, evidence.value),
        ("f.headroom", "min 30s", 97_500.0)
    );
}

#[test]
fn abstaining_neither_opens_nor_closes_and_cannot_be_caught() {
    let mut bench = bench(
        "fn on_feed(f) { finding(\"EARLY\", \"\"); try { if f.power.now < 3000 { finding(\"LOW\", \"\"); } } catch { finding(\"CAUGHT\", \"\"); } }",
    );
    let report = bench.tick();
    assert!(report.findings.iter().all(|finding| finding.entity == "f") && report.findings.len() == 2);
    assert_eq!(
        (&*report.abstained[0].needs, &report.abstained[0].entities[..]),
        ("power", &["g".to_owned()][..])
    );

    let report = bench.silence("f.power");
    assert_eq!((report.findings.len(), report.abstained.len()), (2, 2));
    assert!(report.findings[0].confirmed < bench.now);
    assert_eq!(bench.set(&[("f.power", 4000.0)]).tick().findings.len(), 1);
}

#[test]
fn an_unset_site_value_abstains() {
    let report = bench("fn on_feed(f) { finding(\"X\", \"\", f.static_cap); }").tick();
    assert_eq!((&*report.findings[0].entity, &*report.abstained[0].needs), ("g", "static_cap"));
}

#[test]
fn a_held_finding_opens_only_after_lasting() {
    let mut bench = bench(
        "fn on_feed(f) { if f.power.now > 2000 { finding(\"X\", \"\", #{ wasted: 5, hold: \"1m\" }); } }",
    );
    assert_eq!(bench.run(Span::seconds(55)).findings, []);
    bench.set(&[("f.power", 1500.0)]).tick();
    assert_eq!(bench.set(&[("f.power", 2500.0)]).run(Span::seconds(60)).findings, []);
    let found = bench.tick().findings;
    assert_eq!((found[0].since, found[0].wasted_watts), (START + Span::seconds(65), Some(5.0)));
}

#[test]
fn every_spaces_the_runs_and_the_result_stands_between() {
    let mut bench = bench("const EVERY = \"1m\";\nfn on_feed(f) { finding(\"X\", \"\", f.power.now); }");
    bench.tick();
    assert_eq!(
        bench.set(&[("f.power", 3000.0)]).run(Span::seconds(55)).findings[0].stranded_watts,
        Some(2500.0)
    );
    assert_eq!(bench.tick().findings[0].stranded_watts, Some(3000.0));
}

#[test]
fn a_window_in_a_rare_branch_is_full_when_first_read() {
    let mut bench =
        bench("fn on_feed(f) { if f.power.now > 3000 { finding(\"X\", \"\", f.power.mean(\"2m\")); } }");
    bench.run(Span::minutes(3));
    assert_near(bench.set(&[("f.power", 4000.0)]).tick().findings[0].stranded_watts, 2500.0, 1e-6);
}

#[test]
fn a_computed_window_starts_when_first_read() {
    let mut bench = bench("fn on_feed(f) { finding(\"X\", \"\", f.power.mean(`${1 + 1}m`)); }");
    assert_eq!(bench.run(Span::minutes(1)).findings, []);
    assert_eq!(bench.run(Span::minutes(1)).findings.len(), 1);
}

#[test]
fn a_bad_script_costs_only_its_own_result_and_names_its_line() {
    for (line_two, words) in [
        ("let x = ;", "Unexpected"),
        ("missing + 1;", "missing"),
        ("throw \"broken\";", "broken"),
        ("loop { }", "a loop that never ends"),
        ("on_site(site);", "deeper than the limit"),
        ("let s = \"x\"; loop { s += s; }", "too large"),
        ("site.powr.now;", "a site has no `powr`; did you mean `power`?"),
        ("site.feeds[0].power.mean;", "give it a window"),
        ("site.feeds[0].power.mean(\"soon\");", "not a length of time"),
        ("site.feeds[0].power * 2;", "a signal has .now"),
        ("site.feeds[0].limits.flow;", "has no `limits`"),
        ("finding(\"X\", \"\", 0.0 / 0.0);", "NaN"),
        ("finding(\"X\", \"\", site.power);", "a signal, not a number"),
        ("finding(\"X\", \"\", #{ strandd: 1 });", "did you mean `stranded`?"),
        ("propose_flow(site, 1);", "takes a cooling loop"),
        ("import \"other\" as other;", "import"),
        ("sleep(60);", "cannot sleep"),
        ("timestamp();", "timestamp"),
        ("Fn(\"x\").curry(1);", "Expecting name of a property"),
        ("curry(Fn(\"x\"), 1);", "curry"),
        ("let inner = || 1; let outer = || inner;", "inner"),
        ("eval(\"1\");", "eval"),
    ] {
        let mut bench = bench("");
        let bad =
            PolicyFile::new("bad", &format!("fn on_site(site) {{ finding(\"BAD\", \"\");\n{line_two}\n}}"));
        bench
            .engine
            .load_policies(&[bad, PolicyFile::new("good", "fn on_site(site) { finding(\"GOOD\", \"\"); }")]);
        let report = bench.tick();
        assert_eq!(
            report.findings.iter().map(|finding| &*finding.pattern).collect::<Vec<_>>(),
            ["GOOD"],
            "{line_two}"
        );
        let error = report.policy_errors[0].error.one_line();
        let is_a_limit = line_two.contains("loop") || line_two.contains("on_site");
        let place = if is_a_limit { "bad.rhai:1: " } else { "bad.rhai:2: " };
        assert!(error.starts_with(place) && error.contains(words), "{line_two}: {error}");
    }
}

#[test]
fn a_file_that_is_no_policy_is_refused() {
    for (text, words) in [
        ("fn on_fed(f) {}", "did you mean `on_feed`?"),
        ("fn on_feed() {}", "one parameter"),
        (" ", "defines no hook"),
        ("const EVERY = 5; fn on_site(s) {}", "EVERY"),
    ] {
        assert!(bench(text).tick().policy_errors[0].error.message.contains(words), "{text}");
    }
}

#[test]
fn a_runaway_call_is_retried_ever_more_rarely() {
    let mut bench = bench("fn on_site(site) { loop { } }");
    let mut calls = std::collections::BTreeSet::new();
    for _ in 0..100 {
        assert_eq!(bench.tick().policy_errors.len(), 1);
        calls.extend(bench.engine.policies().verdicts().map(|(.., verdict)| verdict.called));
    }
    assert_eq!(calls.len(), 7);
}

#[test]
fn a_policy_has_a_budget_for_the_whole_run() {
    let site = "racks: [{ id: r }]\nnodes: [{ id: 'n[1-200]', rack: r, gpus: 0 }]";
    let report = Bench::new(
        site,
        "fn on_node(node) { let sum = 0; for i in 0..50000 { sum += i; } finding(\"X\", \"\"); }",
    )
    .tick();
    assert!(report.policy_errors[0].error.message.contains("for this run"));
    assert!(
        !report.findings.is_empty() && report.findings.len() + report.policy_errors[0].entities.len() == 200
    );
}

#[test]
fn a_broken_edit_keeps_the_last_good_version() {
    let version = |body: &str| [PolicyFile::new("test", &format!("fn on_site(site) {{ {body} }}"))];
    let mut bench = bench("fn on_site(site) { finding(\"X\", \"first\"); }");
    let since = bench.tick().findings[0].since;
    for broken in ["finding(", "finding(\"X\", site.nope);"] {
        bench.engine.load_policies(&version(broken));
        let report = bench.tick();
        assert!(report.policy_errors[0].last_good_version_runs);
        assert_eq!((&*report.findings[0].message, report.findings[0].confirmed), ("first", bench.now));
    }
    bench.engine.load_policies(&version("finding(\"X\", \"second\");"));
    let report = bench.tick();
    assert_eq!(
        (&*report.findings[0].message, report.findings[0].since, report.policy_errors.len()),
        ("second", since, 0)
    );

    bench.engine.load_policies(&[]);
    assert_eq!(bench.tick().findings, []);
}

#[test]
fn a_proposal_stands_until_replaced_and_the_safer_one_wins() {
    let mut bench = bench(
        "fn on_cooling_loop(c) { if c.supply_temp.now < 21 { propose_supply_temp(c, 30); propose_supply_temp(c, 28); } }",
    );
    assert_eq!(bench.tick().to(SupplyTemp, "c"), Some(28.0));
    assert_eq!(bench.set(&[("c.supply_temp", 25.0)]).tick().to(SupplyTemp, "c"), Some(28.0));

    let proposing = |name, celsius| {
        PolicyFile::new(name, &format!("fn on_cooling_loop(c) {{ propose_supply_temp(c, {celsius}); }}"))
    };
    bench.engine.load_policies(&[proposing("test", 31), proposing("wary", 27)]);
    assert_eq!(bench.tick().recommendations[0].policy, "wary");
    bench.engine.load_policies(&[proposing("test", 31)]);
    assert_eq!(bench.tick().to(SupplyTemp, "c"), Some(31.0));
    bench.engine.load_policies(&[]);
    assert_eq!(bench.tick().to(SupplyTemp, "c"), Some(22.0));
}

#[test]
fn when_the_meter_goes_silent_caps_fall_to_safe_and_never_rise_to_it() {
    let mut bench = bench(
        "fn on_feed(f) { if f.power.now > 0 { for node in f.nodes { propose_power_cap(node, 700); } } }",
    );
    assert_eq!(bench.set(&[("n2/gpu0.power_cap", 250.0)]).tick().to(PowerCap, "n2/gpu0"), Some(700.0));
    let report = bench.silence("f.power");
    assert_eq!((report.to(PowerCap, "n1/gpu0"), report.to(PowerCap, "n2/gpu0")), (Some(450.0), None));
    assert!(report.recommendations[0].reason.contains("falling back to safe"));
}

#[test]
fn jobs_come_and_go_and_leave_nothing_to_the_next() {
    let mut bench =
        bench("fn on_job(job) { finding(\"JOB\", job.nodes[0].id, job.gpu_power.mean(\"30s\")); }");
    let report =
        bench.set(&[("gpus.power", 300.0)]).job("first", JobState::Running, 0, &["n2"]).run(Span::minutes(1));
    let finding = &report.findings[0];
    assert_eq!((&*finding.entity, &*finding.message, finding.stranded_watts), ("first", "n2", Some(600.0)));

    let report = bench
        .job("first", JobState::Ended, 0, &[])
        .job("second", JobState::Running, 0, &["n1"])
        .run(TICK * 2);
    assert_eq!((report.findings.len(), &report.abstained[0].entities[..]), (0, &["second".to_owned()][..]));
}

#[test]
fn a_parameter_that_no_policy_reads_is_an_error() {
    let files = [PolicyFile::new("pds", "fn on_site(s) { param(\"margin\", 1); }")];
    let problems = param_problems(
        &site("params: { pds: { margn: 1, margin: 2 }, pdss: {}, sth: { any: 1 } }"),
        &files,
        &["sth"],
    );
    let messages: Vec<_> = problems.iter().map(|problem| &*problem.message).collect();
    assert_eq!(
        messages,
        [
            "the policy `pds` has no parameter `margn`; did you mean `margin`?",
            "no policy is called `pdss`; did you mean `pds`?"
        ]
    );
}

#[test]
fn whichever_hook_loses_its_data_the_safer_outcome_wins() {
    let reading = |low| {
        format!(
            "fn on_feed(f) {{ if f.power.now > 0 {{ propose_power_cap(f.site.nodes[0], 650); }} }}
fn on_rack(r) {{ propose_power_cap(r.nodes[0], {low}); }}"
        )
    };
    for (from_rack, silent, expected) in
        [(700, "f.power", 450.0), (700, "g.power", 450.0), (200, "f.power", 200.0)]
    {
        let mut bench = bench(&reading(from_rack));
        bench.set(&[("g.power", 2500.0)]).tick();
        assert_eq!(bench.silence(silent).to(PowerCap, "n1/gpu0"), Some(expected), "{silent}");
    }
}

#[test]
fn a_fall_back_does_not_raise_a_cap_to_the_sites_minimum() {
    let mut bench = bench("fn on_feed(f) { if f.power.now > 0 { propose_power_cap(f.nodes[0], 700); } }");
    bench.set(&[("gpus.power_cap", 150.0)]).tick();
    assert_eq!(bench.silence("f.power").recommendations, []);
}

#[test]
fn long_lists_count_as_operations() {
    let site = "racks: [{ id: r }]\nnodes: [{ id: 'n[1-500]', rack: r, gpus: 8 }]";
    let report = Bench::new(site, "fn on_site(s) { for i in 0..200 { s.gpus.len(); } }").tick();
    assert!(report.policy_errors[0].error.message.contains("a long list"));
}

#[test]
fn a_slow_policy_is_spread_over_ticks_and_holds_no_other_up() {
    let slow = "fn on_node(node) { let sum = 0; for i in 0..10000 { sum += i; } finding(\"SLOW\", \"\"); }";
    let mut bench = Bench::new("racks: [{ id: r }]\nnodes: [{ id: 'n[1-40]', rack: r, gpus: 0 }]", "");
    bench.engine.load_policies(&[
        PolicyFile::new("a", slow),
        PolicyFile::new("b", "fn on_site(site) { finding(\"QUICK\", \"\"); }"),
    ]);
    let mut slow_runs = std::collections::BTreeSet::new();
    for _ in 0..30 {
        let findings = bench.tick().findings;
        assert_eq!((findings.len(), findings[40].confirmed), (41, bench.now));
        slow_runs.insert(findings[0].confirmed);
    }
    assert!((3..10).contains(&slow_runs.len()), "{slow_runs:?}");
}

#[test]
fn once_shares_a_result_with_its_evidence_and_its_abstaining() {
    let policy = "fn on_node(node) { finding(\"X\", `${once(\"drawn\", node.site)}`); }
        fn drawn(site) { let sum = 0; for i in 0..100000 { sum += 1; } site.feeds[0].power.now + sum }";
    let mut bench = Bench::new(
        "feeds: [{ id: f, limit: 9 kW }]\nracks: [{ id: r }]\nnodes: [{ id: 'n[1-200]', rack: r, gpus: 0 }]",
        policy,
    );
    let findings = bench.set(&[("f.power", 5.0)]).tick().findings;
    assert_eq!(
        (findings.len(), &*findings[199].message, &*findings[199].evidence[0].signal),
        (200, "100005.0", "f.power")
    );
    bench.silence("f.power");
    assert_eq!(bench.run(Span::minutes(1)).abstained[0].entities.len(), 200);
}

#[test]
fn once_escapes_no_limit_and_raises_nothing() {
    for (policy, words) in [
        (
            "fn on_site(s) { for i in 0..9999 { once(\"work\", i); } } fn work(n) { for i in 0..9999 { n += i; } }",
            "was stopped",
        ),
        ("fn on_site(s) { try { once(\"work\", 1); } catch {} } fn work(n) { loop {} }", "was stopped"),
        ("fn on_site(s) { once(\"work\", 1); } fn work(n) { once(\"work\", n) }", "deeper than the limit"),
        (
            "fn on_site(s) { once(\"work\", 1); } fn work(n) { finding(\"X\", \"\"); }",
            "may raise and propose nothing",
        ),
        ("fn on_site(s) { once(\"wrok\", 1); } fn work(n) { n }", "did you mean `work`"),
    ] {
        let errors = bench(policy).tick().policy_errors;
        assert!(errors[0].error.message.contains(words), "{errors:?}");
    }
}

/// The message of the finding that a whole policy raises, or else the whole report.
fn message_of(site: &str, policy: &str, values: &[(&str, f64)]) -> String {
    let report = Bench::new(site, policy).set(values).run(Span::minutes(2));
    report.findings.first().map_or_else(|| format!("{report:?}"), |finding| finding.message.clone())
}

#[test]
fn a_declared_parameter_arrives_in_its_unit_or_is_refused() {
    for (unit, default, set, expected) in [
        ("W", "25", "{}", "25.0"),
        ("W", "25", "{ x: 1.5 kW }", "1500.0"),
        ("K", "5", "{ x: 9 F }", "5.0"),
        ("C", "20", "{ x: 212 F }", "100.0"),
        ("share", "0.1", "{ x: 25% }", "0.25"),
        ("duration", "\"1h\"", "{ x: 90s }", "90s"),
        ("flag", "false", "{ x: true }", "true"),
        ("share", "0.1", "{ x: 5 kW }", "the value of `x` cannot be used"),
        ("share", "0.1", "{ x: 5 }", "a share is from 0 to 1"),
        ("K", "5", "{ x: -5 }", "not negative"),
        ("duration", "\"1h\"", "{ x: 90 }", "give a length of time"),
        ("duration", "60", "{}", "the default of `x` does not suit its unit"),
        ("furlong", "1", "{}", "is not a parameter's unit"),
    ] {
        let policy = format!(
            "declare_param(\"x\", {default}, \"{unit}\", \"\");\nfn on_site(s) {{ finding(\"X\", `${{param(\"x\")}}`); }}"
        );
        let message = message_of(&format!("params: {{ test: {set} }}"), &policy, &[]);
        assert!(
            message == expected || (expected.contains(' ') && message.contains(expected)),
            "{set}: {message}"
        );
    }
}

#[test]
fn comments_and_strings_are_not_taken_for_code() {
    let text = "// param(name, default) reads .mean(\"7d\")\nfn on_site(s) { print(\"param(x)\"); param(\"margin\", 1); }";
    let problems =
        param_problems(&site("params: { test: { margn: 1 } }"), &[PolicyFile::new("test", text)], &[]);
    assert_eq!(problems[0].message, "the policy `test` has no parameter `margn`; did you mean `margin`?");
    assert!(Bench::new("", text).engine.state().windows().is_empty());
}

#[test]
fn require_abstains_only_without_a_good_value() {
    let policy = "fn on_site(s) { require(s.feeds[0].power); finding(\"X\", \"seen\"); }";
    let mut bench = bench(policy);
    assert_eq!(bench.tick().findings.len(), 1);
    assert_eq!(bench.silence("f.power").abstained.len(), 1);
}

#[test]
fn a_redundant_set_counts_each_gpu_once() {
    let site = "feeds: [{ id: a, limit: 10 kW }, { id: b, limit: 10 kW }, { id: c, limit: 8 kW }]
racks: [{ id: r1, feeds: [a, b] }, { id: r2, feeds: [b, c] }, { id: r3, feeds: [c, a] }]
nodes: [{ id: n1, rack: r1, gpus: 2 }, { id: n2, rack: r2, gpus: 2 }, { id: n3, rack: r3, gpus: 2 }]";
    let policy = "fn on_site(s) { let set = s.feeds[0].redundant_set;
finding(\"X\", `${[set.gpu_count, set.limit, set.gpu_power.mean(\"1m\").round(), set.power.max(\"1m\")]}`); }";
    let values = [("gpus.power", 300.0), ("a.power", 900.0), ("b.power", 1000.0), ("c.power", 1100.0)];
    assert_eq!(message_of(site, policy, &values), "[6, 18000.0, 1800.0, 3000.0]");
}

#[test]
fn the_server_factor_is_the_ratio_of_the_swings_within_its_bounds() {
    for (metered_per_watt, expected) in [(1.2, "1.2"), (2.0, "1.5"), (0.5, "1"), (0.0, "1.5")] {
        let mut bench =
            bench("fn on_site(s) { finding(\"X\", rounded(server_factor(s.feeds[0], \"1m\", 1.5, 10))); }");
        for watts in [200.0, 400.0].repeat(10) {
            bench.set(&[("gpus.power", watts), ("f.power", 2000.0 + 4.0 * watts * metered_per_watt)]).tick();
        }
        assert_eq!(bench.tick().findings[0].message, expected, "{metered_per_watt}");
    }
}

#[test]
fn a_threshold_of_a_derived_signal_follows_its_declared_default_and_the_site_file() {
    for (default, params, idle) in
        [(0.05, "", 0.0), (0.2, "", 2.0), (0.2, "params: { opja: { idle_util: 8% } }", 0.0)]
    {
        let mut bench = Bench::new(
            &format!("racks: [{{ id: r }}]\nnodes: [{{ id: n, rack: r, gpus: 2 }}]\n{params}"),
            "",
        );
        let text = format!("declare_param(\"idle_util\", {default}, \"share\", \"\"); fn on_site(s) {{}}");
        bench.engine.load_policies(&[PolicyFile::new("opja", &text)]);
        bench.set(&[("gpus.util", 0.1)]).tick();
        assert_eq!(bench.value("r.idle_gpus"), Some(idle), "{default} {params}");
    }
}
