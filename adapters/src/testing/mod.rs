//! Sources on a driven clock, with a state that takes in what they read.

pub mod broker;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use proptest::test_runner::{Config, RngSeed};
use tokio::task::JoinSet;
use unstrand_controller::state::State;
use unstrand_model::message::Command;
use unstrand_model::problem::KeyPath;
use unstrand_model::reading::Quality;
use unstrand_model::site::{Site, SiteFile};
use unstrand_model::time::{Span, Time};
use unstrand_model::yaml::Document;

use crate::{Clock, ClockHand, CommandRouter, Fence, Inbox, SourceStatus, Sources};

/// 2026-03-01T12:00:00Z.
pub const START: Time = Time(1_772_366_400_000);
/// Reached only by a test that has failed.
const PATIENCE: Duration = Duration::from_secs(60);

const ENTITIES: &str = "name: test
feeds: [{ id: a, limit: 120 kW }, { id: b, limit: 120 kW }, { id: c, limit: 120 kW }]
cooling_loops: [{ id: cdu }]
racks: [{ id: r }]
nodes: [{ id: 'n[1-3000]', rack: r, gpus: 0 }, { id: 'g[1-2]', rack: r, gpus: 2 }]
sources:";

/// `sources` starts on line 7.
pub fn parse(sources: &str, site_path: &Path) -> Result<(Arc<Site>, Sources), String> {
    let document = Document::parse(site_path, format!("{ENTITIES}\n{sources}")).unwrap();
    let SiteFile { site, sources, .. } = SiteFile::from_yaml(document.root(), &KeyPath::default())
        .map_err(|problems| document.locate(problems).to_string())?;
    let sources = Sources::from_yaml(sources, &crate::source_kinds(), &site, site_path)
        .map_err(|problems| document.locate(problems).to_string())?;
    Ok((Arc::new(site), sources))
}

pub fn site_with_gpus() -> Arc<Site> {
    parse("  []", Path::new("site.yaml")).unwrap().0
}

/// The same cases on every run.
pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

pub struct Harness {
    pub inbox: Inbox,
    pub router: CommandRouter,
    state: State,
    clock: Clock,
    hand: ClockHand,
    _tasks: JoinSet<()>,
}

impl Harness {
    pub fn start(sources: &str) -> Self {
        let (site, sources) = parse(sources, Path::new("site.yaml")).unwrap();
        let ((clock, hand), inbox) = (Clock::driven(START), Inbox::default());
        let (tasks, router) = sources.start_with(Some(&Fence::default()), &site, &inbox, &clock);
        Self { _tasks: tasks, router: router.unwrap(), state: State::new(site), inbox, clock, hand }
    }

    pub fn advance(&mut self, span: Span) {
        self.hand.set(self.clock.now() + span);
        self.state.observe(&self.inbox.take(), self.clock.now());
    }

    pub async fn until(&mut self, condition: impl Fn(&Self) -> bool) {
        let inbox = self.inbox.clone();
        let waiting = inbox.wait_until(|inbox| {
            self.state.observe(&inbox.take(), self.clock.now());
            condition(self)
        });
        tokio::time::timeout(PATIENCE, waiting)
            .await
            .unwrap_or_else(|_| panic!("still waiting: {:?} {:?}", inbox.sources(), inbox.notes()));
        self.advance(Span::ZERO);
    }

    pub async fn until_received(&mut self, count: u64) {
        self.until(|harness| harness.inbox.received() >= count).await;
    }

    pub fn set(&self, point: &str, value: f64) {
        self.router.send(Command::Set { point: self.state.site().point(point).unwrap(), value });
    }

    pub fn now(&self) -> Time {
        self.clock.now()
    }

    pub fn is_up(&self, source: &str) -> bool {
        self.inbox.sources()[source] == SourceStatus::Up
    }

    pub fn is_down(&self, source: &str, words: &str) -> bool {
        matches!(&self.inbox.sources()[source], SourceStatus::Down(why) if why.contains(words))
    }

    pub fn value(&self, point: &str) -> Option<f64> {
        self.state.value(self.state.site().point(point).unwrap())
    }

    pub fn age(&self, point: &str) -> Option<Span> {
        Some(self.clock.now() - self.state.reading(self.state.site().point(point).unwrap()).time()?)
    }

    pub fn quality(&self, point: &str) -> Quality {
        self.state.reading(self.state.site().point(point).unwrap()).quality()
    }

    pub fn note(&self, point: &str) -> String {
        self.inbox.notes().remove(&self.state.site().point(point).unwrap()).unwrap_or_default()
    }
}
