//! The site file's `sources`: each one's kind picks the adapter that reads the rest of it.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use serde::Deserialize;
use tokio::task::JoinSet;
use unstrand_controller::act::{Route, Wiring};
use unstrand_controller::entity::Entity;
use unstrand_controller::problem::{KeyPath, Problem};
use unstrand_controller::signal::{Signal, SignalId};
use unstrand_controller::site::Site;
use unstrand_controller::time::Span;
use unstrand_controller::yaml::{Raw, Scalar, any_case};

use crate::files::{Export, csv, jobs, nvidia_smi};
use crate::outbox::Mailbox;
use crate::{Clock, Inbox, Outbox, Point, agent, modbus, mqtt, nvml, simulated};

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Kind {
    Modbus,
    Mqtt,
    Nvml,
    Csv,
    #[serde(rename = "nvidia-smi")]
    NvidiaSmi,
    Sacct,
    Jobs,
    Sim,
    Agents,
}

#[derive(Deserialize)]
#[serde(transparent)]
struct WrittenKind(#[serde(deserialize_with = "any_case")] Kind);

#[derive(Clone)]
enum Adapter {
    Modbus(modbus::Config),
    Mqtt(mqtt::Config),
    Nvml(nvml::Config),
    Export(Box<Export>),
    Sim(simulated::Config),
    Agents(agent::Config),
}

pub struct Source {
    pub id: String,
    adapter: Adapter,
}

impl Source {
    fn from_yaml(mut raw: Raw, site: &Site, site_path: &Path, at: &KeyPath) -> Result<Self, Vec<Problem>> {
        let Scalar(id) = raw.take("id", at)?;
        if id.trim().is_empty() || id.contains(char::is_control) {
            return Err(at.key("id").problem("an id is one line of text").into());
        }
        let export = |export| Adapter::Export(Box::new(export));
        let adapter = match raw.take::<WrittenKind>("kind", at)?.0 {
            Kind::Modbus => Adapter::Modbus(raw.parse::<modbus::File>(at)?.resolve(site, at)?),
            Kind::Mqtt => Adapter::Mqtt(raw.parse::<mqtt::File>(at)?.resolve(site, at)?),
            Kind::Nvml => Adapter::Nvml(raw.parse::<nvml::File>(at)?.resolve(site, site_path, at)?),
            Kind::Csv => export(raw.parse::<csv::File>(at)?.resolve(site, site_path, at)?),
            Kind::NvidiaSmi => export(raw.parse::<nvidia_smi::File>(at)?.resolve(site, site_path, at)?),
            Kind::Sacct => export(raw.parse::<jobs::sacct::File>(at)?.resolve(site_path, at)?),
            Kind::Jobs => export(raw.parse::<jobs::mapped::File>(at)?.resolve(site_path, at)?),
            Kind::Agents => Adapter::Agents(raw.parse::<agent::File>(at)?.resolve(site, at)?),
            Kind::Sim => Adapter::Sim(raw.parse::<simulated::File>(at)?.resolve(site, site_path, at)?),
        };
        Ok(Self { id, adapter })
    }

    pub fn points(&self) -> Vec<Point> {
        match &self.adapter {
            Adapter::Modbus(config) => config.points(),
            Adapter::Mqtt(config) => config.points(),
            Adapter::Nvml(config) => config.points(),
            Adapter::Export(export) => export.points(),
            Adapter::Sim(config) => config.points(),
            Adapter::Agents(config) => config.points(),
        }
    }

    fn stale_after(&self, point: Point) -> Option<Span> {
        match &self.adapter {
            Adapter::Modbus(config) => Some(config.polling.stale_after),
            Adapter::Mqtt(config) => Some(config.stale_after),
            Adapter::Sim(config) => config.wiring.stale_after.get(&point.signal).copied(),
            _ => None,
        }
    }

    /// Where on a device each writable point lands, in words.
    fn written_places(&self) -> Vec<(SignalId, String)> {
        match &self.adapter {
            Adapter::Modbus(config) => config.written_places(),
            Adapter::Mqtt(config) => config.written_places(),
            Adapter::Nvml(config) => config.written_places(),
            _ => Vec::new(),
        }
    }

    /// The points whose read-back would be only the broker's echo of our own message.
    pub fn echoed_points(&self) -> Vec<Point> {
        if let Adapter::Mqtt(config) = &self.adapter { config.echoed_points() } else { Vec::new() }
    }

    /// The files behind a source that is history, not live.
    fn file(&self) -> Option<&Export> {
        if let Adapter::Export(export) = &self.adapter { Some(export) } else { None }
    }
}

pub struct Sources(pub Vec<Source>);

impl Sources {
    pub fn from_yaml(written: Vec<Raw>, site: &Site, site_path: &Path) -> Result<Self, Vec<Problem>> {
        let (mut sources, mut problems) = (Vec::<Source>::new(), Vec::new());
        let (mut suppliers, mut writers) = (HashMap::new(), HashMap::new());
        for (index, raw) in written.into_iter().enumerate() {
            let at = KeyPath::default().key("sources").index(index);
            let Ok(source) =
                Source::from_yaml(raw, site, site_path, &at).map_err(|found| problems.extend(found))
            else {
                continue;
            };
            if sources.iter().any(|earlier| earlier.id == source.id) {
                problems.push(at.key("id").problem(format!(
                    "the id `{}` is already taken by a source; rename one of them",
                    source.id
                )));
            }
            // Files may overlap, as one month follows another. Two live sources would fight.
            let live_points = source.points().into_iter().filter(|_| source.file().is_none());
            let doubled: Vec<_> = live_points
                .filter_map(|point| Some((point.signal, suppliers.insert(point.signal, source.id.clone())?)))
                .collect();
            if let Some((signal, earlier)) = doubled.first() {
                let name = site.signal_name(*signal);
                problems.push(
                    at.key("points")
                        .key(&name)
                        .problem(format!("`{name}` already comes from the source `{earlier}`; remove one")),
                );
            }
            let mut places = source.written_places().into_iter();
            problems.extend(places.find_map(|(signal, place)| {
                let earlier = site.signal_name(writers.insert(place.clone(), signal)?);
                let name = site.signal_name(signal);
                let message =
                    format!("`{name}` and `{earlier}` would both be written to {place}; correct one");
                Some(at.key("points").key(&name).problem(message))
            }));
            sources.push(source);
        }
        if problems.is_empty() { Ok(Self(sources)) } else { Err(problems) }
    }

    pub fn files(&self) -> impl Iterator<Item = &Export> {
        self.0.iter().filter_map(Source::file)
    }

    pub fn live(&self) -> impl Iterator<Item = &Source> {
        self.0.iter().filter(|source| source.file().is_none())
    }

    pub fn live_points(&self) -> impl Iterator<Item = Point> {
        self.live().flat_map(Source::points)
    }

    pub fn wiring(&self) -> Wiring {
        let mut wiring = Wiring::default();
        for (source, point) in
            self.live().flat_map(|source| source.points().into_iter().map(move |point| (source, point)))
        {
            wiring.routes.extend(point.route.map(|route| (point.signal, route)));
            if matches!(point.signal.entity, Entity::Feed(_) | Entity::CoolingLoop(_)) {
                wiring.stale_after.extend(source.stale_after(point).map(|span| (point.signal, span)));
            }
        }
        wiring
    }

    /// Starts a task for each live source, to read only. Dropping the set stops them.
    pub fn start(&self, site: &Arc<Site>, inbox: &Inbox, clock: &Clock) -> JoinSet<()> {
        self.start_with(None, site, inbox, clock)
    }

    /// The same, and with an `outbox`, connects that to every writable point.
    pub fn start_with(
        &self,
        mut outbox: Option<&mut Outbox>,
        site: &Arc<Site>,
        inbox: &Inbox,
        clock: &Clock,
    ) -> JoinSet<()> {
        let mut tasks = JoinSet::new();
        for source in self.live() {
            let mut outlet = inbox.outlet(&source.id, clock.clone());
            for point in source.points().into_iter().filter(|point| point.route.is_some()) {
                let Some(outbox) = &mut outbox else { break };
                let key = match point.signal.entity {
                    Entity::Gpu(gpu) if point.route == Some(Route::Agent) => {
                        Signal::PowerCap.of(site[gpu].node)
                    }
                    _ => point.signal,
                };
                outbox.0.insert(key, outlet.mailbox.get_or_insert_with(Mailbox::new).clone());
            }
            match source.adapter.clone() {
                Adapter::Modbus(config) => tasks.spawn(modbus::run(config, site.clone(), outlet)),
                Adapter::Mqtt(config) => tasks.spawn(mqtt::run(config, site.clone(), outlet)),
                Adapter::Nvml(config) => tasks.spawn(nvml::run(config, outlet)),
                Adapter::Sim(config) => tasks.spawn(simulated::run(config, site.clone(), outlet)),
                Adapter::Agents(config) => tasks.spawn(agent::listen(config, outlet)),
                Adapter::Export(_) => continue,
            };
        }
        tasks
    }
}

/// How often a polled source is read, and how long each reading stands.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Polling {
    pub every: Span,
    pub stale_after: Span,
}

impl Polling {
    pub fn new(every: Option<Span>, stale_after: Option<Span>, at: &KeyPath) -> Result<Self, Problem> {
        let every = every.unwrap_or(Span::seconds(1));
        match stale_after.unwrap_or((every * 3).max(Span::seconds(10))) {
            _ if every < Span(10) => Err(at.key("every").problem("every: must be at least 10ms")),
            stale_after if stale_after < every => Err(at.key("stale_after").problem(format!(
                "stale_after: is shorter than `every` ({every}); give about three times that"
            ))),
            stale_after => Ok(Self { every, stale_after }),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use crate::testing::parse;

    #[test]
    fn a_mistake_in_a_source_is_reported_at_its_line() {
        let modbus = "  - id: m\n    kind: modbus\n    address: 127.0.0.1:5020\n    points:\n      ";
        let mqtt = modbus.replace("modbus", "mqtt");
        let good = "a.power: { holding: 0, type: u16, unit: W }";
        for (sources, line, words) in [
            ("  - id: m\n    kind: modbuss".into(), 8, "did you mean `modbus`?"),
            ("  - id: m\n    knid: modbus".into(), 8, "did you mean `kind`?"),
            (format!("{modbus}{good}\n    unitid: 3"), 12, "did you mean `unit_id`?"),
            (format!("{modbus}{good}\n    every: 5s\n    stale_after: 1s"), 13, "shorter than `every`"),
            (format!("{modbus}a.power: {{ holding: 0, type: u16 }}"), 11, "needs a `unit`"),
            (
                format!("{modbus}a.power:\n        holding: 0\n        type: u16\n        unit: C"),
                14,
                "is a temperature, but `power` is a power",
            ),
            (format!("{modbus}a.power: {{ holding: 70000, type: u16, unit: W }}"), 11, "from 0 to 65535"),
            (format!("{modbus}a.power: {{ holding: 65535, type: f32, unit: W }}"), 11, "past register 65535"),
            (format!("{modbus}a.power: {{ type: f32, unit: W }}"), 11, "exactly one of"),
            (
                format!("{modbus}a.power: {{ holding: 0, type: f32, unit: W, writable: true }}"),
                11,
                "is a measurement",
            ),
            (
                format!("{modbus}{good}\n      cdv.flow: {{ holding: 1, type: u16, unit: gpm }}"),
                12,
                "did you mean `cdu`?",
            ),
            (
                format!("{modbus}{good}\n{}{good}", modbus.replace("id: m", "id: other")),
                16,
                "already comes from the source `m`",
            ),
            (
                format!(
                    "{modbus}cdu.supply_setpoint: {{ holding: 4, type: f32, unit: C, writable: true }}
      cdu.heartbeat: {{ holding: 5, type: u16, writable: true }}"
                ),
                12,
                "would both be written to register 5 of unit 1",
            ),
            (
                format!(
                    "{mqtt}cdu.supply_setpoint: {{ topic: a, unit: C, writable: true, write_topic: set }}
      cdu.heartbeat: {{ topic: b, writable: true, write_topic: set }}"
                ),
                12,
                "would both be written to the topic set",
            ),
            (format!("{mqtt}a.power: {{ topic: 'hall/#', unit: W }}"), 11, "one exact topic"),
            (
                format!("{mqtt}a.power: {{ topic: t, json: $.data.kw, unit: W }}"),
                11,
                "did you mean `/data/kw`?",
            ),
            (
                format!("{}a.power: {{ topic: t, unit: W }}", mqtt.replace("127", "tcp://127")),
                9,
                "write host:port",
            ),
            ("  - { id: g, kind: nvml, node: r }".into(), 7, "`r` is a rack; name a node"),
            ("  - { id: s, kind: sim, scenario: tunde }".into(), 7, "did you mean `tuned`?"),
        ] {
            let error = parse(&sources, Path::new("site.yaml")).err().unwrap();
            assert!(
                error.starts_with(&format!("site.yaml:{line}: ")) && error.contains(words),
                "{sources}\n{error}"
            );
        }
    }
}
