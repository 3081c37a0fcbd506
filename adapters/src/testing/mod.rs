//! Sources on a driven clock, with the latest sample of each point.

pub mod broker;

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use proptest::test_runner::{Config, RngSeed};
use tokio::task::JoinSet;
use unstrand_model::message::{Command, Fault, Sample};
use unstrand_model::problem::KeyPath;
use unstrand_model::reading::{Quality, Reading};
use unstrand_model::signal::SignalId;
use unstrand_model::site::{Site, SiteFile};
use unstrand_model::time::{Span, Time};
use unstrand_model::yaml::Document;

use crate::clock::{Clock, ClockSetter};
use crate::command_router::CommandRouter;
use crate::inbox::{Inbox, SourceStatus};
use crate::latest_queue::Fence;
use crate::sources::Sources;

/// 2026-03-01T12:00:00Z.
pub const START: Time = Time(1_772_366_400_000);
/// Reached only by a test that has failed.
const WAIT_TIMEOUT: Duration = Duration::from_secs(60);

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
    let sources = Sources::from_yaml(sources, &crate::sources::source_kinds(), &site, site_path)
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
    site: Arc<Site>,
    latest: HashMap<SignalId, Sample>,
    clock: Clock,
    hand: ClockSetter,
    _tasks: JoinSet<()>,
}

impl Harness {
    pub fn start(sources: &str) -> Self {
        let (site, sources) = parse(sources, Path::new("site.yaml")).unwrap();
        let ((clock, hand), inbox) = (Clock::driven(START), Inbox::default());
        let (tasks, router) =
            sources.start_with(Some((Fence::default(), Box::new(|_, _, _| {}))), &site, &inbox, &clock);
        Self { _tasks: tasks, router: router.unwrap(), site, latest: HashMap::new(), inbox, clock, hand }
    }

    pub fn advance(&mut self, span: Span) {
        self.hand.set(self.clock.now() + span);
        self.take_samples();
    }

    pub async fn until(&mut self, condition: impl Fn(&Self) -> bool) {
        let inbox = self.inbox.clone();
        let waiting = inbox.wait_until(|_| {
            self.take_samples();
            condition(self)
        });
        tokio::time::timeout(WAIT_TIMEOUT, waiting)
            .await
            .unwrap_or_else(|_| panic!("still waiting: {:?} {:?}", inbox.sources(), inbox.notes()));
        self.advance(Span::ZERO);
    }

    pub async fn until_received(&mut self, count: u64) {
        self.until(|harness| harness.inbox.received() >= count).await;
    }

    pub fn set(&self, point: &str, value: f64) {
        self.router.send(Command::Set { point: self.site.point(point).unwrap(), value });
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

    fn take_samples(&mut self) {
        for sample in self.inbox.take().samples {
            // As in the controller, a value of unknown age does not replace a good reading.
            let has_value = self.latest.get(&sample.signal).is_some_and(|known| known.value.is_ok());
            if !(has_value && sample.value == Err(Fault::UnknownAge)) {
                self.latest.insert(sample.signal, sample);
            }
        }
    }

    fn reading(&self, point: &str) -> Reading {
        let Some(&Sample { signal, time, value, fresh_for }) =
            self.latest.get(&self.site.point(point).unwrap())
        else {
            return Reading::NeverSeen;
        };
        match value {
            Err(fault) => Reading::Faulty { fault, time },
            Ok(_) if time > self.now() => Reading::Faulty { fault: Fault::FromFuture, time },
            Ok(value) if !self.site.plausible(signal).contains(&value) => {
                Reading::Faulty { fault: Fault::Absurd, time }
            }
            Ok(last) if self.now() > time + fresh_for => Reading::Stale { last, time },
            Ok(value) => Reading::Good { value, time, until: time + fresh_for },
        }
    }

    pub fn value(&self, point: &str) -> Option<f64> {
        self.reading(point).value()
    }

    pub fn age(&self, point: &str) -> Option<Span> {
        Some(self.clock.now() - self.reading(point).time()?)
    }

    pub fn quality(&self, point: &str) -> Quality {
        self.reading(point).quality()
    }

    pub fn note(&self, point: &str) -> String {
        self.inbox.notes().remove(&self.site.point(point).unwrap()).unwrap_or_default()
    }
}
