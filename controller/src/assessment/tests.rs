use super::{Assessment, Assessor};
use crate::policy::PolicyFile;
use crate::testing::{START, TICK, assert_near, inputs, site};

const ROOMY: &str = "const EVERY = \"1m\";
fn on_feed(f) { let room = f.headroom.min(\"1m\"); if room > 20000 { finding(\"ROOM\", \"\", room - 5000); } }";

/// Each row is a tick's number and its values.
fn assess<'a>(policy: &str, rows: impl IntoIterator<Item = (i64, Vec<(&'a str, f64)>)>) -> Assessment {
    let site = site("contracted_power: 200 kW\nfeeds: [{ id: f, limit: 100 kW }]");
    let mut assessor = Assessor::new(site.clone(), &[PolicyFile::new("test", policy)], []);
    for (tick, values) in rows {
        assessor.observe(&inputs(&site, START + TICK * tick, &values), START + TICK * tick);
    }
    assessor.finish()
}

fn steady_but_for(spike_at: i64, spike: f64) -> impl Iterator<Item = (i64, Vec<(&'static str, f64)>)> {
    (0..100)
        .chain([spike_at].into_iter().filter(|&tick| tick >= 100))
        .map(move |tick| (tick, vec![("f.power", if tick == spike_at { spike } else { 50e3 })]))
}

#[test]
fn stranded_watts_were_spare_throughout_wherever_the_peak_falls() {
    // The spike falls in the warm-up, between two runs, in the last row, or alone after a gap.
    for spike_at in [0, 50, 99, 5000] {
        for (spike, throughout) in [(70e3, 25e3), (90e3, 5e3), (99e3, 0.0)] {
            let findings = assess(ROOMY, steady_but_for(spike_at, spike)).report.findings;
            assert_eq!(
                (findings.len(), findings[0].stranded_watts),
                (1, Some(throughout)),
                "{spike} at {spike_at}"
            );
        }
    }
}

#[test]
fn any_other_pattern_that_lapses_strands_nothing_throughout() {
    let policy = "fn on_feed(f) { if f.power.now < 60000 { finding(\"LOW\", \"\", 1000); } }";
    assert_eq!(assess(policy, steady_but_for(50, 55e3)).report.findings[0].stranded_watts, Some(1000.0));
    let finding = assess(policy, steady_but_for(50, 90e3)).report.findings.remove(0);
    assert_eq!(finding.stranded_watts, Some(0.0));
    assert_near(finding.mean_stranded_watts, 990.0, 1.0);
}

#[test]
fn pue_is_by_energy_and_means_weigh_time() {
    let row = |site, it| vec![("site.power", site), ("site.it_power", it)];
    let assessment = assess(ROOMY, [(0, row(150e3, 100e3)), (3, row(20e3, 10e3))]);
    assert_near(assessment.indices.pue, 470.0 / 310.0, 1e-12);
    assert_near(Some(assessment.signals["site.it_power"].mean), 77_500.0, 1e-9);
    assert_eq!((assessment.indices.psci.facility, assessment.indices.psci.total), (Some(0.5), None));
    assert!(!assessment.could_judge && assessment.report.abstained[0].needs == "headroom");
}

#[test]
fn a_warm_up_is_not_listed_as_an_abstention() {
    let assessment = assess(ROOMY, steady_but_for(0, 50e3));
    assert!(
        assessment.could_judge && assessment.report.abstained.is_empty() && assessment.indices.pue.is_none()
    );
}

/// Ten ticks of a 100 kW pair that draws 60 kW in all.
fn recoverable(prices: &str, policy: &str) -> super::Recoverable {
    let site = site(&format!(
        "{prices}
feeds: [{{ id: a, limit: 100 kW }}, {{ id: b, limit: 100 kW }}]
racks: [{{ id: r, feeds: [a, b] }}]
nodes: [{{ id: n, rack: r, gpus: 8, overhead: 1.6 kW, gpu_cap: {{ max: 800 W }} }}]"
    ));
    let mut assessor = Assessor::new(site.clone(), &[PolicyFile::new("test", policy)], []);
    for now in (0..10).map(|tick| START + TICK * tick) {
        assessor.observe(&inputs(&site, now, &[("a.power", 30e3), ("b.power", 30e3)]), now);
    }
    assessor.finish().recoverable
}

#[test]
fn claims_on_one_redundant_pair_share_its_room() {
    let policy = "fn on_feed(f) { finding(\"FEED\", \"\", 30000); }
fn on_rack(r) { finding(\"RACK\", \"\", 20000); }";
    let recoverable = recoverable("", policy);
    let stranded = recoverable.stranded.unwrap();
    assert_eq!((stranded.watts, stranded.per_year()), (40e3, None));
    let actions: Vec<_> =
        recoverable.actions.iter().map(|each| (&*each.pattern, each.stranded.unwrap().watts)).collect();
    assert_eq!(actions, [("FEED", 30e3), ("RACK", 10e3)]);
    assert!(recoverable.wasted.is_none());
}

#[test]
fn capacity_and_waste_are_priced_apart() {
    let prices = "prices: { per_kwh: 0.1, per_kw_month: 100, per_gpu_hour: 2, per_m3_water: 5, water_litres_per_kwh: 2 }";
    let policy = "fn on_feed(f) { if f.id == \"a\" { finding(\"FEED\", \"\", 10000); } }
fn on_rack(r) { finding(\"RACK\", \"\", #{ stranded: 1600, wasted: 1000 }); }";
    let recoverable = recoverable(prices, policy);
    let (stranded, wasted) = (recoverable.stranded.unwrap(), recoverable.wasted.unwrap());
    // Ten GPUs with their overhead from the feed, and two from the rack.
    assert_near(stranded.gpus, 12.0, 1e-9);
    assert_near(stranded.as_gpus_per_year, 12.0 * 2.0 * 8760.0, 1e-6);
    assert_near(stranded.as_power_per_year, 11.6 * 100.0 * 12.0, 1e-6);
    assert_near(wasted.water_litres_per_year, 17_520.0, 1e-6);
    assert_near(wasted.cost_per_year, 876.0 + 87.6, 1e-6);
}

#[test]
fn a_policy_that_runs_seldom_in_a_long_period_still_sees_whole_windows() {
    // The power rises by a watt with every tick, so the minimum of a full window is known.
    let policy = "const EVERY = \"5s\"; const REPLAY_EVERY = \"1h\";
fn on_feed(f) { let rise = f.power.now - f.power.min(\"20s\"); if f.power.now > 1010 { finding(\"RISE\", \"\", rise); } }";
    let (site, ticks) = (site("feeds: [{ id: f, limit: 100 kW }]"), 7210);
    let mut assessor = Assessor::new(site.clone(), &[PolicyFile::new("test", policy)], []);
    assessor.expect_period(START, START + TICK * ticks);
    for tick in 0..=ticks {
        let now = START + TICK * tick;
        assessor.observe(&inputs(&site, now, &[("f.power", 1000.0 + tick as f64)]), now);
    }
    let finding = assessor.finish().report.findings.remove(0);
    assert_eq!((finding.mean_stranded_watts, finding.confirmed), (Some(4.0), START + TICK * ticks));
    assert!(finding.share_judged > Some(0.99));
}
