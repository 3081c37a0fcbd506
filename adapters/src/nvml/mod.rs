//! The GPUs of this machine, through NVIDIA's management library.

pub(crate) mod driver;
pub(crate) mod fields;
mod poll;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use unstrand_model::entity::{EntityKind, GpuId};
use unstrand_model::problem::{KeyPath, Problem, beside};
use unstrand_model::signal::{Signal, SignalId};
use unstrand_model::site::Site;
use unstrand_model::time::Span;
use unstrand_model::wiring::Route;
use unstrand_model::yaml::Scalar;

use crate::inbox::SampleSender;
use crate::point::Point;
use crate::polling::Polling;
use crate::source::{SharedConnections, Source, Task};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct File {
    node: Scalar,
    library: Option<PathBuf>,
    uuids: Option<Vec<String>>,
    every: Option<Span>,
    stale_after: Option<Span>,
    timeout: Option<Span>,
    #[serde(default)]
    writable: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Config {
    library: Option<PathBuf>,
    /// Each of the node's GPUs, with the UUID that it is pinned to. A GPU without a UUID is found by index.
    gpus: Vec<(GpuId, Option<String>)>,
    polling: Polling,
    timeout: Span,
    is_writable: bool,
}

impl File {
    pub fn resolve(self, site: &Site, site_path: &Path, at: &KeyPath) -> Result<Config, Problem> {
        let node = site.find(&self.node.0, &[EntityKind::Node]).map_err(|why| at.key("node").problem(why))?;
        let gpus = &site.nodes[node.index()].gpus;
        if self.uuids.as_ref().is_some_and(|uuids| uuids.len() != gpus.len()) {
            return Err(at
                .key("uuids")
                .problem(format!("uuids: give one for each of the node's {} GPUs", gpus.len())));
        }
        let mut uuids = self.uuids.into_iter().flatten();
        // A bare name that matches no file beside the site file is left for the system's loader to find.
        let locate = |library: PathBuf| match std::path::absolute(beside(site_path, &library)) {
            Ok(path) if path.exists() || library.components().count() > 1 => path,
            _ => library,
        };
        Ok(Config {
            library: self.library.map(locate),
            gpus: gpus.iter().map(|&gpu| (gpu, uuids.next())).collect(),
            polling: Polling::new(self.every.unwrap_or(Span::seconds(1)), self.stale_after, at)?,
            timeout: self.timeout.unwrap_or(Span::seconds(2)),
            is_writable: self.writable,
        })
    }
}

/// A GPU's points. `route` applies only to its power cap.
pub(crate) fn points_of(gpu: GpuId, route: Option<Route>) -> [Point; fields::SIGNALS.len()] {
    fields::SIGNALS.map(|signal| match signal {
        // NVML has the profiling counters only from Hopper on, while an exporter has them on older GPUs too.
        Signal::SmActive | Signal::TensorActive | Signal::MemoryActive => Point::last_choice(signal.of(gpu)),
        Signal::PowerCap => Point::plain(signal.of(gpu)).written_by(route),
        _ => Point::plain(signal.of(gpu)),
    })
}

impl Source for Config {
    fn points(&self, _: &Site) -> Vec<Point> {
        let route = self.is_writable.then_some(Route::Direct(None));
        self.gpus.iter().flat_map(|&(gpu, _)| points_of(gpu, route)).collect()
    }

    fn write_addresses(&self, _: &Site) -> Vec<(SignalId, String)> {
        let place = |(index, (gpu, uuid)): (usize, &(GpuId, Option<String>))| {
            (
                Signal::PowerCap.of(*gpu),
                format!("GPU {} of this machine", uuid.clone().unwrap_or(index.to_string())),
            )
        };
        self.gpus.iter().enumerate().filter(|_| self.is_writable).map(place).collect()
    }

    fn start(&self, _: Arc<Site>, sender: SampleSender, _: &mut SharedConnections) -> Task {
        Box::pin(poll::run(self.clone(), sender))
    }
}
