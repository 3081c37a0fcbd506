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
    // In the warm-up, between two runs, in the last row, and alone after a gap.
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
