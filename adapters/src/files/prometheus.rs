//! `kind: prometheus-history`: a Prometheus server's range queries.

use std::path::Path;
use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};
use schemars::JsonSchema;
use serde::Deserialize;
use unstrand_model::entity::Entity;
use unstrand_model::problem::{FileError, KeyPath, Problem, printable};
use unstrand_model::signal::Signal;
use unstrand_model::site::Site;
use unstrand_model::text_file::MIB;
use unstrand_model::time::{Span, Time};
use unstrand_model::units::Unit;
use unstrand_model::yaml::Scalar;

use super::times::Stamp;
use super::track::{Gathered, TrackBuilder};
use super::warnings::{WarningKind, WarningTally};
use super::{Contents, Export, Request};
use crate::access::{Access, Secret, Tls};
use crate::clock::Clock;
use crate::point::{self, CommonKeys, Point, Points};
use crate::prometheus::dcgm_fields::{FIELDS, Field, Metric};
use crate::prometheus::text::Series;
use crate::web::{self, Url, Web, parse_url};

/// Prometheus refuses a query of more than 11,000 steps.
const STEPS_PER_QUERY: i64 = 10_000;
const SAMPLES_PER_QUERY: i64 = 1_000_000;
const MAX_STEPS: i64 = 10_000_000;
const MAX_ANSWER_BYTES: u64 = 512 * MIB;

const UNKNOWN_GPU: WarningKind = WarningKind {
    what: "series of GPUs that the site file does not list are left out",
    advice: "if they are this hall's, set `node_label` to the label that holds a node's id",
};

const SERVER_WARNING: WarningKind = WarningKind {
    what: "answers of the server came with a warning, so readings may be missing",
    advice: "check the server and its stores, and assess again",
};
/// The label that our queries add to tell which of a field's metrics a series came from.
const METRIC_LABEL: &str = "unstrand_metric";

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct File {
    url: String,
    username: Option<Scalar>,
    password: Option<Secret>,
    token: Option<Secret>,
    tls: Option<Tls>,
    timeout: Option<Span>,
    last: Option<Span>,
    step: Option<Span>,
    #[serde(default)]
    dcgm: bool,
    node_label: Option<String>,
    #[serde(default)]
    #[schemars(schema_with = "unstrand_model::schema::points::<PointFile>")]
    points: Points,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct PointFile {
    query: String,
    scale: Option<f64>,
    offset: Option<f64>,
    unit: Option<Unit>,
}

#[derive(Clone, Debug)]
pub struct Config {
    web: Web,
    url: Url,
    last: Span,
    step: Span,
    /// With `dcgm`, the labels that may name a node.
    node_labels: Vec<String>,
    points: Vec<(Point, String)>,
}

#[derive(Deserialize)]
struct Answer {
    data: Data,
    #[serde(default)]
    warnings: Vec<String>,
    /// VictoriaMetrics says so in place of a warning.
    #[serde(default, rename = "isPartial")]
    is_partial: bool,
}

#[derive(Deserialize)]
struct Data {
    result: Vec<Found>,
}

#[derive(Deserialize)]
struct Found {
    metric: IndexMap<String, String>,
    #[serde(default)]
    values: Vec<(f64, String)>,
}

impl File {
    pub fn resolve(self, site: &Site, site_path: &Path, at: &KeyPath) -> Result<Export, Vec<Problem>> {
        let access =
            Access { username: self.username, password: self.password, token: self.token, tls: self.tls }
                .resolve(site_path, at)?;
        let node_labels = match self.node_label {
            Some(label)
                if self.dcgm && Series::selector(&label).is_some_and(|name| name.labels.is_empty()) =>
            {
                vec![label]
            }
            Some(_) => {
                return Err(at
                    .key("node_label")
                    .problem("node_label: is one label's name, and needs `dcgm: true`")
                    .into());
            }
            None if self.dcgm => vec!["Hostname".into(), "hostname".into()],
            None => Vec::new(),
        };
        let resolve = |signal, PointFile { query, scale, offset, unit }, at: &KeyPath| {
            Ok((Point::new(signal, CommonKeys { scale, offset, unit, writable: false }, at)?, query))
        };
        let has_only_gpus = self.dcgm && self.points.is_empty();
        Ok(Export::Server(Config {
            url: web::below(&parse_url(&self.url, &access, at)?, "/api/v1/query_range"),
            web: Web::new(access, self.timeout.unwrap_or(Span::minutes(2)), MAX_ANSWER_BYTES),
            last: self.last.unwrap_or(Span::days(7)),
            step: self.step.unwrap_or(Span::minutes(1)),
            node_labels,
            points: if has_only_gpus {
                Vec::new()
            } else {
                point::resolve_all(self.points, site, at, resolve)?
            },
        }))
    }
}

impl Config {
    pub(super) fn points(&self) -> Vec<Point> {
        self.points.iter().map(|(point, _)| *point).collect()
    }

    pub(super) fn warnings(&self) -> Vec<String> {
        self.web.warnings(&self.url)
    }

    pub(super) fn read(&self, request: Request) -> Result<Contents, FileError> {
        let server = Arc::<Path>::from(self.url.origin().ascii_serialization().as_ref() as &Path);
        let end = request.to.min(Clock::steady().now());
        let start = if request.from == Time::LONG_AGO { end - self.last } else { request.from };
        // Align to whole steps, so that the result does not depend on the second at which the query is made.
        let start = Time(start.0 + (-start.0).rem_euclid(self.step.0));
        let mut reader = Reader { config: self, start, end, server: &server, tally: WarningTally::default() };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let mut builders = runtime
            .map_err(|cause| cause.to_string())
            .and_then(|runtime| runtime.block_on(reader.all(request.site)))
            .map_err(|why| FileError::new(&server, None, why))?;
        builders.iter_mut().for_each(|builder| builder.values.end_file(&server));
        let tracks = Gathered::finish_all(builders, request, None, &server, &mut reader.tally)?;
        Ok(Contents { tracks, jobs: Vec::new(), warnings: reader.tally.into_warnings() })
    }

    /// Limits the look-back to one step. Prometheus would otherwise repeat a dead exporter's value for five
    /// minutes.
    fn without_repeats(&self, function: &str, selector: &str) -> String {
        format!("{function}_over_time({selector}[{}ms])", self.step.0)
    }
}

struct Reader<'a> {
    config: &'a Config,
    start: Time,
    end: Time,
    server: &'a Path,
    tally: WarningTally,
}

impl Reader<'_> {
    async fn all(&mut self, site: &Site) -> Result<Vec<Gathered>, String> {
        let config = self.config;
        if (self.end - self.start).0 / config.step.0 > MAX_STEPS {
            return Err(format!("the period has more than the limit of {MAX_STEPS} steps; lengthen `step`"));
        }
        let mut builders = Vec::new();
        for (point, query) in &config.points {
            // A feed's headroom depends on its peaks, so take the maximum of each step.
            let function = if matches!(point.signal.entity, Entity::Feed(_))
                && point.signal.signal != Signal::LineVoltage
            {
                "max"
            } else {
                "last"
            };
            let query = if Series::selector(query).is_some() {
                config.without_repeats(function, query)
            } else {
                query.clone()
            };
            let mut builder = TrackBuilder::default();
            let read = self.query_range(&query, 1, |found| {
                // Consecutive series, as when an exporter moves, may overlap by one step. More overlap means
                // that the query matches several different series.
                let mut cells: Vec<_> = found.iter().flat_map(cells).collect();
                cells.sort_by_key(|cell| cell.0);
                if cells.windows(2).filter(|pair| pair[0].0 == pair[1].0).count() >= found.len().max(2) {
                    return Err("its query gives several series; add labels, or use sum() or max()".into());
                }
                cells.into_iter().for_each(|(time, raw)| builder.push(Stamp::exactly(time), raw));
                Ok(())
            });
            read.await.map_err(|why| format!("{}: {why}", site.signal_name(point.signal)))?;
            builders.push(Gathered::new(*point, builder));
        }
        for field in
            FIELDS.iter().filter(|field| field.signal != Signal::Energy && !config.node_labels.is_empty())
        {
            builders.extend(self.gpus(field, site).await?);
        }
        Ok(builders)
    }

    async fn gpus(&mut self, field: &Field, site: &Site) -> Result<Vec<Gathered>, String> {
        let (config, whole) = (self.config, if field.is_per_instance { r#"{GPU_I_ID=""}"# } else { "" });
        let labels = config.node_labels.join(", ");
        let by_gpu = |Metric { name, .. }: &Metric| {
            let last = config.without_repeats("last", &format!("{name}{whole}"));
            format!(r#"label_replace(max by ({labels}, gpu) ({last}), "{METRIC_LABEL}", "{name}", "", "")"#)
        };
        let query = field
            .metrics
            .iter()
            .map(by_gpu)
            .collect::<Vec<_>>()
            .join(&format!(" or ignoring ({METRIC_LABEL}) "));
        let (mut builders, mut unknown) = (IndexMap::new(), IndexSet::new());
        let read = self.query_range(&query, site.gpus.len(), |found| {
            for series in found {
                let label = |name: &str| series.metric.get(name).map(String::as_str);
                let host = config.node_labels.iter().find_map(|name| label(name)).unwrap_or_default();
                let name = |node: &str| format!("{node}/gpu{}", label("gpu").unwrap_or_default());
                let nodes = [host, host.split(['.', ':']).next().unwrap_or(host)];
                let Some(gpu @ Entity::Gpu(_)) = nodes.iter().find_map(|node| site.entity(&name(node)))
                else {
                    unknown.insert(name(host));
                    continue;
                };
                let metric = field.metrics.iter().find(|metric| Some(metric.name) == label(METRIC_LABEL));
                let metric = metric.unwrap_or(&field.metrics[0]);
                if cells(series).all(|(_, raw)| field.is_absent(raw)) {
                    continue;
                }
                let builder = builders.entry(gpu).or_insert_with(TrackBuilder::default);
                cells(series).for_each(|(time, raw)| {
                    builder.push(Stamp::exactly(time), metric.value(raw).unwrap_or(f64::NAN))
                });
            }
            Ok(())
        });
        read.await?;
        if let Some(first) = unknown.first() {
            self.tally.note(UNKNOWN_GPU, unknown.len(), || FileError::new(self.server, None, first));
        }
        let gathered = |(gpu, values)| Gathered::new(Point::plain(field.signal.of(gpu)), values);
        Ok(builders.into_iter().map(gathered).collect())
    }

    /// Queries the period in consecutive chunks, sized for the expected number of `series`.
    async fn query_range(
        &mut self,
        query: &str,
        series: usize,
        mut take: impl FnMut(&[Found]) -> Result<(), String>,
    ) -> Result<(), String> {
        let Config { web, url, step, .. } = self.config;
        let steps = (SAMPLES_PER_QUERY / series.max(1) as i64).clamp(10, STEPS_PER_QUERY);
        let seconds = |millis: i64| format!("{:.3}", millis as f64 / 1000.0);
        for start in (self.start.0..=self.end.0).step_by((step.0 * steps) as usize) {
            let end = (start + step.0 * (steps - 1)).min(self.end.0);
            let mut url = url.clone();
            url.query_pairs_mut().extend_pairs([
                ("query", query.into()),
                ("start", seconds(start)),
                ("end", seconds(end)),
                ("step", seconds(step.0)),
            ]);
            let Answer { data: Data { result: mut found }, warnings, is_partial } =
                web.get(url).await?.json()?;
            if let Some(warning) =
                warnings.first().map(String::as_str).or(is_partial.then_some("a partial answer"))
            {
                self.tally.note(SERVER_WARNING, 1, || {
                    FileError::new(self.server, None, printable(&format!("{warning:.200}")))
                });
            }
            // Drop times outside the requested period, since the server could send any number.
            let period = self.start.0 as f64..=self.end.0 as f64;
            for series in &mut found {
                series.values.retain(|(seconds, _)| period.contains(&(seconds * 1000.0).round()));
            }
            take(&found)?;
        }
        Ok(())
    }
}

/// The times and values of a series. NaN marks a value that is not a finite number.
fn cells(found: &Found) -> impl Iterator<Item = (Time, f64)> {
    found.values.iter().map(|(seconds, value)| {
        (
            Time((seconds * 1000.0).round() as i64),
            value.parse().ok().filter(|raw: &f64| raw.is_finite()).unwrap_or(f64::NAN),
        )
    })
}
