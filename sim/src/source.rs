//! The simulator as a live source. It supplies each plant point whose name the site also has. Where `act`
//! allows writes, it accepts them like a plant with node agents.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use unstrand_adapters::source::{SharedConnections, Source, Task};
use unstrand_adapters::{Point, PointDiscovery, SampleSender, SourceKind};
use unstrand_model::entity::{Entity, GpuId, NodeId};
use unstrand_model::message::{Command, Inputs, Sample};
use unstrand_model::problem::{KeyPath, Problem};
use unstrand_model::signal::SignalId;
use unstrand_model::site::Site;
use unstrand_model::time::Span;
use unstrand_model::wiring::Wiring;

use crate::harness::safe_caps;
use crate::plant::{Plant, PlantIo, STEP};
use crate::scenario::Scenario;
use crate::trial::START;

/// The entry for `kind: sim` in the table of sources.
pub fn kind() -> SourceKind {
    SourceKind::live("sim", PointDiscovery::Listed, File::resolve)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct File {
    scenario: String,
    seed: Option<u64>,
}

#[derive(Clone)]
struct Config {
    scenario: Arc<Scenario>,
    seed: u64,
    /// The plant's points, each with the site's point of the same name.
    points: Vec<(SignalId, SignalId)>,
    /// The write routes, keyed by the site's points. Empty unless `act` allows writes.
    pub wiring: Wiring,
}

impl File {
    pub fn resolve(self, site: &Site, site_path: &Path, at: &KeyPath) -> Result<Config, Problem> {
        let refuse = |message: String| at.key("scenario").problem(message);
        let scenario =
            Scenario::open(&self.scenario, site_path).map_err(|errors| refuse(errors.one_line()))?;
        let seed = self.seed.unwrap_or(1);
        let plant = Plant::new(&scenario, seed, START);
        let (offered, theirs) = match site.act.allowing_writes().next() {
            Some(_) => (
                PlantIo::new(plant, seed, std::iter::empty()).points(),
                crate::wiring::plant_wiring(&scenario.site),
            ),
            None => (plant.points(), Wiring::default()),
        };
        let points: Vec<_> = offered
            .into_iter()
            .filter_map(|point| Some((point, site.point(&scenario.site.signal_name(point))?)))
            .collect();
        if points.iter().all(|(point, _)| point.entity == Entity::Site) {
            return Err(refuse(format!(
                "the scenario `{}` shares no id with this site; give both the same entities",
                self.scenario
            )));
        }
        let wiring = Wiring {
            routes: points.iter().filter_map(|&(point, ours)| Some((ours, theirs.route(point)?))).collect(),
            stale_after: points
                .iter()
                .filter_map(|(point, ours)| Some((*ours, *theirs.stale_after.get(point)?)))
                .collect(),
            ..Wiring::default()
        };
        Ok(Config { scenario: Arc::new(scenario), seed, points, wiring })
    }
}

async fn run(config: Config, site: Arc<Site>, sender: SampleSender) {
    let names =
        Names { ours: &site, theirs: &config.scenario.site, points: config.points.iter().copied().collect() };
    sender.up();
    if config.wiring.routes.is_empty() {
        // Started one tick ago, so that the first readings are due at once.
        let mut plant = Plant::new(&config.scenario, config.seed, sender.clock.now() - names.theirs.tick)
            .without_loss_tracking();
        loop {
            let inputs = plant.advance();
            sender.clock.sleep_until(plant.now()).await;
            names.deliver(inputs, &sender);
        }
    }
    let ours: Vec<_> = safe_caps(&site).collect();
    let safe_cap = |node| ours[names.our(node)?.index()].filter(|_| sender.can_write());
    let plant = Plant::new(&config.scenario, config.seed, sender.clock.now()).without_loss_tracking();
    let mut plant_io =
        PlantIo::new(plant, config.seed, names.theirs.node_ids().map(|node| safe_cap(node.into())));
    loop {
        sender.clock.sleep_until(plant_io.plant.now() + STEP).await;
        while let Some(command) = sender.next_command() {
            names.their_command(command).into_iter().for_each(|command| plant_io.apply(command));
        }
        let (inputs, feedback) = plant_io.step();
        names.deliver(inputs, &sender);
        for (node, status) in feedback.agents {
            names
                .our(node.into())
                .into_iter()
                .for_each(|node| sender.send_agent_status(NodeId::new(node.index()), status));
        }
    }
}

/// Translates between the scenario's entities and the site's.
struct Names<'a> {
    ours: &'a Site,
    theirs: &'a Site,
    points: HashMap<SignalId, SignalId>,
}

impl Names<'_> {
    fn our(&self, entity: Entity) -> Option<Entity> {
        self.ours.entity(self.theirs.name_of(entity)).filter(|ours| ours.kind() == entity.kind())
    }

    fn their_command(&self, command: Command) -> Option<Command> {
        Some(match command {
            Command::Relinquish { .. } => return None,
            Command::Set { point, value } => {
                Command::Set { point: self.theirs.point(&self.ours.signal_name(point))?, value }
            }
            Command::Agent { node, order } => {
                let Entity::Node(node) = self.theirs.entity(&self.ours[node].id)? else { return None };
                Command::Agent { node, order }
            }
        })
    }

    fn deliver(&self, mut inputs: Inputs, sender: &SampleSender) {
        for job in &mut inputs.jobs {
            job.gpus =
                job.gpus.iter().filter_map(|&gpu| Some(GpuId::new(self.our(gpu.into())?.index()))).collect();
        }
        let samples = std::mem::take(&mut inputs.samples).into_iter();
        sender.inbox.add_jobs(inputs);
        sender.send(samples.filter_map(|sample| {
            Some((Sample { signal: *self.points.get(&sample.signal)?, ..sample }, None))
        }));
    }
}

impl Source for Config {
    fn is_simulated(&self) -> bool {
        true
    }

    fn points(&self, _: &Site) -> Vec<Point> {
        self.points.iter().map(|&(_, ours)| Point::plain(ours).written_by(self.wiring.route(ours))).collect()
    }

    /// Each point is the plant's point of the same name, so no two can share an address.
    fn write_addresses(&self, _: &Site) -> Vec<(SignalId, String)> {
        Vec::new()
    }

    fn start(&self, site: Arc<Site>, sender: SampleSender, _: &mut SharedConnections) -> Task {
        Box::pin(run(self.clone(), site, sender))
    }

    fn stale_after(&self, point: SignalId) -> Option<Span> {
        self.wiring.stale_after.get(&point).copied()
    }
}
