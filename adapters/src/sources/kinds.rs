//! The table of every `kind` that a source can have.

use std::path::Path;
use std::sync::Arc;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::de::DeserializeOwned;
use unstrand_model::problem::{KeyPath, Problem};
use unstrand_model::site::Site;
use unstrand_model::yaml::Raw;

use crate::files::{self, Export, csv, jobs, nvidia_smi};
use crate::prometheus::{dcgm, exporter};
use crate::source::Source;
use crate::{agent, bacnet, dsx, kubernetes, modbus, mqtt, nvml, redfish, slurm, snmp};

/// The kinds that this crate reads. The simulator adds its own.
pub fn source_kinds() -> Vec<SourceKind> {
    use PointDiscovery::{Announced, Listed, Queried, Scheduler};
    vec![
        SourceKind::live("modbus", Listed, modbus::File::resolve),
        SourceKind::live("snmp", Listed, snmp::File::resolve),
        SourceKind::live("bacnet", Listed, bacnet::File::resolve),
        SourceKind::live("mqtt", Listed, mqtt::File::resolve),
        SourceKind::live("dsx", Announced, dsx::File::resolve),
        SourceKind::live("nvml", Listed, nvml::File::resolve),
        SourceKind::live("agents", Listed, agent::File::resolve),
        SourceKind::live("dcgm", Queried, dcgm::File::resolve),
        SourceKind::live("prometheus", Listed, exporter::File::resolve),
        SourceKind::live("redfish", Queried, redfish::File::resolve),
        SourceKind::live("slurm", Scheduler, slurm::File::resolve),
        SourceKind::live("kubernetes", Scheduler, kubernetes::File::resolve),
        SourceKind::export("csv", csv::File::resolve),
        SourceKind::export("nvidia-smi", nvidia_smi::File::resolve),
        SourceKind::export("sacct", jobs::sacct::File::resolve),
        SourceKind::export("jobs", jobs::mapped::File::resolve),
        SourceKind::export("prometheus-history", files::prometheus::File::resolve),
    ]
}

/// How a source learns which points it has. A source that is not `Listed` supplies only the points that no
/// other source does.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PointDiscovery {
    /// The site file or the protocol lists them.
    Listed,
    /// The source queries the devices that the site file names.
    Queried,
    /// Devices announce points for any entity at any time, so the source's list is never complete.
    Announced,
    /// The source is a scheduler, and reports on the nodes that it manages.
    Scheduler,
}

pub(super) enum Adapter {
    Live(Arc<dyn Source>),
    Export(Box<Export>),
}

/// Checks a source's keys `F` against the site, given the site file's path and the source's place in it.
type Resolve<F, T, E> = fn(F, &Site, &Path, &KeyPath) -> Result<T, E>;
type Parse = dyn Fn(&Raw, &Site, &Path, &KeyPath) -> Result<Adapter, Vec<Problem>>;

pub struct SourceKind {
    pub(super) name: &'static str,
    pub(super) discovery: PointDiscovery,
    pub(super) schema: fn(&mut SchemaGenerator) -> Schema,
    pub(super) parse: Box<Parse>,
}

impl SourceKind {
    pub fn live<F, S, E>(name: &'static str, discovery: PointDiscovery, resolve: Resolve<F, S, E>) -> Self
    where
        F: DeserializeOwned + JsonSchema + 'static,
        S: Source,
        E: Into<Vec<Problem>> + 'static,
    {
        Self::new(name, discovery, resolve, |source| Adapter::Live(Arc::new(source)))
    }

    /// A kind of source that supplies history for `assess`.
    fn export<F, E>(name: &'static str, resolve: Resolve<F, Export, E>) -> Self
    where
        F: DeserializeOwned + JsonSchema + 'static,
        E: Into<Vec<Problem>> + 'static,
    {
        Self::new(name, PointDiscovery::Listed, resolve, |export| Adapter::Export(export.into()))
    }

    fn new<F: DeserializeOwned + JsonSchema + 'static, T: 'static, E: Into<Vec<Problem>> + 'static>(
        name: &'static str,
        discovery: PointDiscovery,
        resolve: Resolve<F, T, E>,
        adapter: fn(T) -> Adapter,
    ) -> Self {
        let parse = move |raw: &Raw, site: &Site, path: &Path, at: &KeyPath| {
            resolve(raw.parse(at)?, site, path, at).map(adapter).map_err(Into::into)
        };
        Self { name, discovery, schema: F::json_schema, parse: Box::new(parse) }
    }
}
