//! Slurm, through its command-line tools. Their text formats are stable across versions, unlike its JSON.

mod programs;
mod queue;
pub mod resources;
pub(crate) mod states;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use unstrand_model::entity::Entity;
use unstrand_model::problem::{KeyPath, Problem, beside};
use unstrand_model::signal::{Signal, SignalId};
use unstrand_model::site::Site;
use unstrand_model::time::Span;
use unstrand_model::yaml::Scalars;

use self::programs::Programs;
use crate::inbox::SampleSender;
use crate::point::Point;
use crate::polling::Polling;
use crate::source::{SharedConnections, Source, Task};

/// A command line has room for this many names.
const NODES_PER_UPDATE: usize = 500;
/// The topology plugins that do not model the network fabric.
const FLAT_TOPOLOGIES: [&str; 4] = ["topology/none", "topology/default", "topology/flat", "(null)"];
/// The prefixes of the states in which a node is not open to ordinary jobs.
const CLOSED_STATES: [&str; 9] =
    ["down", "drain", "fail", "maint", "inval", "future", "reboot", "reserved", "blocked"];

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct File {
    programs: Option<PathBuf>,
    conf: Option<PathBuf>,
    every: Option<Span>,
    stale_after: Option<Span>,
    timeout: Option<Span>,
    #[serde(default)]
    priorities: IndexMap<String, i32>,
    #[serde(default)]
    not_training: Scalars,
    #[serde(default)]
    override_topology: bool,
}

#[derive(Clone)]
pub struct Slurm {
    programs: Programs,
    polling: Polling,
    classes: queue::Classes,
    overrides_topology: bool,
}

struct Node {
    weight: u32,
    is_closed: bool,
}

impl File {
    pub fn resolve(self, _: &Site, site_path: &Path, at: &KeyPath) -> Result<Slurm, Problem> {
        let [folder, conf] = [self.programs, self.conf].map(|path| Some(beside(site_path, &path?)));
        Ok(Slurm {
            programs: Programs { folder, conf, timeout: self.timeout.unwrap_or(Span::seconds(20)) },
            polling: Polling::new(self.every.unwrap_or(Span::seconds(30)), self.stale_after, at)?,
            classes: queue::Classes { priorities: self.priorities, not_training: self.not_training.0 },
            overrides_topology: self.override_topology,
        })
    }
}

impl Slurm {
    pub fn every(&self) -> Span {
        self.polling.every
    }

    pub(crate) async fn run(self, site: Arc<Site>, sender: SampleSender) {
        sender.poll(self.polling.every, || self.poll(&site, &sender)).await;
    }

    async fn poll(&self, site: &Site, sender: &SampleSender) -> Result<(), String> {
        let nodes = self.nodes().await?;
        let drained = nodes.iter().filter_map(|(name, node)| match site.entity(name)? {
            entity @ Entity::Node(_) => Some((Signal::Drained.of(entity), Ok(f64::from(node.is_closed)))),
            _ => None,
        });
        let drained: Vec<_> = drained.collect();
        if drained.is_empty() && !site.nodes.is_empty() {
            let example = nodes.keys().next().map_or("", String::as_str);
            return Err(format!(
                "none of Slurm's nodes, such as `{example}`, is in the site file; use the same ids"
            ));
        }
        sender.send_now(self.polling.stale_after, drained);
        let listing = self
            .programs
            .run("squeue", &["--all", "--array", "--noheader", "--states=all", &format(&queue::FIELDS)])
            .await?;
        let jobs = queue::jobs(&listing, &self.classes, site)?;
        sender.update_board(|board| board.list(&sender.source, jobs));
        Ok(())
    }

    async fn nodes(&self) -> Result<BTreeMap<String, Node>, String> {
        let fields = format(&["NodeList", "Weight", "StateLong"]);
        let listing = self.programs.run("sinfo", &["--all", "--Node", "--noheader", &fields]).await?;
        let node = |line| {
            let [name, weight, state] = cells(line)?;
            let is_closed = |part: &str| CLOSED_STATES.iter().any(|closed| part.starts_with(closed));
            let is_closed = state.ends_with(['*', '$']) || state.split('+').any(is_closed);
            Some((name.to_owned(), Node { weight: weight.parse().ok()?, is_closed }))
        };
        let lines = listing.lines().filter(|line| !line.trim().is_empty());
        lines.map(|line| node(line).ok_or_else(|| unexpected("sinfo", line))).collect()
    }

    pub async fn weights(&self) -> Result<BTreeMap<String, u32>, String> {
        Ok(self.nodes().await?.into_iter().map(|(name, node)| (name, node.weight)).collect())
    }

    /// `nodes` are Slurm's own node names, from [`Self::weights`].
    pub async fn set_weight(&self, nodes: &[String], weight: u32) -> Result<(), String> {
        for nodes in nodes.chunks(NODES_PER_UPDATE) {
            let (names, weight) = (format!("NodeName={}", nodes.join(",")), format!("Weight={weight}"));
            self.programs.run("scontrol", &["update", &names, &weight]).await?;
        }
        Ok(())
    }

    /// Returns the reason why node weights must not be changed, if there is one.
    pub async fn reason_not_to_write(&self) -> Result<Option<String>, String> {
        if self.overrides_topology {
            return Ok(None);
        }
        let config = self.programs.run("scontrol", &["show", "config"]).await?;
        let mut settings = config.lines().filter_map(|line| line.split_once('='));
        let (_, plugin) = settings.find(|(name, _)| name.trim() == "TopologyPlugin").ok_or(
            "`scontrol show config` names no TopologyPlugin; set `override_topology` if there is none",
        )?;
        // Since Slurm 25.05, a topology.yaml needs no plugin. Without any topology this command may fail.
        let topology = self.programs.run("scontrol", &["show", "topology"]).await.unwrap_or_default();
        let is_flat = FLAT_TOPOLOGIES.contains(&plugin.trim())
            && !["SwitchName=", "BlockName="].iter().any(|key| topology.contains(key));
        Ok((!is_flat).then(|| "placement is only advised, since weights would override Slurm's topology; `override_topology: true` allows that".into()))
    }
}

/// The `--Format` option that prints each field at its natural width, followed by `|`.
fn format(fields: &[&str]) -> String {
    format!("--Format={}", fields.iter().map(|field| format!("{field}:|")).collect::<Vec<_>>().join(","))
}

/// Splits a line into cells. Slurm's `N/A` and `(null)` become empty cells.
fn cells<const N: usize>(line: &str) -> Option<[&str; N]> {
    let cells = line.trim_end().strip_suffix('|')?.splitn(N, '|').map(str::trim);
    let cells: Vec<_> = cells.map(|cell| if ["N/A", "(null)"].contains(&cell) { "" } else { cell }).collect();
    cells.try_into().ok()
}

fn unexpected(program: &str, line: &str) -> String {
    format!("{program} printed `{line:.200}`, which is not the format asked for; check `programs`")
}

impl Source for Slurm {
    fn points(&self, site: &Site) -> Vec<Point> {
        site.node_ids().map(|node| Point::optional(Signal::Drained.of(node))).collect()
    }

    /// Node weights are not points.
    fn write_addresses(&self, _: &Site) -> Vec<(SignalId, String)> {
        Vec::new()
    }

    fn start(&self, site: Arc<Site>, sender: SampleSender, _: &mut SharedConnections) -> Task {
        Box::pin(self.clone().run(site, sender))
    }
}
