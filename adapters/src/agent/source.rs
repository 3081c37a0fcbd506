//! The `agents` source: it hears each node's agent, and passes orders on to it.

use std::collections::HashMap;

use indexmap::IndexMap;
use serde::Deserialize;
use unstrand_controller::act::Route;
use unstrand_controller::agent::AgentStatus;
use unstrand_controller::entity::{EntityKind, GpuId, NodeId};
use unstrand_controller::input::{Command, Fault, Sample};
use unstrand_controller::problem::{KeyPath, Problem};
use unstrand_controller::signal::Signal;
use unstrand_controller::site::{Site, id_ranges};
use unstrand_controller::time::Span;
use unstrand_controller::yaml::{Scalar, Scalars};

use super::{LARGEST_MESSAGE, Reading, Report, USUAL_PREFIX, topic};
use crate::address::Address;
use crate::inbox::Outlet;
use crate::mqtt::exact_topic;
use crate::mqtt::session::{News, Session};
use crate::nvml::fields::SIGNALS;
use crate::{Point, nvml};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct File {
    address: String,
    nodes: Option<Scalars>,
    prefix: Option<Scalar>,
    stale_after: Option<Span>,
}

#[derive(Clone)]
pub(crate) struct Config {
    address: Address,
    stale_after: Span,
    /// By the topic of their status.
    nodes: IndexMap<String, (NodeId, Vec<GpuId>)>,
    order_topics: HashMap<NodeId, String>,
}

impl File {
    pub fn resolve(self, site: &Site, at: &KeyPath) -> Result<Config, Problem> {
        let prefix =
            self.prefix.map_or(Ok(USUAL_PREFIX.into()), |prefix| exact_topic(prefix, "prefix", at))?;
        let find = |Scalars(patterns)| -> Result<Vec<NodeId>, String> {
            let names = id_ranges::expand_list(&patterns.join(","))?;
            names.iter().map(|name| Ok(NodeId::new(site.find(name, &[EntityKind::Node])?.index()))).collect()
        };
        let mut nodes = self
            .nodes
            .map_or(Ok(site.node_ids().collect()), find)
            .map_err(|why| at.key("nodes").problem(why))?;
        nodes.retain(|&node| !site[node].gpus.is_empty());
        if nodes.is_empty() {
            return Err(at.problem("there is no node with GPUs for its agents; add `nodes` to the site"));
        }
        Ok(Config {
            address: Address::parse(&self.address, 1883, at)?,
            stale_after: self.stale_after.unwrap_or(Span::seconds(5)),
            nodes: nodes
                .iter()
                .map(|&id| (topic(&prefix, &site[id].id, "status"), (id, site[id].gpus.clone())))
                .collect(),
            order_topics: nodes.iter().map(|&id| (id, topic(&prefix, &site[id].id, "order"))).collect(),
        })
    }
}

impl Config {
    pub fn points(&self) -> Vec<Point> {
        self.nodes
            .values()
            .flat_map(|(_, gpus)| gpus)
            .flat_map(|&gpu| nvml::points_of(gpu, Some(Route::Agent)))
            .collect()
    }

    /// Every point of these GPUs is bad for the same reason.
    fn fail(&self, gpus: &[GpuId], fault: Fault, why: &str, outlet: &Outlet) {
        let (time, fresh_for) = (outlet.clock.now(), self.stale_after);
        let points = gpus.iter().flat_map(|&gpu| SIGNALS.map(|signal| signal.of(gpu)));
        outlet.send(
            points
                .map(|signal| (Sample { signal, time, value: Err(fault), fresh_for }, Some(why.to_owned()))),
        );
    }

    fn take(&self, report: Report, node: NodeId, gpus: &[GpuId], outlet: &Outlet) {
        let (time, fresh_for) = (outlet.clock.now(), self.stale_after);
        let samples = gpus.iter().zip(&report.gpus).flat_map(|(&gpu, told)| {
            SIGNALS.map(|signal| {
                let (value, note) = match told.readings.get(signal.name()) {
                    Some(&Reading::Value(value)) => (Ok(value), None),
                    Some(Reading::Trouble(why)) => (Err(Fault::Lost), Some(why.clone())),
                    None => (Err(Fault::Unsupported), None),
                };
                (Sample { signal: signal.of(gpu), time, value, fresh_for }, note)
            })
        });
        outlet.send(samples);
        for (&gpu, why) in
            gpus.iter().zip(&report.gpus).filter_map(|(gpu, told)| Some((gpu, told.refusal.as_ref()?)))
        {
            outlet.refuse(Signal::PowerCap.of(gpu), why);
        }
        outlet.hear(node, report.status);
    }
}

pub(crate) async fn listen(config: Config, outlet: Outlet) {
    let session = Session {
        address: &config.address,
        topics: config.nodes.keys().map(String::as_str).collect(),
        outgoing: outlet.mailbox.as_ref(),
        encode: |command| {
            let Command::Agent { node, order } = command else { return None };
            Some((config.order_topics.get(&node)?.clone(), serde_json::to_string(&order).ok()?))
        },
    };
    let mut latest: HashMap<NodeId, AgentStatus> = HashMap::new();
    let listen = session.run(|news| match news {
        News::Up => outlet.up(),
        News::Down(why) => outlet.down(why),
        News::Refused(topic) => {
            let why = format!("the broker refused the subscription to {topic}; check its access rules");
            config
                .nodes
                .get(topic)
                .into_iter()
                .for_each(|(_, gpus)| config.fail(gpus, Fault::Refused, &why, &outlet));
        }
        News::Message(publish) => {
            let Some((node, gpus)) = config.nodes.get(&publish.topic).filter(|_| !publish.retain) else {
                return;
            };
            match parse(&publish.payload, gpus.len()) {
                // A repeat, or one that was overtaken, would pass for a fresh reading.
                Ok(Report { status, .. })
                    if latest.get(node).is_some_and(|last| {
                        last.boot == status.boot && last.uptime_ms >= status.uptime_ms
                    }) => {}
                Ok(report) => {
                    latest.insert(*node, report.status);
                    config.take(report, *node, gpus, &outlet);
                }
                Err(why) => config.fail(gpus, Fault::Unreadable, &why, &outlet),
            }
        }
    });
    listen.await;
}

fn parse(payload: &[u8], gpus: usize) -> Result<Report, String> {
    if payload.len() > LARGEST_MESSAGE {
        return Err("its agent's message is past the limit of 1 MiB".into());
    }
    let report: Report =
        serde_json::from_slice(payload).map_err(|cause| format!("the message is not an agent's: {cause}"))?;
    match report.gpus.len() {
        found if found == gpus => Ok(report),
        found => Err(format!(
            "its agent has {found} GPUs, and the site file lists {gpus}; correct `gpus`, or look for a lost GPU"
        )),
    }
}
