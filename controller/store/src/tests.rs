use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};

use unstrand_controller::state::{State, Statistic, WindowGap, WindowSpec};
use unstrand_controller::testing::{Bench, START, TICK, inputs, site};
use unstrand_model::journal::{AuditEntry, AuditEvent, Batch, DispatcherState, Orders, PointRecord, Stop};
use unstrand_model::message::{Fault, Inputs, Job, JobState, Phases, Progress};
use unstrand_model::site::ActionKind::PowerCap;
use unstrand_model::site::Retention;
use unstrand_model::time::{Span, Time};

use super::*;
use crate::layout::*;
use crate::replay::{Row, SignalQuery};
use crate::segment_dir::SegmentDir;

const SITE: &str = "feeds: [{ id: f, limit: 100 kW }]\nracks: [{ id: r, feeds: [f] }]
nodes: [{ id: n, rack: r, gpus: 1, overhead: 5 kW, gpu_cap: { min: 200 W, max: 700 W, safe: 300 W } }]";

fn recorded(history: &History) -> Vec<(Inputs, Time)> {
    let mut moments = Vec::new();
    history
        .replay_while(Time::LONG_AGO, Time::FAR_AHEAD, |inputs, now| {
            moments.push((inputs.clone(), now));
            true
        })
        .unwrap();
    moments
}

/// Records one sample at each of `times`, and returns how many moments are then kept.
fn kept(retention: &str, times: impl Iterator<Item = Time>) -> usize {
    let (folder, site) = (tempfile::tempdir().unwrap(), site(&format!("{SITE}\nhistory: {{ {retention} }}")));
    let store = Store::open(folder.path()).unwrap();
    let history = store.history(site.clone());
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
    store.history(site.clone()).writer().unwrap().append(&large, START).unwrap();
    assert_eq!(recorded(&store.history(site)), [(large, START)]);

    let reordered =
        unstrand_controller::testing::site("feeds: [{ id: new, limit: 1 kW }, { id: f, limit: 100 kW }]");
    let moments = recorded(&store.history(reordered.clone()));
    assert_eq!(reordered.signal_name(moments[0].0.samples[0].signal), "f.power");
}

#[test]
fn history_is_bounded_by_age_and_by_size() {
    let ticks = || (0..1000).map(|tick| START + TICK * tick);
    // History is deleted in whole blocks of six minutes each.
    assert!((121..121 + 2 * 72).contains(&kept("keep: 10m", ticks())));
    let [small, large] = ["max_size: 20 KiB", "max_size: 40 KiB"].map(|limit| kept(limit, ticks()));
    assert!(20 < small && small < large && large < 1000, "{small} and {large}");
}

#[test]
fn a_step_of_the_clock_deletes_nothing() {
    let years = Span::days(5 * 365);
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
    store
        .saved_results_writer(store.saved_results().unwrap())
        .unwrap()
        .save(before.engine.saved_results(&report), before.now)
        .unwrap();

    let mut after = Bench::new(SITE, policy);
    after.now = before.now + Span::minutes(1);
    after.engine.restore_results(store.saved_results().unwrap(), after.now);
    assert_eq!(after.engine.report(), report);
    let later = after.set(&[("f.power", 4000.0), ("gpus.power_cap", 400.0)]).tick();
    assert_eq!((later.findings.len(), &later.recommendations[0].id), (0, &report.recommendations[0].id));

    store
        .saved_results_writer(store.saved_results().unwrap())
        .unwrap()
        .save(after.engine.saved_results(&later), after.now)
        .unwrap();
    assert_eq!(
        store.ended_findings(9).unwrap(),
        [Ended { ended: after.now, last: report.findings[0].clone() }]
    );

    let mut without_policy = Bench::new(SITE, "");
    without_policy.engine.restore_results(store.saved_results().unwrap(), without_policy.now);
    assert_eq!(without_policy.set(&[("gpus.power_cap", 650.0)]).tick().to(PowerCap, "n/gpu0"), Some(300.0));
}

#[test]
fn a_folder_in_use_or_of_another_format_is_refused_untouched() {
    let folder = tempfile::tempdir().unwrap();
    let _open = Store::open(folder.path()).unwrap();
    assert!(matches!(Store::open(folder.path()), Err(StoreError::Taken(_))));

    let newer = tempfile::tempdir().unwrap();
    std::fs::write(newer.path().join("format"), "4\n").unwrap();
    assert!(matches!(Store::open(newer.path()), Err(StoreError::OtherFormat { found: 4, .. })));
    assert_eq!(contents(newer.path()).len(), 1);
}

#[test]
fn the_journal_is_read_back_after_a_restart_newest_first() {
    let entry = |by: &str| AuditEntry {
        kind: Some(PowerCap),
        to: Some(0.1 + 0.2),
        ..AuditEntry::new(
            START,
            AuditEvent::Write,
            unstrand_model::journal::Actor::Operator(by),
            vec!["n/gpu0".into()],
            "",
        )
    };
    let batch = |names: [&str; 2], known| Batch {
        number: 0,
        entries: names.map(entry).into(),
        points: vec![("n/gpu0.power_cap".into(), PointRecord { known, ..PointRecord::default() })],
        orders: known.is_none().then(|| Orders { epoch: 9, ..Orders::default() }),
    };
    let (folder, mut expected) = (tempfile::tempdir().unwrap(), DispatcherState::default());
    for batch in [batch(["a", "b"], None), batch(["c", "d"], Some(400.0))] {
        Store::open(folder.path()).unwrap().journal(&batch, Retention::default()).unwrap();
        expected.add(batch);
    }
    let store = Store::open(folder.path()).unwrap();
    assert_eq!(store.dispatcher_state().unwrap(), expected);
    assert_eq!(store.audit(4, 2, |entry| entry.by != "b").unwrap(), [(3, entry("c")), (1, entry("a"))]);
}

fn contents(path: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    match std::fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| contents(&entry.unwrap().path())).collect(),
        Err(_) => [(path.into(), std::fs::read(path).unwrap())].into(),
    }
}

/// Creates a store with a minute of history and two journal batches for one point.
fn used_store(folder: &Path, orders: Orders) -> Store {
    let (store, site) = (Store::open(folder).unwrap(), site(SITE));
    let mut writer = store.history(site.clone()).writer().unwrap();
    for now in (0..12).map(|tick| START + TICK * tick) {
        writer.append(&inputs(&site, now, &[("f.power", 1.0)]), now).unwrap();
    }
    for number in 0..2 {
        let entries = vec![AuditEntry::new(
            START,
            AuditEvent::Write,
            unstrand_model::journal::Actor::Operator("a"),
            Vec::new(),
            "",
        )];
        let points = vec![("n/gpu0.power_cap".into(), PointRecord::default())];
        store
            .journal(&Batch { number, entries, points, orders: Some(orders.clone()) }, Retention::default())
            .unwrap();
    }
    store
}

fn first_file(folder: &Path, segment_dir: &str) -> PathBuf {
    SegmentDir(folder.join(segment_dir)).segments().unwrap().remove(0).path
}

fn rewrite(file: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = std::fs::read(file).unwrap();
    change(&mut bytes);
    std::fs::write(file, bytes).unwrap();
}

#[test]
fn damage_is_named_and_nothing_is_touched() {
    type Damage = fn(&Path);
    let damages: [(&str, Damage); 9] = [
        ("sled", |folder| rewrite(&folder.join("sled/db"), |bytes| bytes.fill(0xA5))),
        ("sled", |folder| rewrite(&folder.join("sled/db"), |bytes| bytes[100..].fill(0))),
        ("sled", |folder| std::fs::remove_dir_all(folder.join("sled")).unwrap()),
        ("format", |folder| std::fs::remove_file(folder.join("format")).unwrap()),
        ("format", |folder| std::fs::write(folder.join("format"), "two").unwrap()),
        ("journal", |folder| rewrite(&first_file(folder, JOURNAL), |bytes| bytes[20] ^= 1)),
        ("journal", |folder| rewrite(&first_file(folder, JOURNAL), |bytes| bytes[3] ^= 1)),
        ("journal", |folder| std::fs::remove_dir_all(folder.join(JOURNAL)).unwrap()),
        ("history", |folder| rewrite(&first_file(folder, HISTORY), |bytes| bytes[50] ^= 1)),
    ];
    for (place, damage) in damages {
        let folder = tempfile::tempdir().unwrap();
        drop(used_store(folder.path(), Orders::default()));
        database::await_release(&folder.path().join(DATABASE));
        damage(folder.path());
        let (before, outcome) = (contents(folder.path()), Store::open(folder.path()).map(drop));
        assert!(
            matches!(&outcome, Err(StoreError::Damaged { file, .. }) if file.starts_with(folder.path().join(place))),
            "{place}: {outcome:?}"
        );
        assert!(contents(folder.path()) == before, "{place}");
    }
}

#[test]
fn a_record_that_a_crash_cut_short_is_no_damage() {
    type Cut = fn(&mut Vec<u8>);
    let cuts: [(Cut, usize); 2] =
        [(|bytes| bytes.truncate(bytes.len() - 3), 11), (|bytes| bytes.extend([0; 99]), 12)];
    for (cut, records) in cuts {
        let folder = tempfile::tempdir().unwrap();
        drop(used_store(folder.path(), Orders::default()));
        rewrite(&first_file(folder.path(), HISTORY), cut);
        assert_eq!(recorded(&Store::open(folder.path()).unwrap().history(site(SITE))).len(), records);
    }
}

#[test]
fn a_restore_brings_the_past_back_and_lifts_no_stop() {
    let root = tempfile::tempdir().unwrap();
    let [original, file, fresh, stopped] =
        ["original", "backup", "fresh", "stopped"].map(|name| root.path().join(name));
    let store = used_store(&original, Orders::default());
    store.back_up(File::create(&file).unwrap()).unwrap();
    assert!(is_backup(&file));

    let stop = Some(Stop::automatic(START, "since the backup"));
    let running = used_store(&stopped, Orders { stopped: stop, ..Orders::default() });
    stage_restore(&file, &stopped, false).unwrap();
    drop(running);
    stage_restore(&file, &fresh, false).unwrap();
    for (folder, by) in [(&fresh, "restore"), (&stopped, "since the backup")] {
        let restored = Store::open(folder).unwrap();
        assert_eq!(recorded(&restored.history(site(SITE))), recorded(&store.history(site(SITE))));
        assert_eq!(restored.audit(3, 9, |_| true).unwrap(), store.audit(3, 9, |_| true).unwrap());
        assert_eq!(restored.dispatcher_state().unwrap().orders.stopped.unwrap().by, by);
        assert!(!is_restore_waiting(folder));
    }
    assert!(stopped.join("replaced-1/history").exists() && !fresh.join("replaced-1").exists());

    let (whole, before) = (std::fs::read(&file).unwrap(), contents(&fresh));
    for (length, flipped) in [(0, 0), (700, 0), (whole.len() - 2048, 0), (whole.len(), 1560)] {
        let spoilt = whole[..length]
            .iter()
            .enumerate()
            .map(|(place, byte)| byte ^ u8::from(place == flipped && place > 0));
        std::fs::write(&file, spoilt.collect::<Vec<_>>()).unwrap();
        assert!(matches!(stage_restore(&file, &fresh, false), Err(StoreError::Damaged { .. })), "{length}");
        assert!(contents(&fresh) == before);
    }
}

#[test]
fn what_is_past_keep_is_thinned_and_no_absurd_reading_counts() {
    let (folder, site) = (tempfile::tempdir().unwrap(), site(&format!("{SITE}\nhistory: {{ keep: 10m }}")));
    let (store, start) = (Store::open(folder.path()).unwrap(), START.floor(Span::minutes(60)));
    let mut writer = store.history(site.clone()).writer().unwrap();
    for tick in 0..=12 * 120 {
        // Each minute: 15 s at 4 kW, 30 s at 1 kW, and 15 s of nonsense.
        let (now, watts) = (start + TICK * tick, [4000.0, 1000.0, 1000.0, 1e9][tick as usize % 12 / 3]);
        writer.append(&inputs(&site, now, &[("f.power", watts)]), now).unwrap();
    }
    assert!(recorded(&store.history(site.clone()))[0].1 > start + Span::minutes(90));
    let (end, step) = (start + Span::minutes(120), Some(Span::minutes(10)));
    let query = SignalQuery {
        site: &site,
        points: &[],
        signal: "f.power",
        start,
        end,
        step,
        should_continue: &|| true,
    };
    let rows = query.run(&store).unwrap().rows;
    let summary = |row: &Row| [row.min, row.value, row.max].map(|value| value.unwrap().round());
    assert_eq!(rows.iter().map(summary).collect::<Vec<_>>(), [[1000.0, 2000.0, 4000.0]; 12]);
}

#[test]
fn a_fill_takes_a_point_that_may_be_there_and_none_that_no_source_has_any_longer() {
    let (folder, site) = (tempfile::tempdir().unwrap(), site(SITE));
    let (history, power) =
        (used_store(folder.path(), Orders::default()).history(site.clone()), site.point("f.power").unwrap());
    for (optional, value) in [(vec![power], Some(1.0)), (Vec::new(), None)] {
        let mut state = State::new(site.clone());
        history.clone().with_optional(optional.into()).fill_windows(&mut state, START + TICK * 12).unwrap();
        assert_eq!(state.value(power), value);
    }
}

#[test]
fn a_checkpoint_that_is_copied_while_readings_go_on_gives_the_windows_of_a_whole_replay() {
    let (folder, site) = (tempfile::tempdir().unwrap(), site(SITE));
    let history = Store::open(folder.path()).unwrap().history(site.clone());
    let names = ["f.power", "n/gpu0.power"];
    let (points, span) = (names.map(|name| site.point(name).unwrap()), Span::minutes(10));
    let state = |span| {
        let windows =
            points.map(|id| WindowSpec { kind: id.entity.kind(), signal: id.signal, span, quantiles: false });
        State::with_windows(site.clone(), &points, windows.into())
    };
    let (mut live, mut writer, end) = (state(span), history.writer().unwrap(), START + TICK * 150);
    let record = |tick: i64| {
        (inputs(&site, START + TICK * tick, &names.map(|name| (name, tick as f64))), START + TICK * tick)
    };
    for (tick, (inputs, now)) in (0..=150).map(|tick| (tick, record(tick))) {
        if now > live.now() {
            live.observe(&inputs, now);
        }
        writer.append(&inputs, now).unwrap();
        if tick == 140 {
            let mut later = (141..).map(record);
            let checkpoint = Checkpoint::of(&live);
            let copy = |piece: CheckpointPiece| {
                later.next().into_iter().for_each(|(inputs, now)| live.observe(&inputs, now));
                piece.copy(&live)
            };
            writer.keep(checkpoint, copy).unwrap();
            assert_eq!(live.now(), START + TICK * 145);
        }
    }
    // An aborted checkpoint leaves the previous one in place.
    writer.keep(Checkpoint::of(&live), |piece| piece.copy(&state(span * 2))).unwrap();
    std::fs::remove_file(&history.store.record_files().unwrap()[0].path).unwrap();
    let means = |state: &State, span| points.map(|id| state.statistic(id, Statistic::Mean, span));
    let (mut resumed, mut longer) = (state(span), state(span * 2));
    history.warm_up(&mut resumed, end).unwrap();
    history.warm_up(&mut longer, end).unwrap();
    assert_eq!(means(&resumed, span).map(Result::unwrap), means(&live, span).map(Result::unwrap));
    assert_eq!(means(&longer, span * 2), [Err(WindowGap::TooLittleHistory); 2]);
}

#[test]
fn each_points_latest_record_outlasts_every_merge() {
    let (folder, mut expected) = (tempfile::tempdir().unwrap(), DispatcherState::default());
    let store = Store::open(folder.path()).unwrap();
    for round in 0..30_u32 {
        let record = PointRecord { known: Some(round.into()), ..PointRecord::default() };
        let points =
            (0..=round % 7).map(|gpu| (format!("n{}/gpu{gpu}.power_cap", round % 3), record)).collect();
        let batch = Batch { points, ..Batch::default() };
        store.journal(&batch, Retention::default()).unwrap();
        expected.add(batch);
        assert_eq!(store.dispatcher_state().unwrap(), expected);
    }
}

#[test]
fn a_restore_keeps_the_stop_of_a_store_with_damaged_history_and_after_one_that_was_broken_off() {
    let place = tempfile::tempdir().unwrap();
    let [source, data, file] = ["source", "data", "backup.tar"].map(|name| place.path().join(name));
    Store::open(&source).unwrap().back_up(std::fs::File::create(&file).unwrap()).unwrap();
    let (store, site) = (Store::open(&data).unwrap(), site(SITE));
    let orders = Orders::stopped(Some(Stop::automatic(START, "since the backup")));
    store.journal(&Batch { orders: Some(orders), ..Batch::default() }, Retention::default()).unwrap();
    store
        .history(site.clone())
        .writer()
        .unwrap()
        .append(&inputs(&site, START, &[("f.power", 1.0)]), START)
        .unwrap();
    std::fs::write(&store.segment_dir(HISTORY).segments().unwrap()[0].path, [7; 99]).unwrap();
    drop(store);
    assert!(matches!(Store::open(&data), Err(StoreError::Damaged { .. })));

    stage_restore(&file, &data, false).unwrap();
    restore::swap(&data).unwrap();
    stage_restore(&file, &data, false).unwrap();
    assert_eq!(
        Store::open(&data).unwrap().dispatcher_state().unwrap().orders.stopped.unwrap().by,
        "since the backup"
    );
}

#[test]
fn a_store_that_has_lost_its_whole_database_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let entries = vec![AuditEntry::new(
        START,
        AuditEvent::Stopped,
        unstrand_model::journal::Actor::Operator("an operator"),
        Vec::new(),
        "",
    )];
    Store::open(folder.path())
        .unwrap()
        .journal(&Batch { entries, ..Batch::default() }, Retention::default())
        .unwrap();
    std::fs::remove_dir_all(folder.path().join(DATABASE)).unwrap();
    std::fs::remove_file(folder.path().join(COMMITS)).unwrap();
    assert!(matches!(Store::open(folder.path()), Err(StoreError::Damaged { .. })));
}
