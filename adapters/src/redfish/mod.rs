//! Redfish: servers, PDUs and CDUs, and power limits on nodes that have no agent.

mod binding;
mod equipment;
mod gpu_temps;
mod layout;
mod leaks;
mod limit;
mod poll;
mod server;
mod service;
mod walk;

use std::path::Path;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use unstrand_model::entity::{Entity, EntityKind};
use unstrand_model::problem::{KeyPath, Problem};
use unstrand_model::signal::{Signal, SignalId};
use unstrand_model::site::Site;
use unstrand_model::text_file::MIB;
use unstrand_model::time::Span;
use unstrand_model::units::Unit;
use unstrand_model::wiring::{RegisterResolution, Route};
use unstrand_model::yaml::{Scalar, any_case};

use self::binding::Binding;
use crate::access::{Access, Secret, Tls};
use crate::inbox::SampleSender;
use crate::point::{self, CommonKeys, Point, Points};
use crate::polling::Polling;
use crate::source::{SharedConnections, Source, Task};
use crate::template;
use crate::web::{Url, Web};

const MAX_RESOURCE_BYTES: u64 = 4 * MIB;
const WATTS: &str = "/PowerWatts/Reading";
const WHOLE_WATTS: Route = Route::Direct(Some(RegisterResolution { origin: 0.0, step: 1.0 }));

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct File {
    entity: Scalar,
    url: String,
    username: Option<Scalar>,
    password: Option<Secret>,
    tls: Option<Tls>,
    every: Option<Span>,
    stale_after: Option<Span>,
    timeout: Option<Span>,
    path: Option<String>,
    #[serde(default, deserialize_with = "any_case")]
    limit: Limit,
    #[serde(default)]
    writable: bool,
    #[serde(default)]
    #[schemars(schema_with = "unstrand_model::schema::points::<PointFile>")]
    points: Points,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct PointFile {
    path: String,
    json: String,
    scale: Option<f64>,
    offset: Option<f64>,
    unit: Option<Unit>,
}

/// Which limit stands for the caps of a node's GPUs.
#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Limit {
    #[default]
    Gpu,
    Server,
}

#[derive(Clone)]
pub(crate) struct Config {
    web: Web,
    pub polling: Polling,
    limit: Limit,
    devices: Vec<Device>,
}

#[derive(Clone)]
struct Device {
    entity: Entity,
    url: Url,
    /// The path of the entity's chassis, PDU or CDU, if the service has several.
    path: Option<String>,
    points: Vec<Point>,
    listed: Vec<Binding>,
}

impl File {
    pub fn resolve(self, site: &Site, site_path: &Path, at: &KeyPath) -> Result<Config, Vec<Problem>> {
        let access = Access { username: self.username, password: self.password, token: None, tls: self.tls }
            .resolve(site_path, at)?;
        let kinds = [EntityKind::Node, EntityKind::Feed, EntityKind::Rack, EntityKind::CoolingLoop];
        let entities =
            template::entities(site, &self.entity.0, &kinds).map_err(|why| at.key("entity").problem(why))?;
        let path_of = |entity| self.path.as_ref().map(|path| template::fill(path, site.name_of(entity)));
        // Several chassis or PDUs may share one service, and then differ in their path.
        let urls = match entities.first().map(|&first| path_of(first) != self.path) {
            Some(true) => entities
                .iter()
                .map(|&entity| template::urls(site, &[entity], &self.url, &access, at))
                .collect::<Result<Vec<_>, _>>()?
                .concat(),
            _ => template::urls(site, &entities, &self.url, &access, at)?,
        };
        self.path.iter().try_for_each(|path| check_path(path, at))?;
        entities.iter().try_for_each(|&entity| check_limit(entity, self.limit, self.writable, site, at))?;
        let route = self.writable.then_some(WHOLE_WATTS);
        let device = |(&entity, url)| Device {
            entity,
            url,
            path: path_of(entity),
            points: default_points(entity, route, site),
            listed: Vec::new(),
        };
        let mut devices: Vec<_> = entities.iter().zip(urls).map(device).collect();
        if !self.points.is_empty() {
            let listed = |signal: SignalId, PointFile { path, json, scale, offset, unit }, at: &KeyPath| {
                check_path(&path, at)?;
                if !json.starts_with('/') || signal.signal == Signal::PowerCap {
                    return Err(
                        at.problem("`json` is a pointer such as /PowerWatts/Reading, and to no `power_cap`")
                    );
                }
                let own = entities
                    .iter()
                    .position(|&entity| entity == signal.entity)
                    .or((entities.len() == 1).then_some(0));
                let device = own.ok_or_else(|| {
                    at.problem("with several devices, a point belongs to one of their entities")
                })?;
                let point = Point::new(signal, CommonKeys { scale, offset, unit, writable: false }, at)?;
                Ok((device, Binding { point, path, pointer: json }))
            };
            for (device, binding) in point::resolve_all(self.points, site, at, listed)? {
                let Device { points, listed, .. } = &mut devices[device];
                points.retain(|default_point| default_point.signal != binding.point.signal);
                points.push(binding.point);
                listed.push(binding);
            }
        }
        Ok(Config {
            web: Web::new(access, self.timeout.unwrap_or(Span::seconds(10)), MAX_RESOURCE_BYTES),
            polling: Polling::new(self.every.unwrap_or(Span::seconds(10)), self.stale_after, at)?,
            limit: self.limit,
            devices,
        })
    }
}

fn check_path(path: &str, at: &KeyPath) -> Result<(), Problem> {
    if path.starts_with(service::ROOT) {
        Ok(())
    } else {
        Err(at.key("path").problem("path: starts with /redfish/v1"))
    }
}

fn check_limit(
    entity: Entity,
    limit: Limit,
    is_writable: bool,
    site: &Site,
    at: &KeyPath,
) -> Result<(), Problem> {
    match entity {
        Entity::Node(node)
            if limit == Limit::Server && site[node].base_load.and(site[node].gpu_cap.max).is_none() =>
        {
            let message = format!(
                "a server's limit needs the `overhead` and `gpu_cap.max` of {}; add them",
                site[node].id
            );
            Err(at.key("limit").problem(message))
        }
        Entity::Node(_) => Ok(()),
        _ if is_writable || limit == Limit::Server => {
            Err(at.problem("only nodes have a `limit` or are `writable`; remove it"))
        }
        _ => Ok(()),
    }
}

/// A device's default points. Only the first, and a writable cap, are required. `route` applies to GPU caps.
fn default_points(entity: Entity, route: Option<Route>, site: &Site) -> Vec<Point> {
    use Signal::*;
    let signals: &[Signal] = match entity {
        Entity::Feed(_) => &[Power, CurrentL1, CurrentL2, CurrentL3],
        Entity::CoolingLoop(_) => {
            &[SupplyTemp, ReturnTemp, Flow, Dp, SupplySetpoint, FlowSetpoint, Alarm, Leak]
        }
        Entity::Node(_) => &[Power, Leak],
        _ => &[Power],
    };
    let mut points = vec![Point::plain(signals[0].of(entity))];
    points.extend(signals[1..].iter().map(|signal| Point::optional(signal.of(entity))));
    if let Entity::Node(node) = entity {
        for &gpu in &site[node].gpus {
            points.extend(
                [Power, Temp, MemoryTemp, PowerCapMin, PowerCapMax]
                    .map(|signal| Point::optional(signal.of(gpu))),
            );
            points.push(
                if route.is_some() { Point::plain } else { Point::optional }(PowerCap.of(gpu))
                    .written_by(route),
            );
        }
    }
    points
}

impl Source for Config {
    fn points(&self, _: &Site) -> Vec<Point> {
        self.devices.iter().flat_map(|device| &device.points).copied().collect()
    }

    fn write_addresses(&self, site: &Site) -> Vec<(SignalId, String)> {
        let is_writable =
            self.devices.iter().flat_map(|device| &device.points).any(|point| point.route.is_some());
        let place = |Device { entity, url, path, .. }: &Device| {
            let &Entity::Node(node) = entity else { return None };
            let place = format!(
                "the server at {}{}",
                url.origin().ascii_serialization(),
                path.as_deref().unwrap_or_default()
            );
            Some((Signal::PowerCap.of(*site[node].gpus.first()?), place))
        };
        self.devices.iter().filter(|_| is_writable).filter_map(place).collect()
    }

    fn start(&self, site: Arc<Site>, sender: SampleSender, _: &mut SharedConnections) -> Task {
        Box::pin(poll::run(self.clone(), site, sender))
    }

    fn stale_after(&self, _: SignalId) -> Option<Span> {
        Some(self.polling.stale_after)
    }

    fn warnings(&self) -> Vec<String> {
        self.devices.iter().take(1).flat_map(|device| self.web.warnings(&device.url)).collect()
    }
}
