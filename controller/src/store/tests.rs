use super::*;
use crate::act::{AuditEntry, Batch, Event, Orders, PointRecord, Recollection};
use crate::input::{Fault, Inputs, Job, JobState, Phases, Progress};
use crate::site::ActionKind::PowerCap;
use crate::testing::{Bench, START, TICK, inputs, site};
use crate::time::{Span, Time};

const SITE: &str = "feeds: [{ id: f, limit: 100 kW }]\nracks: [{ id: r, feeds: [f] }]
nodes: [{ id: n, rack: r, gpus: 1, overhead: 5 kW, gpu_cap: { min: 200 W, max: 700 W, safe: 300 W } }]";

fn recorded(history: &History) -> Vec<(Inputs, Time)> {
    let mut moments = Vec::new();
    history
        .replay(Time::LONG_AGO, Time::FAR_AHEAD, |inputs, now| moments.push((inputs.clone(), now)))
        .unwrap();
    moments
}

/// Records one sample at each of `times`, and returns how many moments are then kept.
fn kept(retention: &str, times: impl Iterator<Item = Time>) -> usize {
    let (folder, site) = (tempfile::tempdir().unwrap(), site(&format!("{SITE}\nhistory: {{ {retention} }}")));
    let store = Store::open(folder.path()).unwrap();
    let history = store.history(site.clone()).unwrap();
    let mut writer = history.writer().unwrap();
    times.for_each(|now| writer.append(&inputs(&site, now, &[("f.power", 1.0)]), now).unwrap());
    recorded(&history).len()
}

#[test]
fn inputs_replay_exactly_even_if_the_site_is_reordered() {
    let (folder, site) = (tempfile::tempdir().unwrap(), site(SITE));
    let mut large = inputs(&site, START - TICK, &[("f.power", 0.1 + 0.2); 4500]);
    large.samples[7].value = Err(Fault::Refused);
    large.jobs.push(Job {
        tenant: Some("vision".into()),
        priority: -3,
        gpus: site.gpu_ids().collect(),
        unnamed_gpus: site.node_ids().map(|node| (node, 1)).collect(),
        started: Some(START),
        ..Job::new("j", JobState::Running, 2)
    });
    large.has_every_job = true;
    let phases = Phases { compute: 50.0, redone: 4.5, ..Phases::default() };
    let (job, step) = ("j".into(), Some(7));
    large.progress.push(Progress { job, time: START, step, gpus: None, phases, checkpoints: 1, restarts: 0 });
    let store = Store::open(folder.path()).unwrap();
    store.history(site.clone()).unwrap().writer().unwrap().append(&large, START).unwrap();
    assert_eq!(recorded(&store.history(site).unwrap()), [(large, START)]);

    let reordered = crate::testing::site("feeds: [{ id: new, limit: 1 kW }, { id: f, limit: 100 kW }]");
    let moments = recorded(&store.history(reordered.clone()).unwrap());
    assert_eq!(reordered.signal_name(moments[0].0.samples[0].signal), "f.power");
}

#[test]
fn history_is_bounded_by_age_and_by_size() {
    let ticks = || (0..1000).map(|tick| START + TICK * tick);
    assert_eq!(kept("keep: 10m", ticks()), 121);
    assert!((100..400).contains(&kept("max_size: 10 KiB", ticks())));
}

#[test]
fn a_step_of_the_clock_deletes_nothing() {
    let years = Span::minutes(5 * 365 * 24 * 60);
    assert_eq!(
        kept("keep: 1h", (0..100).map(|tick| START + TICK * tick + years * i64::from(tick >= 50))),
        100
    );
}

#[test]
fn findings_proposals_and_recommendations_come_back() {
    let policy = "fn on_feed(f) { if f.power.now < 3000 { finding(\"X\", \"low\"); propose_power_cap(f.nodes[0], 650); } }";
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(folder.path()).unwrap();
    let mut before = Bench::new(SITE, policy);
    let report = before.set(&[("f.power", 2000.0), ("gpus.power_cap", 400.0)]).tick();
    store.memory_writer().unwrap().save(before.controller.memory(&report), before.now).unwrap();

    let mut after = Bench::new(SITE, policy);
    after.now = before.now + Span::minutes(1);
    after.controller.recall(store.memory().unwrap());
    assert_eq!(after.controller.report(), report);
    let later = after.set(&[("f.power", 4000.0), ("gpus.power_cap", 400.0)]).tick();
    assert_eq!((later.findings.len(), &later.recommendations[0].id), (0, &report.recommendations[0].id));

    store.memory_writer().unwrap().save(after.controller.memory(&later), after.now).unwrap();
    assert_eq!(
        store.ended_findings(9).unwrap(),
        [Ended { ended: after.now, last: report.findings[0].clone() }]
    );

    let mut without_policy = Bench::new(SITE, "");
    without_policy.controller.recall(store.memory().unwrap());
    assert_eq!(without_policy.set(&[("gpus.power_cap", 650.0)]).tick().to(PowerCap, "n/gpu0"), Some(300.0));
}

#[test]
fn a_folder_in_use_or_of_another_format_is_refused_untouched() {
    let folder = tempfile::tempdir().unwrap();
    let _open = Store::open(folder.path()).unwrap();
    assert!(matches!(Store::open(folder.path()), Err(StoreError::Taken(_))));

    let newer = tempfile::tempdir().unwrap();
    std::fs::write(newer.path().join("format"), "2\n").unwrap();
    assert!(matches!(Store::open(newer.path()), Err(StoreError::OtherFormat { found, .. }) if found == "2"));
    assert!(!newer.path().join("sled").exists());
}

#[test]
fn the_journal_is_read_back_after_a_restart_newest_first() {
    let entry = |by: &str| AuditEntry {
        kind: Some(PowerCap),
        to: Some(0.1 + 0.2),
        ..AuditEntry::new(START, Event::Write, by, vec!["n/gpu0".into()], "")
    };
    let batch = |names: [&str; 2], known| Batch {
        number: 0,
        entries: names.map(entry).into(),
        points: vec![("n/gpu0.power_cap".into(), PointRecord { known, ..PointRecord::default() })],
        orders: known.is_none().then(|| Orders { epoch: 9, ..Orders::default() }),
    };
    let (folder, mut expected) = (tempfile::tempdir().unwrap(), Recollection::default());
    for batch in [batch(["a", "b"], None), batch(["c", "d"], Some(400.0))] {
        Store::open(folder.path()).unwrap().journal(&batch).unwrap();
        expected.add(batch);
    }
    let store = Store::open(folder.path()).unwrap();
    assert_eq!(store.recollection().unwrap(), expected);
    assert_eq!(store.audit(4, 2, |entry| entry.by != "b").unwrap(), [(3, entry("c")), (1, entry("a"))]);
}
