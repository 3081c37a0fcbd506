use std::borrow::Cow;
use std::path::Path;

use tempfile::TempDir;
use unstrand_controller::dispatch::{Order, OverloadTrip};
use unstrand_controller::policy::{PolicyFile, RunMode};
use unstrand_controller::recording::{Record, SavedResults};
use unstrand_controller::state::Ingest;
use unstrand_controller::testing::{START, TICK, inputs};
use unstrand_controller::{Engine, Event};
use unstrand_model::reading::Quality;
use unstrand_model::site::{Param, Params, SiteFile};
use unstrand_model::time::{Span, Time};
use unstrand_model::units::Watts;
use unstrand_model::wiring::Wiring;
use unstrand_model::yaml::Document;

use super::{Backtest, Backtester, FindingChangeKind, PolicyChangeKind, SignalQuery};
use crate::recording::HistoryWriter;
use crate::store::Store;

const SITE: &str = "name: hall
feeds: [{ id: f, limit: 3 kW }]
racks: [{ id: r, feeds: [f] }]
nodes: [{ id: n, rack: r, gpus: 1, overhead: 1 kW, gpu_cap: { min: 200 W, max: 700 W, safe: 300 W } }]";
const ROOMY: &str = r#"fn on_feed(feed) {
    let spare = feed.headroom.min("1m");
    if spare > param("least", 1000) { finding("ROOMY", "", spare); }
    for node in feed.nodes { propose_power_cap(node, 700); }
}"#;

/// Records as the daemon does. The feed draws 1.5 kW for ten minutes, and 2.5 kW from then on.
struct Daemon {
    store: Store,
    writer: HistoryWriter,
    engine: Engine,
    now: Time,
    _folder: TempDir,
}

impl Daemon {
    fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(folder.path()).unwrap();
        let site =
            SiteFile::from_document(&Document::parse(Path::new(""), SITE.into()).unwrap()).unwrap().site;
        let (points, site) = ([site.point("f.power").unwrap()], std::sync::Arc::new(site));
        let (history, mut engine) =
            (store.history(site.clone()), Engine::new(site.clone(), &policy(ROOMY), &points));
        let fill = engine.restore_state(|state| history.fill_windows(state, START)).unwrap();
        engine.start_recording(SITE.into(), &points, fill, SavedResults::default(), START);
        engine.start_dispatcher(&Wiring::default(), Default::default(), OverloadTrip::new(site));
        Self { store, writer: history.writer().unwrap(), engine, now: START, _folder: folder }
    }

    fn tick(&mut self) -> Record {
        self.now = self.now + TICK;
        let watts = if self.now - START <= Span::minutes(10) { 1500.0 } else { 2500.0 };
        let site = self.engine.state().site().clone();
        let [early, late] = [("f.power", watts), ("n/gpu0.power_cap", 400.0)]
            .map(|value| inputs(&site, self.now - Span(700), &[value]));
        let arrived = Some((Cow::Owned(early), Ingest::Fast));
        self.engine.step(Event { arrived, ..Event::default() }, self.now - Span(500), &mut drop);
        self.engine
            .step(Event::readings(&late).with_tick(RunMode::Bounded), self.now, &mut drop)
            .record
            .unwrap()
    }

    fn run(&mut self, minutes: i64) -> &mut Self {
        for _ in 0..minutes * 12 {
            let record = self.tick();
            self.writer.append_with(&record.inputs, &record.recording, self.now).unwrap();
        }
        self
    }

    fn backtest(&self, policies: &[PolicyFile], params: Option<&Params>, minutes: i64) -> Backtest {
        let start = self.now - Span::minutes(minutes);
        Backtester { policies, params, start, end: self.now, should_continue: &|| true }
            .run(&self.store)
            .unwrap()
    }
}

fn policy(text: &str) -> [PolicyFile; 1] {
    [PolicyFile::new("roomy", text)]
}

#[test]
fn a_replay_decides_as_the_controller_did_and_follows_its_actuation() {
    let mut daemon = Daemon::start();
    assert_eq!(daemon.run(4).engine.report().recommendations[0].to, 700.0);
    let hold = Order::Hold { entity: "f".into(), span: Span::minutes(60), limit: Some(Watts(1600.0)) };
    daemon.engine.order(&hold, "operator", "").unwrap();
    assert!(daemon.run(4).engine.report().recommendations.iter().all(|each| each.to < 700.0));
    let result = daemon.run(12).backtest(&policy(ROOMY), None, 60);
    assert_eq!(
        [result.ticks, result.checked_ticks, result.reproduced_ticks, result.differing_ticks],
        [240, 240, 240, 0]
    );
    assert!(result.policies.is_empty() && result.findings.is_empty() && result.recommendations.is_empty());
}

#[test]
fn what_the_recorder_has_missed_is_noticed() {
    let mut daemon = Daemon::start();
    let unrecorded = inputs(daemon.engine.state().site(), START, &[("f.power", 1900.0)]);
    daemon.engine.restore_state(|state| state.take_samples(&unrecorded, START));
    let result = daemon.run(5).backtest(&policy(ROOMY), None, 60);
    assert!(result.checked_ticks == 60 && (1..60).contains(&result.reproduced_ticks), "{result:?}");
}

#[test]
fn only_what_follows_a_start_without_a_loss_is_checked() {
    let mut daemon = Daemon::start();
    daemon.run(5).tick();
    daemon.engine.on_record_lost();
    let result = daemon.run(30).backtest(&policy(ROOMY), None, 60);
    assert_eq!([result.ticks, result.checked_ticks, result.reproduced_ticks], [420, 60, 60]);
    let recent = daemon.backtest(&policy(ROOMY), None, 5);
    assert_eq!([recent.ticks, recent.checked_ticks, recent.differing_ticks], [60, 0, 0]);
}

#[test]
fn an_edit_shows_as_what_would_have_differed_and_for_how_long() {
    let mut daemon = Daemon::start();
    daemon.run(20);
    let params = Params::from([("roomy".into(), [("least".into(), Param::Whole(100))].into())]);
    let result = daemon.backtest(&policy(ROOMY), Some(&params), 60);
    let [added] = &result.findings[..] else { panic!("{result:?}") };
    assert_eq!(
        (added.change, added.edited_watts, added.when.seconds),
        (FindingChangeKind::Added, Some(500.0), 600.0)
    );

    let shadow =
        PolicyFile::new("shadow/roomy", &ROOMY.replace("700", "600").replace("spare);", "spare / 2);"));
    let result = daemon.backtest(&[PolicyFile::new("roomy", ROOMY), shadow], None, 60);
    assert_eq!(
        (result.policies[0].change, result.findings[0].change),
        (PolicyChangeKind::Edited, FindingChangeKind::Resized)
    );
    assert_eq!(
        (result.recommendations[0].recorded, result.recommendations[0].edited),
        (Some(700.0), Some(600.0))
    );

    let result = daemon.backtest(&policy("fn on_feed(feed) { throw \"broken\"; }"), None, 60);
    assert_eq!(
        (result.findings[0].change, &*result.policy_errors[0].error.message),
        (FindingChangeKind::Dropped, "broken")
    );
}

#[test]
fn a_longer_window_is_filled_from_before_the_period() {
    let mut daemon = Daemon::start();
    let longer = policy("fn on_feed(feed) { finding(\"LEAST\", \"\", feed.power.min(`${40}m`)); }");
    let result = daemon.run(45).backtest(&longer, None, 2);
    assert_eq!((result.findings[0].edited_watts, result.abstained.len()), (Some(1500.0), 0));
}

#[test]
fn a_signals_history_has_gaps_where_it_had_no_value_and_never_a_zero() {
    let mut daemon = Daemon::start();
    let site = daemon.engine.state().site().clone();
    let at = |seconds| START + Span::seconds(seconds);
    // The last sample is stored after the period has ended.
    for (seconds, watts) in [(0, 1000.0), (10, 2000.0), (60, 1e9), (70, 500.0)] {
        let record = inputs(&site, at(seconds), &[("f.power", watts)]);
        daemon.writer.append(&record, at(if seconds == 70 { 81 } else { seconds })).unwrap();
    }
    let points = [site.point("f.power").unwrap()];
    let rows = |signal, step| {
        let query = SignalQuery {
            site: &site,
            points: &points,
            signal,
            start: START,
            end: at(80),
            step,
            should_continue: &|| true,
        };
        let rows = query.run(&daemon.store).unwrap().rows;
        rows.iter().map(|row| ((row.time - START).0 / 1000, row.value, row.quality)).collect::<Vec<_>>()
    };
    use Quality::{Bad, Good, Missing, Stale};
    assert_eq!(
        rows("f.power", None),
        [
            (0, Some(1000.0), Good),
            (10, Some(2000.0), Good),
            (25, None, Stale),
            (60, None, Bad),
            (70, Some(500.0), Good)
        ]
    );
    assert_eq!(
        rows("f.power", Some(Span::seconds(20))),
        [(0, Some(1500.0), Good), (20, Some(2000.0), Good), (40, None, Missing), (60, Some(500.0), Good)]
    );
    assert_eq!(
        rows("f.headroom", None),
        [(0, Some(2000.0), Good), (10, Some(1000.0), Good), (25, None, Stale)]
    );
}
