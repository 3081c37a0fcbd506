//! The site file's `sources`, and which of them supplies each point.

mod kinds;
mod schema;
#[cfg(test)]
mod tests;

use std::any::Any;
use std::path::Path;
use std::sync::Arc;

use foldhash::{HashMap, HashMapExt, HashSet, HashSetExt};
use tokio::task::JoinSet;
use unstrand_model::entity::Entity;
use unstrand_model::problem::{KeyPath, Problem, suggest};
use unstrand_model::signal::{Signal, SignalId};
use unstrand_model::site::Site;
use unstrand_model::version::{self, Version};
use unstrand_model::wiring::{Route, Wiring};
use unstrand_model::yaml::{Raw, Scalar, Scalars};

use self::kinds::Adapter;
pub use self::kinds::{PointDiscovery, SourceKind, source_kinds};
pub use self::schema::sources_schema;
use crate::clock::Clock;
use crate::command_router::{CommandQueues, CommandRouter, MeterHook};
use crate::files::Export;
use crate::inbox::{Inbox, SampleSender};
use crate::kubernetes::Kubernetes;
use crate::latest_queue::{Fence, LatestQueue};
use crate::point::Point;
use crate::sinks::sink_kinds;
use crate::slurm::Slurm;
use crate::source::{SharedConnections, Source};

/// A few bytes of ranges can stand for a million points.
const MAX_POINTS: usize = 20_000_000;

/// What is kept of a [`Point`] outside its source. A large site has over a million, so the conversion of its values
/// and its route are left out.
#[derive(Clone, Copy)]
pub struct OfferedPoint {
    pub signal: SignalId,
    pub is_writable: bool,
    pub is_optional: bool,
    is_last_choice: bool,
}

/// One entry of the site file's `sources`.
pub struct SourceEntry {
    pub id: String,
    pub points: Vec<OfferedPoint>,
    /// How each writable point is written.
    routes: Vec<(SignalId, Route)>,
    discovery: PointDiscovery,
    adapter: Adapter,
    /// Changes whenever the source's keys in the site file do.
    version: Version,
    /// The points that the source could read, but that `signals` excludes or another source supplies.
    left_out: HashSet<SignalId>,
}

impl SourceEntry {
    fn from_yaml(
        mut raw: Raw,
        kinds: &[SourceKind],
        site: &Site,
        site_path: &Path,
        at: &KeyPath,
    ) -> Result<Self, Vec<Problem>> {
        let Scalar(id) = raw.take("id", at)?;
        let sinks: Vec<_> = sink_kinds().iter().map(|sink| sink.key).collect();
        if id.trim().is_empty() || id.contains(char::is_control) || sinks.contains(&&*id) {
            return Err(at
                .key("id")
                .problem(format!("an id is one line of text, other than `{}`", sinks.join("` and `")))
                .into());
        }
        let name = raw.take::<Scalar>("kind", at)?.0.trim().to_lowercase();
        let kind = kinds.iter().find(|kind| kind.name == name).ok_or_else(|| {
            at.key("kind").problem(format!(
                "unknown value `{name}`; {}",
                suggest(&name, kinds.iter().map(|kind| kind.name))
            ))
        })?;
        let is_narrowed = kind.discovery != PointDiscovery::Listed && raw.has("signals");
        let signals = is_narrowed.then(|| raw.take::<Scalars>("signals", at)).transpose()?;
        let adapter = (kind.parse)(&raw, site, site_path, at)?;
        let points = match &adapter {
            Adapter::Live(source) => source.points(site),
            Adapter::Export(export) => export.points(),
        };
        let offered = |&Point { signal, route, is_optional, is_last_choice, .. }: &Point| OfferedPoint {
            signal,
            is_writable: route.is_some(),
            is_optional,
            is_last_choice,
        };
        let mut source = Self {
            id,
            points: points.iter().map(offered).collect(),
            routes: points.iter().filter_map(|point| Some((point.signal, point.route?))).collect(),
            discovery: kind.discovery,
            adapter,
            version: version::of(raw.to_text_without(&[])),
            left_out: HashSet::new(),
        };
        if let Some(Scalars(names)) = signals {
            let offered: indexmap::IndexSet<_> =
                source.points.iter().map(|point| point.signal.signal.name()).collect();
            if let Some(wrong) = names.iter().find(|name| !offered.contains(name.as_str())) {
                return Err(at
                    .key("signals")
                    .problem(format!("it has no signal `{wrong}`; {}", suggest(wrong, offered)))
                    .into());
            }
            source.keep(|point| names.iter().any(|name| name == point.signal.signal.name()));
        }
        Ok(source)
    }

    fn keep(&mut self, is_kept: impl Fn(&OfferedPoint) -> bool) {
        self.left_out.extend(self.points.extract_if(.., |point| !is_kept(point)).map(|point| point.signal));
        self.routes.retain(|(signal, _)| !self.left_out.contains(signal));
    }

    pub fn echoed_points(&self) -> Vec<Point> {
        self.live().map_or(Vec::new(), Source::echoed_points)
    }

    /// Whether the source may announce more points at any time, so that its data is never known to be
    /// complete.
    pub fn is_open_ended(&self) -> bool {
        self.discovery == PointDiscovery::Announced
    }

    fn discovers_points(&self) -> bool {
        self.discovery != PointDiscovery::Listed
    }

    pub fn is_scheduler(&self) -> bool {
        self.discovery == PointDiscovery::Scheduler
    }

    fn live(&self) -> Option<&dyn Source> {
        if let Adapter::Live(source) = &self.adapter { Some(&**source) } else { None }
    }

    fn downcast<T: Source>(&self) -> Option<&T> {
        (self.live()? as &dyn Any).downcast_ref()
    }

    fn warnings(&self) -> Vec<String> {
        match &self.adapter {
            Adapter::Live(source) => source.warnings(),
            Adapter::Export(export) => export.warnings(),
        }
    }

    /// The export, if this source supplies history and is not live.
    fn export(&self) -> Option<&Export> {
        if let Adapter::Export(export) = &self.adapter { Some(export) } else { None }
    }
}

pub struct Sources(pub Vec<SourceEntry>);

impl Sources {
    pub fn from_yaml(
        written: Vec<Raw>,
        kinds: &[SourceKind],
        site: &Site,
        site_path: &Path,
    ) -> Result<Self, Vec<Problem>> {
        let (mut sources, mut problems) = (Self(Vec::new()), Vec::new());
        let (mut suppliers, mut writers) = (HashMap::new(), HashMap::new());
        let mut point_count = 0;
        for (index, raw) in written.into_iter().enumerate() {
            let at = KeyPath::default().key("sources").index(index);
            let Ok(source) = SourceEntry::from_yaml(raw, kinds, site, site_path, &at)
                .map_err(|found| problems.extend(found))
            else {
                continue;
            };
            if sources.0.iter().any(|earlier| earlier.id == source.id) {
                let message =
                    format!("the id `{}` is already taken by a source; rename one of them", source.id);
                problems.push(at.key("id").problem(message));
            } else if source.downcast::<Slurm>().is_some() && sources.slurm().is_some() {
                problems
                    .push(at.problem("a site has one Slurm cluster; give the other a site file of its own"));
            }
            // Files may share a point, as consecutive monthly exports do. Two live sources would conflict.
            let is_claimed = |point: &&OfferedPoint| {
                source.export().is_none()
                    && !point.is_last_choice
                    && (!source.discovers_points() || point.is_writable)
            };
            let doubled: Vec<_> = (source.points.iter().filter(is_claimed))
                .filter_map(|point| Some((point.signal, suppliers.insert(point.signal, sources.0.len())?)))
                .collect();
            if let Some(&(signal, earlier)) = doubled.first() {
                let (name, earlier) =
                    (site.signal_name(signal), &sources.0.get(earlier).unwrap_or(&source).id);
                let message = format!("`{name}` already comes from the source `{earlier}`; remove one");
                problems.push(at.key("points").key(&name).problem(message));
            }
            let mut places =
                source.live().map_or(Vec::new(), |source| source.write_addresses(site)).into_iter();
            problems.extend(places.find_map(|(signal, place)| {
                let earlier = site.signal_name(writers.insert(place.clone(), (signal, index))?.0);
                let name = site.signal_name(signal);
                let message =
                    format!("`{name}` and `{earlier}` would both be written to {place}; correct one");
                Some(at.key("points").key(&name).problem(message))
            }));
            point_count += source.points.len() + source.left_out.len();
            if point_count > MAX_POINTS {
                return Err(at
                    .problem(format!(
                        "the sources have more than the limit of {MAX_POINTS} points; look for repeated ones"
                    ))
                    .into());
            }
            sources.0.push(source);
        }
        let has_writers = !writers.is_empty();
        let sensors = sources
            .0
            .iter()
            .filter(|_| has_writers)
            .filter_map(SourceEntry::live)
            .flat_map(Source::read_addresses);
        for (sensor, place) in sensors {
            if let Some((written, index)) = writers.remove(&place) {
                let [name, sensor] = [written, sensor].map(|signal| site.signal_name(signal));
                let message =
                    format!("`{name}` would be written to {place}, where `{sensor}` is read; correct one");
                problems.push(
                    KeyPath::default().key("sources").index(index).key("points").key(&name).problem(message),
                );
            }
        }
        sources.assign_points(suppliers);
        if problems.is_empty() { Ok(sources) } else { Err(problems) }
    }

    /// Assigns each unclaimed point to the first source that is certain to have it, or else to the first that
    /// may have it. A source that names its entities comes before `dsx`, which would take the points of every
    /// entity.
    fn assign_points(&mut self, mut suppliers: HashMap<SignalId, usize>) {
        if let Some(&hygrometer) = suppliers.get(&Signal::Humidity.of(Entity::Site)) {
            suppliers.entry(Signal::DewPoint.of(Entity::Site)).or_insert(hygrometer);
        }
        let finders = self.0.iter().enumerate().filter(|(_, source)| !source.is_scheduler());
        let mut offers: Vec<_> = finders
            .flat_map(|(place, source)| source.points.iter().map(move |point| (place, point)))
            .filter(|&(place, point)| self.0[place].discovers_points() || point.is_last_choice)
            .collect();
        offers.sort_by_key(|&(place, point)| {
            (point.is_last_choice, point.is_optional, self.0[place].is_open_ended())
        });
        for (place, point) in offers {
            suppliers.entry(point.signal).or_insert(place);
        }
        // Schedulers claim no points above, because only a scheduler itself knows which nodes it manages.
        for (place, source) in self.0.iter_mut().enumerate().filter(|(_, source)| source.export().is_none()) {
            source.keep(|point| suppliers.get(&point.signal).is_none_or(|&supplier| supplier == place));
        }
    }

    pub fn exports(&self) -> impl Iterator<Item = &Export> {
        self.0.iter().filter_map(SourceEntry::export)
    }

    /// The exports that can be read without asking a server.
    pub fn files(&self) -> impl Iterator<Item = &Export> {
        self.exports().filter(|export| matches!(export, Export::Files(_)))
    }

    pub fn live(&self) -> impl Iterator<Item = &SourceEntry> {
        self.0.iter().filter(|source| source.export().is_none())
    }

    /// The points of the live sources that are not optional.
    pub fn live_points(&self) -> impl Iterator<Item = OfferedPoint> {
        self.live().flat_map(|source| source.points.iter().copied()).filter(|point| !point.is_optional)
    }

    pub fn optional_points(&self) -> impl Iterator<Item = SignalId> {
        self.live()
            .flat_map(|source| &source.points)
            .filter(|point| point.is_optional)
            .map(|point| point.signal)
    }

    pub fn slurm(&self) -> Option<&Slurm> {
        self.0.iter().find_map(SourceEntry::downcast)
    }

    pub fn kubernetes(&self) -> Option<&Kubernetes> {
        self.0.iter().find_map(SourceEntry::downcast)
    }

    /// Warnings about secrets, certificates, and leak alarms that are left out.
    pub fn warnings(&self, site: &Site) -> impl Iterator<Item = String> {
        self.0.iter().flat_map(move |source| {
            let dropped_alarm = source.left_out.iter().filter(|id| id.signal.is_alarm()).min().map(|&id| {
                format!("its {} is left out, so see that another source has that leak", site.signal_name(id))
            });
            source
                .warnings()
                .into_iter()
                .chain(dropped_alarm)
                .map(|why| format!("source {}: {why}", source.id))
        })
    }

    pub fn wiring(&self) -> Wiring {
        let mut wiring = Wiring::default();
        for source in self.live() {
            wiring.has_scheduler |= source.is_scheduler();
            wiring.routes.extend(source.routes.iter().copied());
            for &OfferedPoint { signal, .. } in &source.points {
                if matches!(signal.entity, Entity::Feed(_) | Entity::CoolingLoop(_)) {
                    wiring.stale_after.extend(
                        source
                            .live()
                            .and_then(|source| source.stale_after(signal))
                            .map(|span| (signal, span)),
                    );
                }
            }
        }
        wiring
    }

    /// Each writable point, with the version of its source's configuration.
    pub fn writers(&self) -> HashMap<SignalId, &Version> {
        self.live()
            .flat_map(|source| source.routes.iter().map(|&(signal, _)| (signal, &source.version)))
            .collect()
    }

    /// The version of each source that can write to real devices.
    pub fn device_writers(&self) -> impl Iterator<Item = &Version> {
        let real = self.0.iter().filter(|source| source.live().is_some_and(|live| !live.is_simulated()));
        real.filter(|source| !source.routes.is_empty()).map(|source| &source.version)
    }

    /// Starts a task for each live source, to read only. Dropping the set stops them.
    pub fn start(&self, site: &Arc<Site>, inbox: &Inbox, clock: &Clock) -> JoinSet<()> {
        self.start_with(None, site, inbox, clock).0
    }

    /// Like `start`. With `writing`, it also returns a router that reaches each writable point while the
    /// fence is open.
    pub fn start_with(
        &self,
        writing: Option<(Fence, MeterHook)>,
        site: &Arc<Site>,
        inbox: &Inbox,
        clock: &Clock,
    ) -> (JoinSet<()>, Option<CommandRouter>) {
        let (mut senders, mut queues) = (Vec::new(), CommandQueues::default());
        for source in self.live() {
            let mut sender = inbox.sender(&source.id, clock.clone());
            sender.left_out = Arc::new(source.left_out.clone());
            if source.is_scheduler() {
                sender.update_board(|board| board.expect_scheduler(&source.id));
            }
            for &(signal, route) in &source.routes {
                let Some((fence, _)) = &writing else { break };
                let key = match signal.entity {
                    Entity::Gpu(gpu) if route == Route::Agent => Signal::PowerCap.of(site[gpu].node),
                    _ => signal,
                };
                queues.0.insert(
                    key,
                    sender.queue.get_or_insert_with(|| LatestQueue::behind(fence.clone())).clone(),
                );
            }
            senders.push(sender);
        }
        let (mut tasks, mut connections) = (JoinSet::new(), SharedConnections::default());
        let router = writing.map(|(_, hook)| CommandRouter::new(queues, hook));
        for (source, sender) in self.live().zip(senders) {
            let sender = SampleSender { router: router.clone(), ..sender };
            if let Some(source) = source.live() {
                tasks.spawn(source.start(site.clone(), sender, &mut connections));
            }
        }
        (tasks, router)
    }
}
