use std::sync::Arc;

use unstrand_model::message::{Inputs, Job, JobState, Phases, Progress};
use unstrand_model::site::Site;
use unstrand_model::time::Time;

use super::{Indices, Source};
use crate::assessment::Assessor;
use crate::testing::{START, TICK, assert_near, inputs, site};

const HALL: &str = "contracted_power: 10 kW
racks: [{ id: r }]
nodes: [{ id: 'n[1-4]', rack: r, gpus: 4, overhead: 400 W, gpu_clock: 2000 MHz }]";
const EXACT: f64 = 1e-9;

/// Runs an assessment with no policy, on values that stay constant for some ticks.
struct Replay {
    site: Arc<Site>,
    assessor: Assessor,
    now: Time,
    pending: Inputs,
}

impl Replay {
    fn new() -> Self {
        let site = site(HALL);
        Self { assessor: Assessor::new(site.clone(), &[], []), site, now: START, pending: Inputs::default() }
    }

    fn job(&mut self, id: &str, state: JobState, gpus: u32, nodes: &str) -> &mut Self {
        let mut job = Job { tenant: Some(id.into()), ..Job::new(id, state, gpus) };
        self.site.allocate(&mut job, nodes, Some(gpus)).unwrap();
        self.pending.jobs.push(job);
        self
    }

    /// `n1.util` sets that signal of each of the node's GPUs. Any other GPU is idle.
    fn hold(&mut self, ticks: usize, values: &[(&str, f64)]) -> &mut Self {
        let mut all = Vec::new();
        for gpu in &self.site.gpus {
            all.extend([(format!("{}.util", gpu.id), 0.0), (format!("{}.power", gpu.id), 50.0)]);
        }
        for &(name, value) in values {
            match name.split_once('.').filter(|(node, _)| node.starts_with('n')) {
                Some((node, signal)) => {
                    all.extend((0..4).map(|gpu| (format!("{node}/gpu{gpu}.{signal}"), value)))
                }
                None => all.push((name.into(), value)),
            }
        }
        let all: Vec<_> = all.iter().map(|(name, value)| (name.as_str(), *value)).collect();
        for _ in 0..ticks {
            let samples = inputs(&self.site, self.now, &all).samples;
            self.assessor.observe(&Inputs { samples, ..std::mem::take(&mut self.pending) }, self.now);
            self.now = self.now + TICK;
        }
        self
    }

    fn report(&mut self, step: u64, phases: Phases, checkpoints: u32) -> &mut Self {
        let (job, step) = ("a".into(), Some(step));
        self.pending.progress.push(Progress {
            job,
            time: self.now,
            step,
            gpus: None,
            phases,
            checkpoints,
            restarts: 0,
        });
        self
    }

    fn finish(self) -> Indices {
        self.assessor.finish().indices
    }
}

#[test]
fn psci_and_mfu_are_the_sums_of_their_parts() {
    let mut replay = Replay::new();
    let working = [
        ("site.it_power", 8000.0),
        ("n1.util", 0.9),
        ("n1.sm_active", 0.8),
        ("n1.tensor_active", 0.5),
        ("n1.clock", 1600.0),
        ("n1.thermal_throttle", 1.0),
        ("n1.power", 525.0),
        ("n2.sm_active", 0.0),
        ("n3.sm_active", 0.0),
        ("n4.sm_active", 0.0),
    ];
    replay.job("a", JobState::Running, 4, "n1").hold(10, &working);
    let Indices { psci, mfu, funnel, .. } = replay.finish();
    // f = 0.8; w = 4 x 0.8 x (525 + 100) / 8000 = 0.25; h = 0.5 x 0.8 / 0.8 = 0.5.
    for (found, expected) in [(psci.total, 0.9), (psci.facility, 0.2), (psci.workload, 0.6), (psci.it, 0.1)] {
        assert_near(found, expected, EXACT);
    }
    assert_near(mfu.value, 0.1, EXACT);
    for ((name, found), expected) in mfu.losses.named().into_iter().zip([0.75, 0.025, 0.025, 0.0, 0.04, 0.06])
    {
        assert!((found.unwrap() - expected).abs() < EXACT, "{name}: {found:?}");
    }
    assert_near(funnel.effective_gpus, 1.6, EXACT);
    assert!(!funnel.udc_upper_bound && !psci.workload_lower_bound);
}

#[test]
fn what_lacks_its_signal_is_not_measured_and_util_alone_is_a_bound() {
    let mut replay = Replay::new();
    replay.job("a", JobState::Running, 4, "n1").hold(10, &[("site.it_power", 12e3), ("n1.util", 0.9)]);
    let Indices { psci, mfu, funnel, ett, not_measured, .. } = replay.finish();
    assert_eq!((psci.facility, psci.excess_watts), (Some(0.0), Some(2000.0)));
    assert_eq!((psci.total, mfu.value, funnel.etr, funnel.effective_gpus), (None, None, None, None));
    assert!(not_measured.iter().any(|gap| gap.figure == "ETR" && gap.needs.contains("tensor_active")));
    assert_near(funnel.udc, 0.9, EXACT);
    assert!(funnel.udc_upper_bound && psci.workload_lower_bound);
    assert_eq!(ett.fleet.unwrap().source, Source::UpperBound);
}

#[test]
fn free_gpus_are_fragments_only_for_the_jobs_that_cannot_use_them() {
    // 1, 1, 4 and 0 GPUs are free.
    let ftr = |waiting: &[u32]| {
        let mut replay = Replay::new();
        replay.job("a", JobState::Running, 6, "n[1-2]").job("b", JobState::Running, 4, "n4");
        for (index, &gpus) in waiting.iter().enumerate() {
            replay.job(&format!("w{index}"), JobState::Waiting, gpus, "");
        }
        replay.hold(4, &[]);
        let funnel = replay.finish().funnel;
        assert_near(funnel.unasked.zip(funnel.ftr).map(|(unasked, ftr)| unasked + ftr), 6.0 / 16.0, EXACT);
        funnel.ftr.map(|ftr| ftr * 16.0)
    };
    assert_near(ftr(&[1]), 0.0, EXACT);
    assert_near(ftr(&[4]), 2.0, EXACT);
    assert_near(ftr(&[8]), 6.0, EXACT);
    assert_near(ftr(&[4, 8]), (4.0 * 2.0 + 8.0 * 6.0) / 12.0, EXACT);
    // With no job waiting, the two running jobs represent the demand.
    assert_near(ftr(&[]), (6.0 * 6.0 + 4.0 * 2.0) / 10.0, EXACT);
}

#[test]
fn alpha_takes_three_counts_of_tenants() {
    let fit = |tenants: usize| {
        let mut replay = Replay::new();
        for count in 1..=tenants {
            let names: Vec<_> = (1..=count).map(|node| format!("n{node}.util")).collect();
            let duty = 0.9 * (1.0 - 0.12 * (count as f64).log2());
            replay.job(&format!("t{count}"), JobState::Running, 4, &format!("n{count}"));
            replay.hold(10, &names.iter().map(|name| (name.as_str(), duty)).collect::<Vec<_>>());
        }
        replay.finish().funnel.alpha
    };
    assert!(fit(2).is_none());
    let alpha = fit(4).unwrap();
    assert!(
        (alpha.value - 0.12).abs() < EXACT
            && alpha.standard_error < EXACT
            && (alpha.own_u0 - 0.9).abs() < EXACT
    );
}

#[test]
fn whole_nodes_pay_only_where_their_gain_passes_what_they_leave_idle() {
    let full_node = |shared_etr: f64| {
        let mut replay = Replay::new();
        replay.job("whole", JobState::Running, 4, "n1").job("part", JobState::Running, 3, "n2/gpu[0-2]");
        replay.job("next", JobState::Waiting, 1, "");
        replay.hold(
            4,
            &[
                ("n1.util", 1.0),
                ("n1.tensor_active", 0.6),
                ("n2.util", 1.0),
                ("n2.tensor_active", shared_etr),
            ],
        );
        replay.finish().funnel.full_node.unwrap()
    };
    // Three GPUs gain the premium, and one is left idle.
    let (small, large) = (full_node(0.5), full_node(0.4));
    assert!((small.premium - 0.2).abs() < EXACT && (small.ftr_rise - 1.0 / 16.0).abs() < EXACT);
    assert!(!small.pays && large.pays);
}

#[test]
fn telemetry_tells_start_up_checkpoints_and_redone_work_apart() {
    let mut replay = Replay::new();
    let memory = ("n1.memory_used", 5e10);
    let (training, saving) =
        ([("n1.util", 0.9), ("n1.sm_active", 0.7), memory], [("n1.sm_active", 0.0), memory]);
    let starting = [("n1.sm_active", 0.0), ("n1.memory_used", 0.0)];
    replay.job("a", JobState::Running, 4, "n1").hold(10, &starting).hold(60, &training).hold(10, &saving);
    replay.hold(40, &training).hold(10, &starting).hold(70, &training);
    let ett = replay.finish().ett;
    let fleet = ett.fleet.unwrap();
    let expected = [0.7 * 130.0, 20.0, 0.1 * 170.0, 10.0, 0.2 * 170.0, 0.7 * 40.0];
    for (found, ticks) in fleet.shares.parts().into_iter().zip(expected) {
        assert_near(Some(found), ticks / 200.0, 1e-6);
    }
    assert_eq!((fleet.source, fleet.largest_loss, ett.failures), (Source::Estimated, Some("sync"), Some(1)));
    let checkpoint = fleet.checkpoint.unwrap();
    assert_eq!((checkpoint.cost_seconds, checkpoint.advised_interval_seconds), (50.0, None));
}

const TRAINING: [(&str, f64); 3] = [("n1.util", 1.0), ("n1.sm_active", 0.7), ("n1.memory_used", 5e10)];
const STALLED: [(&str, f64); 2] = [("n1.sm_active", 0.0), ("n1.memory_used", 5e10)];
const RESTARTING: [(&str, f64); 2] = [("n1.sm_active", 0.0), ("n1.memory_used", 0.0)];

#[test]
fn an_interval_is_advised_from_five_failures_on() {
    let mut replay = Replay::new();
    replay.job("a", JobState::Running, 4, "n1");
    for _ in 0..5 {
        replay
            .hold(60, &TRAINING)
            .hold(4, &STALLED)
            .hold(20, &TRAINING)
            .hold(6, &RESTARTING)
            .hold(10, &TRAINING);
    }
    // A checkpoint of 20 s, and a failure in every 500 s.
    let advice = replay.finish().ett.fleet.unwrap().checkpoint.unwrap();
    assert_near(advice.advised_interval_seconds, (2.0 * 20.0 * 500.0_f64).sqrt(), 1e-6);
}

#[test]
fn a_checkpoint_is_told_by_its_shape_however_often_it_comes() {
    let mut replay = Replay::new();
    replay.job("a", JobState::Running, 4, "n1").hold(10, &TRAINING);
    for _ in 0..4 {
        (0..4).for_each(|_| _ = replay.hold(1, &STALLED).hold(4, &TRAINING));
        replay.hold(4, &STALLED).hold(1, &TRAINING);
    }
    // Slower work, such as an evaluation, is no checkpoint either.
    replay.hold(60, &TRAINING).hold(10, &[("n1.util", 1.0), ("n1.sm_active", 0.35)]).hold(20, &TRAINING);
    let fleet = replay.finish().ett.fleet.unwrap();
    assert_near(Some(fleet.shares.checkpoint), 16.0 / 200.0, 1e-6);
    assert_near(Some(fleet.shares.data_loading), 16.0 / 200.0, 1e-6);
    assert_eq!(fleet.checkpoint.unwrap().cost_seconds, 20.0);
}

#[test]
fn stalls_that_come_twice_a_minute_are_waits_for_data() {
    for checkpoint_ticks in [0, 12] {
        let mut replay = Replay::new();
        replay.job("a", JobState::Running, 4, "n1").hold(7, &TRAINING);
        for _ in 0..3 {
            (0..10).for_each(|_| _ = replay.hold(1, &STALLED).hold(7, &TRAINING));
            replay.hold(checkpoint_ticks, &STALLED).hold(7, &TRAINING);
        }
        let (shares, ticks) =
            (replay.finish().ett.fleet.unwrap().shares, 268.0 + 3.0 * checkpoint_ticks as f64);
        assert_near(Some(shares.checkpoint), 3.0 * checkpoint_ticks as f64 / ticks, 1e-6);
        assert_near(Some(shares.data_loading), 30.0 / ticks, 1e-6);
    }
}

#[test]
fn no_guess_of_redone_work_is_taken_from_an_upper_bound() {
    let mut replay = Replay::new();
    let training = [("n1.util", 1.0), ("n1.memory_used", 5e10)];
    replay
        .job("a", JobState::Running, 4, "n1")
        .hold(45, &training)
        .hold(10, &RESTARTING[1..])
        .hold(45, &training);
    let fleet = replay.finish().ett.fleet.unwrap();
    assert_eq!(fleet.source, Source::UpperBound);
    assert_near(Some(fleet.ett), 0.9, EXACT);
}

#[test]
fn a_step_that_falls_back_shows_a_restart_and_what_is_done_again() {
    let mut replay = Replay::new();
    let steps = Phases { compute: 80.0, data_loading: 20.0, ..Phases::default() };
    replay.job("a", JobState::Running, 4, "n1").hold(20, &[]).report(100, steps, 0).hold(10, &[]);
    // The script counts 30 s of its new start, and the scheduler saw 50.
    replay
        .report(50, Phases { startup: 30.0, ..Phases::default() }, 0)
        .hold(20, &[])
        .report(150, steps, 0)
        .hold(1, &[]);
    let ett = replay.finish().ett;
    let fleet = ett.fleet.unwrap();
    for (found, seconds) in fleet.shares.parts().into_iter().zip([120.0, 50.0, 40.0, 0.0, 0.0, 40.0]) {
        assert_near(Some(found), seconds / 250.0, EXACT);
    }
    assert_eq!((fleet.source, fleet.gpus, ett.failures), (Source::Reported, 4.0, Some(1)));
}

#[test]
fn gpus_that_two_jobs_claim_count_once() {
    let mut replay = Replay::new();
    replay.job("a", JobState::Running, 8, "n[1-2]").job("b", JobState::Running, 4, "n1");
    replay.hold(4, &[("n1.util", 1.0), ("n2.util", 0.5)]);
    let funnel = replay.finish().funnel;
    assert_near(funnel.allocated, 0.5, EXACT);
    assert_near(funnel.udc, 0.75, EXACT);
}
