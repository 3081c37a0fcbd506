use crate::signal::Signal;
use crate::testing::{assert_near, parse_site, site};
use crate::time::Span;
use crate::wiring::{RegisterResolution, Route, Wiring};

#[test]
fn each_mistake_is_reported_at_its_line_with_a_fix() {
    let feed = "feeds:\n  - { id: a, limit: 10 kW }\n";
    let rack = format!("{feed}racks:\n  - id: r\n");
    for (yaml, line, words) in [
        (format!("{feed}  - id: b\n    limt: 5 kW"), 4, "unknown key `limt`; did you mean `limit`?"),
        (format!("{feed}feed:\n  - id: b"), 3, "unknown key `feed`; did you mean `feeds`?"),
        (format!("{feed}  - id: b"), 3, "`limit` is required"),
        (format!("{feed}  - id: b\n    limit: 5"), 4, "has no unit"),
        (format!("{feed}  - id: b\n    limit: 18 C"), 4, "is a temperature, but a power or a current"),
        (format!("{feed}  - id: b\n    limit: 32 A"), 4, "needs `voltage` and `phases`"),
        (format!("{feed}  - {{ id: a, limit: 5 kW }}"), 3, "`a` is already taken by a feed"),
        (format!("{feed}  - {{ id: site, limit: 5 kW }}"), 3, "already taken by a site"),
        (
            format!("{feed}  - id: b\n    limit: 5 kW\n    parent: aa"),
            5,
            "no feed has the id `aa`; did you mean `a`?",
        ),
        (
            format!("{feed}  - {{ id: b, limit: 1 kW, parent: c }}\n  - {{ id: c, limit: 1 kW, parent: b }}"),
            3,
            "cycle (b -> c -> b)",
        ),
        ("cooling_loops:\n  - { id: x, parent: x }".into(), 2, "cycle (x -> x)"),
        (
            "cooling_loops:\n  - id: x\n    supply_temp: { min: 30 C, max: 20 C }".into(),
            3,
            "min (30.0 °C) is above max (20.0 °C)",
        ),
        (
            "cooling_loops:\n  - id: x\n    flow:\n      max: 9 gpm\n      safe: 50 L/min".into(),
            3,
            "safe (50.0 L/min) is above max",
        ),
        (
            "cooling_loops:\n  - id: x\n    flow:\n      min: 9 gpm\n      max: 50 kW".into(),
            5,
            "is a power, but a flow",
        ),
        ("cooling_loops:\n  - id: x\n    medium: liqid".into(), 3, "did you mean `liquid`?"),
        ("cooling_loops:\n  - id: x\n    coolant: { density: 1.03, specific_heat: 3.9 }".into(), 3, "kg/m3"),
        (format!("{rack}    feeds: [a, a]"), 5, "listed twice"),
        (format!("{rack}    feeds: a"), 5, "expected a list"),
        (format!("{rack}    cooling_loop: a"), 5, "`a` is a feed; name a cooling loop"),
        (
            format!(
                "{rack}nodes:\n  - {{ id: 'n[1-2]', rack: r, gpus: 1 }}\n  - {{ id: n2, rack: r, gpus: 1 }}"
            ),
            7,
            "`n2` is already taken",
        ),
        (
            format!("{rack}nodes:\n  - {{ id: 'n[1-99999]', rack: r, gpus: 200 }}"),
            6,
            "at most 1000000 entities",
        ),
        (format!("{feed}act:\n  flow: {{ mode: auto, only: [a] }}"), 4, "name a cooling loop"),
        ("nodes:\n  - { id: n[1-2], rack: r, gpus: 8 }".into(), 2, "put a range in quotes"),
        ("feeds: [\n  { id: a".into(), 3, "not valid YAML"),
    ] {
        let error = parse_site(&yaml).unwrap_err();
        assert!(
            error.starts_with(&format!("site.yaml:{line}: ")) && error.contains(words),
            "{yaml}\n{error}"
        );
    }
}

#[test]
fn a_limit_in_amps_becomes_watts() {
    let site = site(
        "feeds:
  - { id: three, limit: 160 A, voltage: 415 V, phases: 3, power_factor: 0.98 }
  - { id: one, limit: 16 A, voltage: 230 V, phases: 1 }",
    );
    assert_near(Some(site.feeds[0].limit.0), 112_708.0, 1.0);
    assert_eq!(site.feeds[1].limit.0, 3680.0);
}

#[test]
fn ids_may_be_numbers_or_hold_dots_and_markup() {
    let site = site(
        "racks: [{ id: 101 }, { id: '<b>x</b>' }]\nnodes: [{ id: 'n[1-2].hall.example', rack: 101, gpus: 2 }]",
    );
    for name in ["101.power", "<b>x</b>.flow", "n2.hall.example/gpu1.temp"] {
        assert_eq!(site.signal_name(site.find_point(name).unwrap()), name);
    }
    assert!(site.find_point("101.powr").unwrap_err().contains("did you mean `power`?"));
    assert!(site.find_point("101.gpu_temp").unwrap_err().contains("is computed from"));
}

#[test]
fn acting_needs_safe_values_that_fit_and_a_heartbeat() {
    let problems = |yaml: &str, has_heartbeat: bool| {
        let site = site(yaml);
        let beats = site
            .loop_ids()
            .filter(|_| has_heartbeat)
            .map(|id| (Signal::Heartbeat.of(id), Route::Direct(None)));
        let problems = site.act_problems(&Wiring { routes: beats.collect(), ..Wiring::default() });
        problems.into_iter().map(|problem| problem.message).collect::<String>()
    };
    let cooling = |safe, extra| {
        format!(
            "cooling_loops: [{{ id: c, supply_temp: {{ {safe} }} }}]\nact: {{ supply_temp: {{ mode: auto{extra} }} }}"
        )
    };
    assert!(problems(&cooling("", ""), true).contains("supply_temp.safe"));
    assert!(problems(&cooling("safe: 20 C", ""), false).contains("heartbeat"));
    assert_eq!(problems(&cooling("safe: 20 C", ""), true), "");
    assert_eq!(problems(&cooling("safe: 20 C", ", heartbeat: none"), false), "");

    let caps = "feeds: [{ id: a, limit: 4 kW }, { id: b, limit: 4 kW }]\nracks: [{ id: r, feeds: [a, b] }]
nodes: [{ id: n, rack: r, gpus: 8, overhead: 1 kW, gpu_cap: { safe: 450 W } }]\nact: { power_cap: { mode: approve } }";
    assert!(problems(caps, false).contains("could overload a by 600 W"));
}

#[test]
fn measured_mode_needs_agents_and_meters_that_are_quick_enough_for_the_ride_through() {
    let problem = |feed: &str, route, stale_after: Option<i64>| {
        let site = site(&format!(
            "feeds: [{{ id: f, limit: 9 kW, {feed} }}]\nracks: [{{ id: r, feeds: [f] }}]
nodes: [{{ id: n, rack: r, gpus: 1, overhead: 1 kW, gpu_cap: {{ min: 200 W, max: 700 W, safe: 300 W }} }}]
act: {{ power_cap: {{ mode: auto, power_mode: measured }} }}"
        ));
        let meter = stale_after.map(|seconds| (site.point("f.power").unwrap(), Span::seconds(seconds)));
        let routes = [(site.point("n/gpu0.power_cap").unwrap(), route)].into();
        let problems = site.act_problems(&Wiring {
            routes,
            stale_after: meter.into_iter().collect(),
            ..Wiring::default()
        });
        problems.into_iter().map(|problem| problem.message).collect::<String>()
    };
    assert_eq!(
        [problem("", Route::Agent, Some(3)), problem("ride_through: 11s", Route::Agent, Some(4))],
        ["", ""]
    );
    assert!(problem("", Route::Agent, Some(4)).contains("could last 10s"));
    assert!(problem("", Route::Agent, None).contains("needs a live f.power"));
    assert!(problem("", Route::Direct(None), Some(3)).contains("needs an agent"));
}

#[test]
fn no_slip_in_act_widens_consent_or_stalls_it() {
    let hall = "cooling_loops: [{ id: a, supply_temp: { safe: 20 C } }, { id: b, supply_temp: { safe: 20 C } }]\nact:";
    for only in ["only:", "only: []"] {
        let error = parse_site(&format!("{hall}\n  supply_temp:\n    mode: auto\n    {only}")).err().unwrap();
        assert!(error.contains("only: is empty"), "{error}");
    }
    let problems = |consents: &str| {
        let site = site(&format!("{hall} {{ supply_temp: [{consents}] }}"));
        let whole_degrees = Route::Direct(Some(RegisterResolution { origin: 0.0, step: 1.0 }));
        let routes = [(site.point("a.supply_setpoint").unwrap(), whole_degrees)].into();
        let problems = site.act_problems(&Wiring { routes, ..Wiring::default() });
        problems.into_iter().map(|problem| problem.message).collect::<String>()
    };
    let (rule, exception) = ("{ mode: auto, step: 1 K, heartbeat: none }", "{ mode: dry-run, only: [b] }");
    assert_eq!(problems(&format!("{exception}, {rule}")), "");
    assert!(problems(&format!("{rule}, {exception}")).contains("never applies"));
    assert!(problems("{ mode: auto, heartbeat: none }").contains("`step` of at least 1,"));
}

#[test]
fn an_anchor_may_itself_be_a_merge() {
    let site = site(
        "feeds: [&a { id: a, limit: 7 kW }, &b { <<: *a, id: b }, &c { <<: *b, id: c }, { <<: *c, id: d }]",
    );
    assert_eq!((site.feeds[3].id.as_str(), site.feeds[3].limit.0), ("d", 7000.0));
}
