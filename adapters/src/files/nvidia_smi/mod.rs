//! `kind: nvidia-smi`: one node's logs of `nvidia-smi --query-gpu=... --format=csv`, or of `nvidia-smi dmon -o DT`.

pub(super) mod fields;
mod read;
mod resolver;
pub(super) mod rounds;

use std::path::Path;

use schemars::JsonSchema;
use serde::Deserialize;
use unstrand_model::entity::{EntityKind, GpuId};
use unstrand_model::problem::{KeyPath, Problem};
use unstrand_model::site::Site;
use unstrand_model::time::Span;
use unstrand_model::yaml::{Scalar, Scalars, any_case};

use self::fields::{MEASURES, THROTTLES};
use super::numbers::Decimal;
use super::paths::Paths;
use super::times::{TimeFile, TimeFormat};
use super::{Export, Format};
use crate::point::{CommonKeys, Point};

const SIGNALS: usize = MEASURES.len() + THROTTLES.len();

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct File {
    path: Scalars,
    node: Scalar,
    gpu: Option<usize>,
    query: Option<Scalars>,
    #[serde(default)]
    time: TimeFile,
    #[serde(default, deserialize_with = "any_case")]
    decimal: Option<Decimal>,
    stale_after: Option<Span>,
}

#[derive(Clone, Debug)]
pub(super) struct Config {
    gpus: Vec<GpuId>,
    only: Option<usize>,
    /// For each GPU, one point for each entry of `MEASURES`, followed by one for each entry of `THROTTLES`.
    points: Vec<Point>,
    /// The fields of a log that was written with `noheader`.
    query: Option<Vec<String>>,
    time: TimeFormat,
    decimal: Option<Decimal>,
    stale_after: Option<Span>,
}

impl File {
    pub fn resolve(self, site: &Site, site_path: &Path, at: &KeyPath) -> Result<Export, Problem> {
        let node = site.find(&self.node.0, &[EntityKind::Node]).map_err(|why| at.key("node").problem(why))?;
        let gpus = site.nodes[node.index()].gpus.clone();
        if self.gpu.unwrap_or(0) >= gpus.len() {
            let message = format!(
                "`{}` has {} GPUs, counted from 0; correct its `gpus`, or `gpu` here",
                self.node.0,
                gpus.len()
            );
            return Err(at.key("gpu").problem(message));
        }
        let units = MEASURES.map(|(signal, unit, _)| (signal, unit.parse().ok()));
        let units = units.into_iter().chain(THROTTLES.map(|(signal, ..)| (signal, None)));
        let points = gpus.iter().flat_map(|&gpu| {
            units.clone().map(move |(signal, unit)| {
                Point::new(
                    signal.of(gpu),
                    CommonKeys { scale: None, offset: None, unit, writable: false },
                    at,
                )
            })
        });
        let config = Config {
            points: points.collect::<Result<_, _>>()?,
            gpus,
            only: self.gpu,
            query: self
                .query
                .map(|query| query.0.iter().flat_map(|part| part.split(',')).map(Into::into).collect()),
            time: self.time.resolve(at)?,
            decimal: self.decimal,
            stale_after: self.stale_after,
        };
        Ok(Export::files(Paths::new(self.path, site_path, at)?, Format::NvidiaSmi(config)))
    }
}
