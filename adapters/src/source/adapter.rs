//! Every kind of source, and the adapter that reads it.

use std::path::Path;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use tokio::task::JoinSet;
use unstrand_model::problem::{KeyPath, Problem};
use unstrand_model::signal::{Signal, SignalId};
use unstrand_model::site::Site;
use unstrand_model::time::Span;
use unstrand_model::yaml::{Raw, any_case};

use crate::files::{self, Export, csv, jobs, nvidia_smi};
use crate::inbox::Outlet;
use crate::prometheus::{dcgm, exporter};
use crate::{Point, agent, dsx, kubernetes, modbus, mqtt, nvml, redfish, simulated, slurm};

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Kind {
    Modbus,
    Mqtt,
    Dsx,
    Nvml,
    Agents,
    Dcgm,
    Prometheus,
    Redfish,
    Slurm,
    Kubernetes,
    Csv,
    NvidiaSmi,
    Sacct,
    Jobs,
    PrometheusHistory,
    Sim,
}

#[derive(Deserialize)]
#[serde(transparent)]
pub(super) struct WrittenKind(#[serde(deserialize_with = "any_case")] pub Kind);

impl Kind {
    /// Whether it has no list of points, and so supplies only those that no other source does.
    pub fn finds_its_points(self) -> bool {
        matches!(self, Self::Dsx | Self::Dcgm | Self::Redfish | Self::Slurm | Self::Kubernetes)
    }
}

#[derive(Clone)]
pub(super) enum Adapter {
    Modbus(modbus::Config),
    Mqtt(mqtt::Config),
    Dsx(dsx::Config),
    Nvml(nvml::Config),
    Agents(agent::Config),
    Dcgm(dcgm::Config),
    Prometheus(exporter::Config),
    Redfish(redfish::Config),
    Slurm(slurm::Slurm),
    Kubernetes(kubernetes::Kubernetes),
    Export(Box<Export>),
    Sim(simulated::Config),
}

impl Adapter {
    pub fn new(kind: Kind, raw: &Raw, site: &Site, path: &Path, at: &KeyPath) -> Result<Self, Vec<Problem>> {
        let export = |export| Self::Export(Box::new(export));
        Ok(match kind {
            Kind::Modbus => Self::Modbus(raw.parse::<modbus::File>(at)?.resolve(site, path, at)?),
            Kind::Mqtt => Self::Mqtt(raw.parse::<mqtt::File>(at)?.resolve(site, path, at)?),
            Kind::Dsx => Self::Dsx(raw.parse::<dsx::File>(at)?.resolve(site, path, at)?),
            Kind::Nvml => Self::Nvml(raw.parse::<nvml::File>(at)?.resolve(site, path, at)?),
            Kind::Agents => Self::Agents(raw.parse::<agent::File>(at)?.resolve(site, path, at)?),
            Kind::Dcgm => Self::Dcgm(raw.parse::<dcgm::File>(at)?.resolve(site, path, at)?),
            Kind::Prometheus => Self::Prometheus(raw.parse::<exporter::File>(at)?.resolve(site, path, at)?),
            Kind::Redfish => Self::Redfish(raw.parse::<redfish::File>(at)?.resolve(site, path, at)?),
            Kind::Slurm => Self::Slurm(raw.parse::<slurm::File>(at)?.resolve(path, at)?),
            Kind::Kubernetes => Self::Kubernetes(raw.parse::<kubernetes::File>(at)?.resolve(path, at)?),
            Kind::Csv => export(raw.parse::<csv::File>(at)?.resolve(site, path, at)?),
            Kind::NvidiaSmi => export(raw.parse::<nvidia_smi::File>(at)?.resolve(site, path, at)?),
            Kind::Sacct => export(raw.parse::<jobs::sacct::File>(at)?.resolve(path, at)?),
            Kind::Jobs => export(raw.parse::<jobs::mapped::File>(at)?.resolve(path, at)?),
            Kind::PrometheusHistory => {
                export(raw.parse::<files::prometheus::File>(at)?.resolve(site, path, at)?)
            }
            Kind::Sim => Self::Sim(raw.parse::<simulated::File>(at)?.resolve(site, path, at)?),
        })
    }

    pub fn points(&self, site: &Site) -> Vec<Point> {
        match self {
            Self::Modbus(config) => config.points(),
            Self::Mqtt(config) => config.points(),
            Self::Dsx(config) => config.points(),
            Self::Nvml(config) => config.points(),
            Self::Agents(config) => config.points(),
            Self::Dcgm(config) => config.points(),
            Self::Prometheus(config) => config.points(),
            Self::Redfish(config) => config.points(),
            Self::Slurm(_) | Self::Kubernetes(_) => {
                site.node_ids().map(|node| Point::optional(Signal::Drained.of(node))).collect()
            }
            Self::Export(export) => export.points(),
            Self::Sim(config) => config.points(),
        }
    }

    /// Of the kinds that can read a feed or a loop.
    pub fn stale_after(&self, point: SignalId) -> Option<Span> {
        match self {
            Self::Modbus(config) => config.stale_after(),
            Self::Mqtt(config) => Some(config.stale_after),
            Self::Dsx(config) => Some(config.stale_after),
            Self::Prometheus(config) => Some(config.polling.stale_after),
            Self::Redfish(config) => Some(config.polling.stale_after),
            Self::Sim(config) => config.wiring.stale_after.get(&point).copied(),
            _ => None,
        }
    }

    /// Where on a device each writable point lands, in words.
    pub fn written_places(&self, site: &Site) -> Vec<(SignalId, String)> {
        match self {
            Self::Modbus(config) => config.written_places(),
            Self::Mqtt(config) => config.written_places(),
            Self::Nvml(config) => config.written_places(),
            Self::Redfish(config) => config.written_places(site),
            _ => Vec::new(),
        }
    }

    /// About its secrets and certificates.
    pub fn warnings(&self) -> Vec<String> {
        match self {
            Self::Mqtt(config) => config.broker.warnings(),
            Self::Dsx(config) => config.broker.warnings(),
            Self::Agents(config) => config.warnings(),
            Self::Dcgm(config) => config.warnings(),
            Self::Prometheus(config) => config.warnings(),
            Self::Redfish(config) => config.warnings(),
            Self::Kubernetes(config) => config.warnings(),
            Self::Export(export) => export.warnings(),
            _ => Vec::new(),
        }
    }

    pub fn is_scheduler(&self) -> bool {
        matches!(self, Self::Slurm(_) | Self::Kubernetes(_))
    }

    pub fn start(
        self,
        site: Arc<Site>,
        outlet: Outlet,
        gateways: &mut modbus::Gateways,
        tasks: &mut JoinSet<()>,
    ) {
        match self {
            Self::Modbus(config) => tasks.spawn(modbus::run(config, gateways, site, outlet)),
            Self::Mqtt(config) => tasks.spawn(mqtt::run(config, site, outlet)),
            Self::Dsx(config) => tasks.spawn(dsx::run(config, site, outlet)),
            Self::Nvml(config) => tasks.spawn(nvml::run(config, outlet)),
            Self::Agents(config) => tasks.spawn(agent::listen(config, site, outlet)),
            Self::Dcgm(config) => tasks.spawn(config.run(site, outlet)),
            Self::Prometheus(config) => tasks.spawn(config.run(outlet)),
            Self::Redfish(config) => tasks.spawn(redfish::run(config, site, outlet)),
            Self::Slurm(config) => tasks.spawn(config.run(site, outlet)),
            Self::Kubernetes(config) => tasks.spawn(config.run(site, outlet)),
            Self::Sim(config) => tasks.spawn(simulated::run(config, site, outlet)),
            Self::Export(_) => return,
        };
    }
}
