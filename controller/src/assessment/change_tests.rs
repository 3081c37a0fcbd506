//! Work that is skipped because nothing has changed must not change a result.

use std::sync::Arc;

use proptest::prelude::*;
use unstrand_model::message::{Fault, Inputs, Job, JobState, Sample};
use unstrand_model::site::Site;
use unstrand_model::time::{Span, Time};

use super::{Assessment, Assessor, SetAsideKind};
use crate::policy::PolicyFile;
use crate::state::State;
use crate::testing::{START, assert_near, seeded, site};

const HOUR: Span = Span::minutes(60);

fn at(second: i64) -> Time {
    START + Span::seconds(second)
}

fn sample(site: &Site, name: &str, second: i64, value: f64, fresh_for: Span) -> Sample {
    Sample { signal: site.find_point(name).unwrap(), time: at(second), value: Ok(value), fresh_for }
}

fn of_samples(samples: impl IntoIterator<Item = Sample>) -> Inputs {
    Inputs { samples: samples.into_iter().collect(), ..Inputs::default() }
}

/// A redundant pair, in a site that is too large to be derived at each reading of theirs.
fn large_site() -> Arc<Site> {
    let racks: Vec<_> = (0..400).map(|rack| format!("{{ id: r{rack}, feeds: [a, b] }}")).collect();
    site(&format!(
        "feeds: [{{ id: a, limit: 100 kW }}, {{ id: b, limit: 100 kW }}]\nracks: [{}]",
        racks.join(", ")
    ))
}

/// Both meters are read each second for five minutes. `None` is no reading, and NaN is a bad one.
fn fast_pair(watts: impl Fn(i64) -> [Option<f64>; 2]) -> Assessment {
    let site = large_site();
    let mut assessor = Assessor::new(site.clone(), &[], []);
    for second in 0..300 {
        let read = |(name, watts): (&str, Option<f64>)| {
            let value = Some(watts?).filter(|watts| !watts.is_nan()).ok_or(Fault::Unreadable);
            Some(Sample { value, ..sample(&site, name, second, 0.0, Span::seconds(3)) })
        };
        assessor.observe(
            &of_samples(["a.power", "b.power"].into_iter().zip(watts(second)).filter_map(read)),
            at(second),
        );
    }
    assessor.finish()
}

#[test]
fn a_fast_meters_peak_counts_even_if_the_meter_fails_just_after_it() {
    for after in [Some(20e3), None, Some(f64::NAN)] {
        let assessment = fast_pair(|second| match second {
            70 | 71 => [Some(35e3), Some(35e3)],
            72..100 => [after, Some(20e3)],
            _ => [Some(20e3); 2],
        });
        assert_eq!(assessment.feeds[0].failover_peak, Some(70e3), "{after:?}");
        assert!(assessment.signals["a.failover_power"].samples < 30, "it was derived at every reading");
    }
}

#[test]
fn an_outage_between_two_derivations_is_not_added_to_the_load_before_it() {
    let assessment =
        fast_pair(
            |second| if (70..90).contains(&second) { [Some(0.0), Some(40e3)] } else { [Some(20e3); 2] },
        );
    assert_eq!(assessment.feeds[1].failover_peak, Some(40e3));
    let outages = assessment.set_aside.iter().filter(|each| each.kind == SetAsideKind::FeedNotNormal);
    assert_eq!(Vec::from_iter(outages.map(|each| (each.from, each.to))), [(at(70), at(90))]);
}

#[test]
fn the_mean_of_a_log_of_changes_does_not_depend_on_how_long_a_reading_stays_fresh() {
    let site = site("feeds: [{ id: f, limit: 200 kW }]");
    for days in [1, 7, 30] {
        let mut assessor = Assessor::new(site.clone(), &[], []);
        for (second, watts) in [(0, 40e3), (10, 100e3), (80_000, 40e3)] {
            let reading = |name| sample(&site, name, second, watts, HOUR * 24 * days);
            let building = Sample { value: Ok(watts + 20e3), ..reading("site.power") };
            assessor
                .observe(&of_samples([reading("f.power"), reading("site.it_power"), building]), at(second));
        }
        let assessment = assessor.finish();
        assert_near(Some(assessment.signals["f.power"].mean), 99_985.0, 1.0);
        assert_near(assessment.indices.pue, 1.2, 1e-3);
    }
}

#[test]
fn peaks_come_from_the_maxima_and_means_do_not() {
    let site = site("contracted_power: 200 kW\nfeeds: [{ id: f, limit: 200 kW }]");
    let mut assessor = Assessor::new(site.clone(), &[], []);
    for (second, mean, maximum) in [(0, 50e3, 60e3), (900, 70e3, 120e3), (1800, 90e3, 95e3)] {
        let both = |watts| {
            ["f.power", "site.it_power"].map(|name| sample(&site, name, second, watts, Span::minutes(45)))
        };
        assessor.observe_with_maxima(&of_samples(both(mean)), &both(maximum), at(second));
    }
    let assessment = assessor.finish();
    let feed = &assessment.feeds[0];
    assert_eq!((feed.mean, feed.peak, feed.failover_peak), (Some(70e3), Some(120e3), Some(120e3)));
    assert_eq!((assessment.indices.psci.peak_it_watts, assessment.peaks.upper_bound), (Some(120e3), false));
}

const CLUSTER: &str =
    "feeds: [{ id: f, limit: 50 kW }]\nracks: [{ id: r1, feeds: [f] }, { id: r2, feeds: [f] }]
nodes: [{ id: 'n[0-1]', rack: r1, gpus: 2, overhead: 1 kW, gpu_cap: { max: 700 W } },
        { id: 'n[2-3]', rack: r2, gpus: 2, overhead: 1 kW, gpu_cap: { max: 700 W } }]";

fn job(site: &Site, id: &str, state: JobState, nodes: &str, gpus: u32) -> Job {
    let mut job = Job { tenant: Some(id.into()), ..Job::new(id, state, gpus) };
    if state == JobState::Running {
        site.allocate(&mut job, nodes, Some(gpus)).unwrap();
    }
    job
}

/// Each ten minutes of a cluster whose load and jobs change with the hour.
fn cluster_inputs(site: &Site, step: i64) -> Inputs {
    let (second, hour, fresh_for) = (step * 600, step / 6, Span::minutes(30));
    let util = 0.2 + 0.1 * (hour % 7) as f64;
    let of_gpu = |id| {
        [("util", util), ("power", 700.0 * util)].map(|(signal, value)| (format!("{id}.{signal}"), value))
    };
    let watts = 20e3 - 100.0 * hour as f64;
    let meters = [("f.power", watts), ("site.it_power", watts), ("site.power", watts + 4e3)]
        .map(|(name, watts)| (name.into(), watts));
    let values = site.gpus.iter().flat_map(|gpu| of_gpu(gpu.id.clone())).chain(meters);
    let jobs = vec![
        job(site, &format!("long{}", hour / 9), JobState::Running, "n[0-1]", 4),
        job(site, &format!("short{hour}"), JobState::Running, "n2", 1),
        job(site, &format!("short{}", hour + 1), JobState::Waiting, "", 4),
    ];
    let samples = values.map(|(name, value)| sample(site, &name, second, value, fresh_for));
    Inputs { jobs, has_every_job: true, ..of_samples(samples) }
}

#[test]
fn a_rolling_assessment_equals_one_of_the_same_period_however_often_it_is_asked_for() {
    let site = site(CLUSTER);
    let policies = [PolicyFile::new(
        "test",
        "fn on_feed(f) { finding(\"ROOM\", \"\", #{ stranded: f.headroom.now, wasted: 20000 - f.power.now }); }\nfn on_rack(r) { require(r.inlet_temp); }",
    )];
    let mut rolling = Assessor::rolling(site.clone(), &policies, &[], HOUR * 24);
    let last = 6 * 51;
    for step in 0..=last {
        rolling.observe(&cluster_inputs(&site, step), at(step * 600));
        for _ in 0..if step > 280 { 5 } else { 0 } {
            rolling.so_far(Some(at(step * 600 + 30)), &[]);
        }
    }
    let (rolled, first) = (rolling.so_far(None, &[]), 6 * 24);
    assert_eq!((rolled.start, rolled.end), (Some(at(first * 600)), Some(at(last * 600))));

    let mut fresh = Assessor::new(site.clone(), &policies, []);
    (first..=last).for_each(|step| fresh.observe(&cluster_inputs(&site, step), at(step * 600)));
    let fresh = fresh.finish();
    let figures = |each: &Assessment| {
        let (indices, feed) = (&each.indices, &each.feeds[0]);
        let of_jobs = [
            indices.jobs.map(|jobs| jobs.gpu_hours),
            indices.waste.jobs[0].wasted_gpu_hours,
            indices.funnel.udc,
        ];
        let finding = &each.report.findings[0];
        [indices.pue, indices.funnel.unscheduled, feed.mean, finding.stranded_watts, finding.wasted_watts]
            .into_iter()
            .chain(of_jobs)
    };
    for (ours, theirs) in figures(&rolled).zip(figures(&fresh)) {
        assert_near(ours, theirs.unwrap(), 5e-3 * theirs.unwrap());
    }
    assert_eq!(rolled.feeds[0].peak, fresh.feeds[0].peak);
    assert_eq!((rolled.report.abstained.len(), &rolled.report.abstained), (1, &fresh.report.abstained));
}

#[test]
fn hooks_that_are_not_called_again_give_the_findings_of_hooks_that_are() {
    let policy = r#"fn on_node(n) { if n.gpu_util.mean("20m") > 0.55 { finding("BUSY", "", n.gpu_power.now); } }
        fn on_rack(r) { if r.jobs.len() > 0 && r.jobs[0].tenant == "long1" { finding("SECOND", "", 1); } }
        fn on_job(j) { if j.idle_gpus.mapped && j.running_for > 7200 { finding("LONG", "", j.gpu_power.now); } }"#;
    let site = site(CLUSTER);
    let [called, repeated] = [false, true].map(|may_repeat| {
        let mut assessor = Assessor::new(site.clone(), &[PolicyFile::new("test", policy)], []);
        if may_repeat {
            assessor.expect_period(START, START + HOUR * 20);
        }
        (0..120).for_each(|step| assessor.observe(&cluster_inputs(&site, step), at(step * 600)));
        assessor.finish().report
    });
    assert_eq!(called.findings.len(), 4 + 1 + 2);
    assert_eq!((called.findings, called.abstained), (repeated.findings, repeated.abstained));
}

#[test]
fn a_job_is_not_judged_by_readings_from_before_it_started() {
    let (site, fresh_for) = (site(CLUSTER), Span::minutes(45));
    let utils = |second, util| {
        of_samples(["n0/gpu0.util", "n0/gpu1.util"].map(|name| sample(&site, name, second, util, fresh_for)))
    };
    let mut state = State::new(site.clone());
    state.observe(&utils(0, 0.0), at(0));
    let jobs = vec![Job { started: Some(at(30)), ..job(&site, "j", JobState::Running, "n0", 2) }];
    state.observe(&Inputs { jobs, ..Inputs::default() }, at(30));
    let idle = state.signal_named("job/j.idle_gpus").unwrap();
    assert_eq!(state.value(idle), None);
    state.observe(&utils(900, 0.9), at(900));
    assert_eq!(state.value(idle), Some(0.0));
}

proptest! {
    #![proptest_config(seeded(48))]

    /// Each step reads one GPU or the feed, and starts or ends a job. Readings go stale on the way.
    #[test]
    fn derived_signals_are_those_of_a_state_that_derives_everything_once(
        steps in prop::collection::vec((1..40i64, 0..9usize, 0.0..1.0f64, 0..4usize, any::<bool>()), 1..40)
    ) {
        let site = site(CLUSTER);
        let (mut state, mut all, mut second) = (State::new(site.clone()), Inputs::default(), 0);
        for (gap, gpu, util, node, is_running) in steps {
            second += gap;
            let read = |name: &str, value| sample(&site, name, second, value, Span::seconds(90));
            let samples = match site.gpus.get(gpu) {
                Some(gpu) => [("util", util), ("power", 700.0 * util), ("clock", 1000.0 + 900.0 * util)]
                    .map(|(signal, value)| read(&format!("{}.{signal}", gpu.id), value)).to_vec(),
                None => vec![read("f.power", 10e3)],
            };
            let job_state = if is_running { JobState::Running } else { JobState::Waiting };
            let inputs = Inputs { jobs: vec![job(&site, &format!("j{node}"), job_state, &format!("n{node}"), 2)], ..of_samples(samples) };
            state.observe(&inputs, at(second));
            all.append(inputs);

            let mut at_once = State::new(site.clone());
            at_once.observe(&all, at(second));
            for (id, _) in state.readings().iter().chain(at_once.readings().iter()) {
                let is_waiting_job = state.signal_name(id).starts_with("job/") && at_once.value(id).is_none();
                prop_assert!(is_waiting_job || state.value(id) == at_once.value(id), "{} is {:?}, not {:?}", state.signal_name(id), state.value(id), at_once.value(id));
            }
        }
    }
}
