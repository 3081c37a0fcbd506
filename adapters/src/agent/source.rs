//! The `agents` source: it hears each node's agent, and passes orders on to it.

use std::path::Path;
use std::sync::Arc;

use foldhash::{HashMap, HashMapExt};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::task::JoinSet;
use unstrand_model::entity::{EntityKind, GpuId, NodeId};
use unstrand_model::message::{Command, Fault, Sample};
use unstrand_model::problem::{KeyPath, Problem};
use unstrand_model::signal::{Signal, SignalId};
use unstrand_model::site::{Site, id_ranges};
use unstrand_model::time::{Span, Time};
use unstrand_model::wiring::Route;
use unstrand_model::yaml::{Scalar, Scalars};

use super::heard::Heard;
use super::report::{Reading, Readings, Report};
use super::seal::{self, Seal, site_key};
use super::{MAX_MESSAGE_BYTES, resolve_prefix, topic};
use crate::access::{Access, Secret, Tls};
use crate::backoff::Backoff;
use crate::inbox::SampleSender;
use crate::latest_queue::LatestQueue;
use crate::mqtt::session::{Broker, News, Session, refusal};
use crate::nvml;
use crate::nvml::fields::SIGNALS;
use crate::point::Point;
use crate::source::{SharedConnections, Source, Task};

/// What a GPU does not offer stays so, and telling it with every report would make a third of all samples.
const LACKS_TOLD_EVERY: Span = Span::minutes(1);
/// By node: when that was last done, after how many readings that report had.
type LacksTold = HashMap<NodeId, (usize, Time)>;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct File {
    address: String,
    username: Option<Scalar>,
    password: Option<Secret>,
    tls: Option<Tls>,
    key: Option<Secret>,
    nodes: Option<Scalars>,
    prefix: Option<Scalar>,
    stale_after: Option<Span>,
}

#[derive(Clone)]
pub(crate) struct Config {
    pub broker: Broker,
    /// Without it, agents are only heard.
    key: Option<Secret>,
    stale_after: Span,
    /// By the topic of their status.
    nodes: IndexMap<String, (NodeId, Vec<GpuId>)>,
    order_topics: HashMap<NodeId, String>,
}

impl File {
    pub fn resolve(self, site: &Site, site_path: &Path, at: &KeyPath) -> Result<Config, Problem> {
        let prefix = resolve_prefix(self.prefix, at)?;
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
        let access = Access { username: self.username, password: self.password, token: None, tls: self.tls };
        Ok(Config {
            broker: Broker::new(&self.address, access, site_path, at)?,
            key: self.key.map(|key| key.beside(site_path)),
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
    /// None without a key. With one, it waits until that can be read.
    async fn seals(&self, site: &Site, sender: &SampleSender) -> HashMap<NodeId, Seal> {
        let mut backoff = Backoff::default();
        loop {
            match self.key.as_ref().map(site_key) {
                None => return HashMap::new(),
                Some(Ok(key)) => {
                    return self
                        .order_topics
                        .keys()
                        .map(|&node| (node, Seal::new(&key, &site[node].id)))
                        .collect();
                }
                Some(Err(why)) => sender.down(why),
            }
            backoff.wait().await;
        }
    }

    /// Every point of these GPUs is bad for the same reason.
    fn fail(&self, gpus: &[GpuId], fault: Fault, why: &str, sender: &SampleSender) {
        let points = gpus.iter().flat_map(|&gpu| SIGNALS.map(|signal| signal.of(gpu)));
        sender.send_now(self.stale_after, points.map(|signal| (signal, Err((fault, why.into())))));
    }

    fn take(
        &self,
        report: Report,
        node: NodeId,
        gpus: &[GpuId],
        lacks: &mut LacksTold,
        sender: &SampleSender,
    ) {
        let (time, fresh_for) = (sender.clock.now(), self.stale_after);
        let count = report.gpus.iter().map(|gpu| gpu.readings.0.len()).sum();
        let is_due =
            lacks.get(&node).is_none_or(|&(before, told)| before != count || time - told >= LACKS_TOLD_EVERY);
        lacks.extend(is_due.then_some((node, (count, time))));
        let samples = gpus.iter().zip(&report.gpus).flat_map(|(&gpu, told)| {
            let Readings(told) = &told.readings;
            let lacking =
                SIGNALS.into_iter().filter(move |&signal| is_due && told.iter().all(|each| each.0 != signal));
            let readings = told.iter().map(|(signal, reading)| match reading {
                Reading::Value(value) => (*signal, Ok(*value), None),
                Reading::Trouble(why) => (*signal, Err(Fault::Lost), Some(why.clone())),
            });
            let all = readings
                .filter(|(signal, ..)| SIGNALS.contains(signal))
                .chain(lacking.map(|signal| (signal, Err(Fault::Unsupported), None)));
            all.map(move |(signal, value, note)| {
                (Sample { signal: signal.of(gpu), time, value, fresh_for }, note)
            })
        });
        sender.send(samples);
        for (&gpu, why) in
            gpus.iter().zip(&report.gpus).filter_map(|(gpu, told)| Some((gpu, told.refusal.as_ref()?)))
        {
            sender.refuse(Signal::PowerCap.of(gpu), why);
        }
        sender.hear(node, report.status);
    }
}

pub(crate) async fn listen(config: Config, site: Arc<Site>, sender: SampleSender) {
    let seals = Arc::new(config.seals(&site, &sender).await);
    let (topics, mut order_task) = (config.nodes.keys().map(String::as_str).collect(), JoinSet::new());
    if let Some(queue) = sender.queue.clone() {
        order_task.spawn(send_orders(
            config.broker.clone(),
            config.order_topics.clone(),
            seals.clone(),
            queue,
        ));
    }
    let session = Session {
        broker: &config.broker,
        will: None,
        topics,
        outgoing: None::<&crate::latest_queue::LatestQueue<()>>,
        encode: |()| None,
    };
    let (mut latest, mut lacks) = (HashMap::<NodeId, Heard>::new(), LacksTold::new());
    let listen = session.run(|news| match news {
        News::Up => {
            lacks.clear();
            sender.up();
        }
        News::Down(why) => sender.down(why),
        News::Refused(topic) => {
            let why = refusal(topic);
            config
                .nodes
                .get(topic)
                .into_iter()
                .for_each(|(_, gpus)| config.fail(gpus, Fault::Refused, &why, &sender));
        }
        News::Message(publish) => {
            let Some((node, gpus)) = config.nodes.get(&publish.topic).filter(|_| !publish.retain) else {
                return;
            };
            if seals.get(node).is_some_and(|seal| !seal.is_on(&publish.topic, &publish.payload)) {
                // While the true agent speaks, a forgery must not even spoil its readings.
                if latest
                    .get(node)
                    .is_none_or(|heard| heard.is_silent(sender.clock.now(), config.stale_after))
                {
                    lacks.remove(node);
                    config.fail(
                        gpus,
                        Fault::Distrusted,
                        "its report is not signed with our `key`; check its agent's --key-file",
                        &sender,
                    );
                }
                return;
            }
            match parse(&publish.payload, gpus.len()) {
                Ok(report)
                    if latest.entry(*node).or_default().admits(
                        report.status,
                        sender.clock.now(),
                        config.stale_after,
                    ) =>
                {
                    config.take(report, *node, gpus, &mut lacks, &sender);
                }
                Ok(_) => {}
                Err(why) => {
                    lacks.remove(node);
                    config.fail(gpus, Fault::Unreadable, &why, &sender);
                }
            }
        }
    });
    listen.await;
}

/// On a connection and a task of their own, so that none queues behind the reports of a large site.
async fn send_orders(
    broker: Broker,
    topics: HashMap<NodeId, String>,
    seals: Arc<HashMap<NodeId, Seal>>,
    queue: LatestQueue<Command>,
) {
    let encode = |command| {
        let Command::Agent { node, order } = command else { return None };
        seal::message(topics.get(&node)?.clone(), &order, Some(seals.get(&node)?))
    };
    // The other connection tells of the broker, and the read-back of orders that do not arrive.
    Session { broker: &broker, will: None, topics: Vec::new(), outgoing: Some(&queue), encode }
        .run(|_| {})
        .await;
}

fn parse(payload: &[u8], gpus: usize) -> Result<Report, String> {
    if payload.len() > MAX_MESSAGE_BYTES {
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

impl Source for Config {
    fn points(&self, _: &Site) -> Vec<Point> {
        self.nodes
            .values()
            .flat_map(|(_, gpus)| gpus)
            .flat_map(|&gpu| nvml::points_of(gpu, self.key.as_ref().map(|_| Route::Agent)))
            .collect()
    }

    /// Each node has a topic of its own, so no two points can share an address.
    fn write_addresses(&self, _: &Site) -> Vec<(SignalId, String)> {
        Vec::new()
    }

    fn start(&self, site: Arc<Site>, sender: SampleSender, _: &mut SharedConnections) -> Task {
        Box::pin(listen(self.clone(), site, sender))
    }

    fn warnings(&self) -> Vec<String> {
        self.broker
            .warnings()
            .into_iter()
            .chain(self.key.as_ref().and_then(|key| site_key(key).err()))
            .collect()
    }
}
