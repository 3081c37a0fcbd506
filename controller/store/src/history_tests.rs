use std::cell::Cell;
use std::path::Path;
use std::sync::Arc;

use unstrand_controller::recording::{DerivedValues, Recording};
use unstrand_controller::state::State;
use unstrand_controller::testing::{START, TICK, inputs, site};
use unstrand_model::message::{Fault, Inputs, Job, JobState};
use unstrand_model::reading::Quality;
use unstrand_model::site::Site;
use unstrand_model::time::{Span, Time};

use crate::error::StoreError;
use crate::history_files::holds_samples;
use crate::layout::{FORMAT_FILE, HISTORY, THINNED_MACHINES};
use crate::recording::HistoryWriter;
use crate::replay::{ReplayError, Row, SignalQuery};
use crate::segment_dir::Segment;
use crate::store::Store;

const SITE: &str = "feeds: [{ id: f, limit: 100 kW }]\nracks: [{ id: r, feeds: [f] }]
nodes: [{ id: 'n[1-2]', rack: r, gpus: 2, overhead: 5 kW }]";
const GPUS: [&str; 4] = ["n1/gpu0", "n1/gpu1", "n2/gpu0", "n2/gpu1"];
const TICKS_AN_HOUR: i64 = 720;
const DERIVED: [&str; 4] = ["f.headroom", "r.gpu_temp", "n2.gpu_power", "job/j.gpu_power"];

struct Hall {
    site: Arc<Site>,
    store: Store,
    state: State,
    writer: HistoryWriter,
    stores_derived: bool,
    written: Vec<(Inputs, Time)>,
    folder: tempfile::TempDir,
}

impl Hall {
    fn new(retention: &str, stores_derived: bool) -> Self {
        let (folder, site) =
            (tempfile::tempdir().unwrap(), site(&format!("{SITE}\nhistory: {{ {retention} }}")));
        let store = Store::open(folder.path()).unwrap();
        let (state, writer) = (State::new(site.clone()), store.history(site.clone()).writer().unwrap());
        Self { site, store, state, writer, stores_derived, written: Vec::new(), folder }
    }

    /// The GPUs' readings come signal by signal, so each entity's are spread over the record.
    fn run(&mut self, ticks: std::ops::Range<i64>) -> &mut Self {
        for tick in ticks {
            let (now, swing) = (START + TICK * tick, (tick % 12) as f64);
            let of_gpus = |signal, value| GPUS.map(|gpu| (format!("{gpu}.{signal}"), value + swing));
            let of_gpus = [of_gpus("temp", 50.0), of_gpus("power", 300.25)].concat();
            let of_gpus = of_gpus.iter().map(|(name, value)| (&**name, *value));
            let values = Vec::from_iter(of_gpus.chain([("f.power", 9000.0 + swing)]));
            let mut inputs = inputs(&self.site, now, &values);
            let gpus = self.site.gpu_ids().take(3).collect();
            inputs.jobs.push(Job { gpus, ..Job::new("j", JobState::Running, 3) });
            self.append(inputs, now);
        }
        self
    }

    fn append(&mut self, inputs: Inputs, now: Time) {
        self.state.observe(&inputs, now);
        let derived = self.stores_derived.then(|| DerivedValues::of(&self.state, true, true));
        self.writer.append_with(&inputs, &Recording { derived, ..Recording::default() }, now).unwrap();
        self.written.push((inputs, now));
    }

    /// Replaces the writer without letting it finish.
    fn crash(&mut self) -> &mut Self {
        self.writer = self.store.history(self.site.clone()).writer().unwrap();
        self
    }

    fn ask(
        &self,
        signal: &str,
        ticks: i64,
        step: Option<Span>,
        should_continue: &dyn Fn() -> bool,
    ) -> Result<Vec<Row>, ReplayError> {
        let (site, end) = (&self.site, START + TICK * ticks);
        Ok(SignalQuery { site, points: &[], signal, start: START, end, step, should_continue }
            .run(&self.store)?
            .rows)
    }

    fn rows(&self, signal: &str, ticks: i64) -> Vec<Row> {
        self.ask(signal, ticks, None, &|| true).unwrap()
    }

    fn replayed(&self, first_tick: i64) -> Vec<(Inputs, Time)> {
        let (history, mut all) = (self.store.history(self.site.clone()), Vec::new());
        history
            .replay_while(START + TICK * first_tick, Time::FAR_AHEAD, |inputs, now| {
                all.push((inputs.clone(), now));
                true
            })
            .unwrap();
        all
    }

    /// The blocks, and the files of records.
    fn files(&self) -> (Vec<Segment>, Vec<Segment>) {
        self.store.segment_dir(HISTORY).segments().unwrap().into_iter().partition(holds_samples)
    }
}

fn cut(path: &Path, length: u64) {
    std::fs::File::options().write(true).open(path).unwrap().set_len(length).unwrap();
}

#[test]
fn a_replay_gives_every_record_back_from_wherever_it_begins() {
    let mut hall = Hall::new("", true);
    hall.run(0..400).crash().run(400..900);
    assert_eq!(hall.files().0.len(), 4);
    for first in [0, 1, 100, 359, 360, 399, 400, 700, 899] {
        assert!(hall.replayed(first) == hall.written[first as usize..], "{first}");
    }
}

#[test]
fn a_signal_is_read_from_its_own_samples_and_equals_a_replay() {
    let (mut stored, mut replayed) = (Hall::new("", true), Hall::new("", false));
    stored.run(0..500);
    replayed.run(0..500);
    // Without these files no replay is possible, and the newest block is still in memory without its own.
    let (blocks, records) = stored.files();
    records.iter().chain(blocks.last()).for_each(|file| std::fs::remove_file(&file.path).unwrap());
    for signal in DERIVED.into_iter().chain(["n2/gpu1.power"]) {
        let rows = stored.rows(signal, 500);
        assert_eq!(rows.len(), 500, "{signal}");
        assert!(rows == replayed.rows(signal, 500), "{signal}");
    }
    assert_eq!(stored.rows("job/j.gpu_power", 500)[499].value, Some(3.0 * 307.25));
    assert_eq!(stored.rows("job/other.gpu_power", 500), []);
}

#[test]
fn a_derived_signal_is_whole_where_only_some_of_it_was_stored() {
    let (mut mixed, mut stored) = (Hall::new("", true), Hall::new("", true));
    for ticks in [0..100, 100..200, 200..300] {
        mixed.run(ticks).stores_derived ^= true;
    }
    assert!(mixed.rows("r.gpu_temp", 300) == stored.run(0..300).rows("r.gpu_temp", 300));
}

#[test]
fn a_derived_signal_that_loses_its_inputs_has_a_gap() {
    let mut hall = Hall::new("", true);
    hall.run(0..1);
    (1..10).for_each(|tick| hall.append(Inputs::default(), START + TICK * tick));
    let rows = hall.run(10..11).rows("r.gpu_temp", 11);
    let last: Vec<_> = rows.iter().rev().take(3).map(|row| (row.time, row.value)).collect();
    let at = |tick| START + TICK * tick;
    assert_eq!(last, [(at(10), Some(60.0)), (at(4), None), (at(3), Some(50.0))]);
}

#[test]
fn a_reading_that_the_state_would_refuse_is_no_row_of_value() {
    let mut hall = Hall::new("", true);
    let readings = [
        (0, 0, Ok(1.0)),
        (1, 1, Err(Fault::UnknownAge)),
        (2, 9000, Ok(2.0)),
        (3, 3, Ok(3.0)),
        (4, 1, Ok(4.0)),
    ];
    for (stored, taken, value) in readings {
        let mut inputs = inputs(&hall.site, START + TICK * taken, &[("f.power", 0.0)]);
        inputs.samples[0].value = value;
        hall.append(inputs, START + TICK * stored);
    }
    let rows = Vec::from_iter(
        hall.rows("f.power", 5).iter().map(|row| ((row.time - START).0 / TICK.0, row.value, row.quality)),
    );
    assert_eq!(rows, [(0, Some(1.0), Quality::Good), (2, None, Quality::Bad), (3, Some(3.0), Quality::Good)]);
}

#[test]
fn a_clock_that_is_set_back_repeats_no_time() {
    let mut hall = Hall::new("", true);
    hall.run(0..200).run(100..300);
    for signal in ["n1/gpu0.temp", "r.gpu_temp"] {
        let rows = hall.rows(signal, 300);
        assert!(rows.len() >= 300 && rows.is_sorted_by_key(|row| row.time), "{signal}");
    }
}

#[test]
fn a_block_that_a_crash_left_open_is_read_and_then_sealed() {
    let mut hall = Hall::new("", true);
    let before = hall.run(0..100).rows("n1.gpu_temp", 100);
    let open = hall.crash().files().0.remove(0);
    assert!(hall.rows("n1.gpu_temp", 100) == before);
    // So does a crash in the middle of sealing leave it.
    std::fs::write(hall.folder.path().join(crate::layout::BLOCK_DRAFT), "half").unwrap();
    assert!(hall.run(100..101).files().0[0].bytes < open.bytes / 2);
    assert!(hall.rows("n1.gpu_temp", 100) == before && hall.replayed(0) == hall.written);
}

#[test]
fn a_file_that_is_deleted_or_cut_short_loses_only_what_it_held() {
    let mut hall = Hall::new("", true);
    let (blocks, records) = hall.run(0..1100).files();
    std::fs::remove_file(&records[1].path).unwrap();
    std::fs::remove_file(&blocks[1].path).unwrap();
    cut(&blocks[2].path, blocks[2].bytes - 1);
    assert!(hall.replayed(0) == [0..72, 144..360, 1080..1100].map(|kept| &hall.written[kept]).concat());
    assert_eq!(hall.rows("f.power", 1100).iter().filter(|row| row.value.is_some()).count(), 380);
}

#[test]
fn a_damaged_block_is_named_by_the_query_that_reads_it() {
    let mut hall = Hall::new("", true);
    let block = hall.run(0..400).files().0.remove(0);
    let mut bytes = std::fs::read(&block.path).unwrap();
    bytes[block.bytes as usize - 9] ^= 1;
    std::fs::write(&block.path, bytes).unwrap();
    let outcome = hall.ask("f.power", 400, None, &|| true);
    assert!(
        matches!(outcome, Err(ReplayError::Store(StoreError::Damaged { file, .. })) if file == block.path)
    );
}

#[test]
fn an_abandoned_query_stops() {
    for stores_derived in [true, false] {
        let (mut hall, asked) = (Hall::new("", stores_derived), Cell::new(0));
        let rows =
            hall.run(0..1100).ask("r.gpu_temp", 1100, None, &|| asked.replace(asked.get() + 1) < 1).unwrap();
        assert!((1..=361).contains(&rows.len()), "{}", rows.len());
    }
}

#[test]
fn a_chart_of_any_signal_comes_from_the_thinned_steps() {
    let (mut hall, ticks) = (Hall::new("", true), 7 * TICKS_AN_HOUR);
    let (blocks, _) = hall.run(0..ticks + 1).files();
    blocks.iter().for_each(|block| cut(&block.path, 0));
    let expected =
        [[90989.0, 90994.5, 91000.0], [50.0, 55.5, 61.0], [600.5, 611.5, 622.5], [900.75, 917.25, 933.75]];
    for (signal, expected) in DERIVED.into_iter().zip(expected) {
        let step = SignalQuery::chart_step(&hall.site, signal, TICK * ticks, 240);
        let rows = hall.ask(signal, ticks, Some(step), &|| true).unwrap();
        assert_eq!(rows.len() as i64, (TICK * ticks).0 / step.0);
        for row in rows {
            let found = [row.min, row.value, row.max].map(Option::unwrap);
            assert!(
                found.iter().zip(expected).all(|(found, expected)| (found / expected - 1.0).abs() < 1e-5),
                "{signal}: {row:?}"
            );
        }
    }
    // A step that a crash cut short is the only one lost.
    let file = hall.store.segment_dir(THINNED_MACHINES).segments().unwrap().remove(0);
    cut(&file.path, file.bytes - 1);
    let rows = hall.ask("n1/gpu0.temp", ticks, Some(Span::minutes(15)), &|| true).unwrap();
    assert_eq!(rows.iter().filter(|row| row.value.is_some()).count(), 27);
}

#[test]
fn retention_deletes_a_block_with_its_records() {
    let mut hall = Hall::new("keep: 1h", true);
    let (blocks, records) = hall.run(0..3 * TICKS_AN_HOUR).files();
    assert_eq!((records[0].number, records[0].time), (blocks[0].number + 1, blocks[0].time));
    let kept = hall.replayed(0);
    assert!(hall.written.ends_with(&kept) && (720..=720 + 2 * 72).contains(&kept.len()), "{}", kept.len());
}

#[test]
fn a_folder_keeps_format_2_until_history_is_written_to_it() {
    let mut hall = Hall::new("", true);
    let file = hall.folder.path().join(FORMAT_FILE);
    std::fs::write(&file, "2\n").unwrap();
    assert_eq!(
        (hall.crash().rows("f.power", 1).len(), &*std::fs::read_to_string(&file).unwrap()),
        (0, "2\n")
    );
    hall.run(0..1);
    assert_eq!(std::fs::read_to_string(&file).unwrap(), "3\n");
}
