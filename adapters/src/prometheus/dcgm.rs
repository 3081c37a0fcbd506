//! `kind: dcgm`: the page of NVIDIA's dcgm-exporter on each node.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use foldhash::HashSet;
use futures_util::future::join_all;
use schemars::JsonSchema;
use serde::Deserialize;
use unstrand_model::entity::{EntityKind, GpuId, NodeId};
use unstrand_model::message::Fault;
use unstrand_model::problem::{KeyPath, Problem, printable};
use unstrand_model::signal::{Signal, SignalId};
use unstrand_model::site::Site;
use unstrand_model::time::{Span, Time};
use unstrand_model::yaml::Scalar;

use super::dcgm_fields::{FIELDS, Field, Metric};
use super::text::{self, Line, Series};
use super::{DEFAULT_EVERY, DEFAULT_TIMEOUT, MAX_PAGE_BYTES};
use crate::access::{Access, Secret, Tls};
use crate::fleet::Fleet;
use crate::inbox::{Reading, SampleSender, sample_with_note};
use crate::job_board::GpuLabel;
use crate::kept_socket::KeptSocket;
use crate::point::Point;
use crate::polling::Polling;
use crate::source::{SharedConnections, Source, Task};
use crate::template;
use crate::web::{Url, Web};

/// More nodes than this are scraped in groups, spread over the interval or over `MAX_SPREAD` if that is shorter.
/// Each page under way takes about 50 kB.
const NODES_AT_ONCE: usize = 256;
const MAX_SPREAD: Span = Span::seconds(4);

/// Every exporter provides these signals. It provides the others only if configured to.
const ALWAYS_EXPORTED: [Signal; 2] = [Signal::Power, Signal::Temp];
/// By default the exporter collects every 30 s, and serves the same values in between.
const DEFAULT_STALE_AFTER: Span = Span::seconds(90);
const MAX_LABEL_LENGTH: usize = 400;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct File {
    node: Scalar,
    url: String,
    username: Option<Scalar>,
    password: Option<Secret>,
    token: Option<Secret>,
    tls: Option<Tls>,
    every: Option<Span>,
    stale_after: Option<Span>,
    timeout: Option<Span>,
    jobs: Option<bool>,
}

#[derive(Clone)]
pub(crate) struct Config {
    web: Web,
    polling: Polling,
    /// How old a GPU's values may be, by its energy counter.
    max_age: Span,
    nodes: Vec<(NodeId, Url)>,
    gpus: Vec<GpuId>,
    reads_jobs: bool,
}

impl File {
    pub fn resolve(self, site: &Site, site_path: &Path, at: &KeyPath) -> Result<Config, Problem> {
        let access =
            Access { username: self.username, password: self.password, token: self.token, tls: self.tls }
                .resolve(site_path, at)?;
        let entities = template::entities(site, &self.node.0, &[EntityKind::Node])
            .map_err(|why| at.key("node").problem(why))?;
        let urls = template::urls(site, &entities, &self.url, &access, at)?;
        let nodes: Vec<_> = entities.iter().map(|node| NodeId::new(node.index())).zip(urls).collect();
        let polling = Polling::new(self.every.unwrap_or(DEFAULT_EVERY), self.stale_after, at)?;
        Ok(Config {
            web: Web::new(access, self.timeout.unwrap_or(DEFAULT_TIMEOUT), MAX_PAGE_BYTES),
            polling,
            max_age: self.stale_after.unwrap_or(polling.stale_after.max(DEFAULT_STALE_AFTER)),
            gpus: nodes.iter().flat_map(|&(node, _)| site[node].gpus.iter().copied()).collect(),
            nodes,
            reads_jobs: self.jobs.unwrap_or(true),
        })
    }
}

impl Config {
    pub async fn run(self, site: Arc<Site>, sender: SampleSender) {
        let fleet = Fleet::new(sender, self.nodes.len());
        let (site, fleet, config, every) = (&*site, &fleet, &self, self.polling.every);
        let (start, groups) = (fleet.sender.clock.now(), self.nodes.len().div_ceil(NODES_AT_ONCE) as i64);
        join_all(self.nodes.iter().enumerate().map(|(index, &(node, ref url))| async move {
            let (counters, socket) = (Mutex::new(vec![None; site[node].gpus.len()]), KeptSocket::default());
            let delay = Span(every.min(MAX_SPREAD).0 * (index / NODES_AT_ONCE) as i64 / groups);
            fleet.sender.clock.sleep_until(start + delay).await;
            // The box gives a scrape's memory back while the node waits for its next turn.
            let scrape = || Box::pin(config.scrape(node, (url, &socket), &counters, site, &fleet.sender));
            fleet.poll(index, every, scrape).await;
        }))
        .await;
    }

    async fn scrape(
        &self,
        node: NodeId,
        (url, socket): (&Url, &KeptSocket),
        counters: &Mutex<Vec<Option<EnergyCounter>>>,
        site: &Site,
        sender: &SampleSender,
    ) -> Result<(), String> {
        let answer = self.web.get_on(socket, url.clone()).await?;
        let page = read(&answer.text(), &site[node].id, &site[node].gpus);
        let (readings, gpu_labels) = page.map_err(|why| answer.fault(&why))?;
        if self.reads_jobs {
            sender.update_board(|board| board.set_labels(node, gpu_labels));
        }
        let (now, mut oldest) = (sender.clock.now(), Span::ZERO);
        let (mut counters, mut samples) =
            (counters.lock().unwrap_or_else(PoisonError::into_inner), Vec::new());
        for (readings, counter) in readings.into_iter().zip(counters.iter_mut()) {
            let energy = readings
                .iter()
                .find(|(id, _)| id.signal == Signal::Energy)
                .and_then(|(_, energy)| energy.clone().ok());
            *counter =
                energy.map(|energy| counter.filter(|known| known.0 == energy).unwrap_or((energy, now)));
            let age = counter.map_or(Span::ZERO, |(_, first_seen)| now - first_seen);
            let fresh_for = self.max_age.min(Span(age.0 + self.polling.stale_after.0));
            oldest = oldest.max(age);
            let sample = |(id, reading): (_, Reading)| {
                sample_with_note(id, reading.map(|value| (value, age)), now, fresh_for)
            };
            samples.extend(readings.into_iter().map(sample));
        }
        sender.send(samples);
        if oldest > self.max_age {
            let why = format!(
                "a GPU's energy counter has stood still for over {}; restart the exporter, or make `stale_after` longer than its collection interval",
                self.max_age
            );
            return Err(answer.fault(&why));
        }
        Ok(())
    }
}

/// A GPU's energy counter, and when that value was first seen. It rises with every collection, even on an idle GPU.
type EnergyCounter = (f64, Time);

/// Each GPU's readings, and the job labels.
type Page = (Vec<Vec<(SignalId, Reading)>>, Vec<GpuLabel>);

fn read(page: &str, node: &str, gpus: &[GpuId]) -> Result<Page, String> {
    static NAMES: LazyLock<HashSet<&str>> =
        LazyLock::new(|| FIELDS.iter().flat_map(|field| field.metrics).map(|metric| metric.name).collect());
    let mut lines = text::lines(page, |name| NAMES.contains(name))?;
    // In a pod, the exporter's host name differs from its node's, so it is used only if the page has several
    // hosts.
    let first_host = lines.first().map(|line| host(&line.series));
    if lines.iter().any(|line| Some(host(&line.series)) != first_host) {
        lines.retain(|line| names_node(host(&line.series), node));
    }
    if lines.is_empty() {
        return Err(format!("it has no GPU of {node}; check that the `url` is that of its dcgm-exporter"));
    }
    let mut by_gpu: Vec<Vec<&Line>> = vec![Vec::new(); gpus.len()];
    for line in &lines {
        let index =
            line.series.label("gpu").parse::<usize>().ok().filter(|&index| index < gpus.len()).ok_or_else(
                || {
                    format!(
                        "it has a GPU `{:.20}`, and the site file gives {node} only {}; correct `gpus`",
                        line.series.label("gpu"),
                        gpus.len()
                    )
                },
            )?;
        by_gpu[index].push(line);
    }
    let (mut readings, mut gpu_labels) = (Vec::new(), Vec::new());
    for (&gpu, own) in gpus.iter().zip(&by_gpu) {
        readings.push(
            FIELDS
                .iter()
                .filter_map(|field| Some((field.signal.of(gpu), reading(field, own, &lines)?)))
                .collect(),
        );
        let alike = own.chunk_by(|a, b| Arc::ptr_eq(&a.series.labels, &b.series.labels));
        let labels: BTreeSet<_> = alike.filter_map(|lines| job_label(&lines[0].series)).collect();
        // A GPU that several jobs share is attributed to none of them.
        gpu_labels.extend(labels.first().filter(|_| labels.len() == 1).map(|label| (label.clone(), gpu)));
    }
    Ok((readings, gpu_labels))
}

/// Returns the highest value of a field, since one GPU has a series for each job and each MIG instance on it.
fn reading(field: &Field, own: &[&Line], all: &[Line]) -> Option<Reading> {
    let counts = |line: &&&Line| !field.is_per_instance || line.series.label("GPU_I_ID").is_empty();
    let highest = |metric: &Metric| {
        own.iter()
            .filter(|line| line.series.name == metric.name)
            .filter(counts)
            .map(|line| line.value)
            .reduce(f64::max)
            .map(|raw| (*metric, raw))
    };
    let blank = || (Fault::NotAvailable, "DCGM could not read it; see whether the GPU is failing".into());
    let is_exported =
        || all.iter().any(|line| field.metrics.iter().any(|metric| line.series.name == metric.name));
    match field.metrics.iter().find_map(highest) {
        Some((_, raw)) if field.is_absent(raw) => None,
        Some((metric, raw)) => Some(metric.value(raw).ok_or_else(blank)),
        None if !ALWAYS_EXPORTED.contains(&field.signal) => None,
        None if own.is_empty() => Some(Err((Fault::Lost, "its exporter does not list this GPU".into()))),
        // The exporter leaves out a value that DCGM could not read.
        None if is_exported() => Some(Err(blank())),
        None => {
            let why = format!(
                "no GPU gives {}; if it is among the exporter's counters, see its log",
                field.metrics[0].name
            );
            Some(Err((Fault::Unsupported, why)))
        }
    }
}

fn host<'a>(series: &'a Series) -> &'a str {
    Some(series.label("Hostname")).filter(|name| !name.is_empty()).unwrap_or(series.label("hostname"))
}

fn names_node(host: &str, node: &str) -> bool {
    host.strip_prefix(node).is_some_and(|domain| domain.is_empty() || domain.starts_with('.'))
}

fn job_label(series: &Series) -> Option<String> {
    let label = match ["hpc_job", "namespace", "pod"].map(|name| series.label(name)) {
        ["", _, ""] => return None,
        ["", namespace, pod] => format!("{namespace}/{pod}"),
        [job, ..] => job.into(),
    };
    (label.len() <= MAX_LABEL_LENGTH).then(|| printable(&label))
}

impl Source for Config {
    fn points(&self, _: &Site) -> Vec<Point> {
        let point = |gpu, signal: Signal| {
            if ALWAYS_EXPORTED.contains(&signal) {
                Point::plain(signal.of(gpu))
            } else {
                Point::optional(signal.of(gpu))
            }
        };
        self.gpus.iter().flat_map(|&gpu| FIELDS.map(|field| point(gpu, field.signal))).collect()
    }

    /// This source only reads.
    fn write_addresses(&self, _: &Site) -> Vec<(SignalId, String)> {
        Vec::new()
    }

    fn start(&self, site: Arc<Site>, sender: SampleSender, _: &mut SharedConnections) -> Task {
        Box::pin(self.clone().run(site, sender))
    }

    fn warnings(&self) -> Vec<String> {
        self.nodes.iter().take(1).flat_map(|(_, url)| self.web.warnings(url)).collect()
    }
}
