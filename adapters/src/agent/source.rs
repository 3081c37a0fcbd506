//! The `agents` source, which receives reports from each node's agent and sends it orders.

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

use super::replay::ReplayFilter;
use super::report::{Reading, Readings, Report};
use super::signing::{self, Signer, site_key};
use super::{MAX_MESSAGE_BYTES, resolve_prefix, topic};
use crate::access::{Access, Secret, Tls};
use crate::backoff::Backoff;
use crate::inbox::SampleSender;
use crate::latest_queue::LatestQueue;
use crate::mqtt::session::{Broker, Session, SessionEvent, refusal};
use crate::nvml;
use crate::nvml::fields::SIGNALS;
use crate::point::Point;
use crate::source::{SharedConnections, Source, Task};

/// How often unsupported signals are reported. They do not change, and repeating them with every agent report
/// would make up a third of all samples.
const UNSUPPORTED_INTERVAL: Span = Span::minutes(1);
/// For each node, the number of readings in the report for which unsupported signals were last sent, and
/// when.
type UnsupportedSent = HashMap<NodeId, (usize, Time)>;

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
    /// Without a key, the source only receives reports and sends no orders.
    key: Option<Secret>,
    stale_after: Span,
    /// The nodes and their GPUs, by status topic.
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
    /// One signer for each node, or none if there is no key. Retries until the key can be read.
    async fn signers(&self, site: &Site, sender: &SampleSender) -> HashMap<NodeId, Signer> {
        let mut backoff = Backoff::default();
        loop {
            match self.key.as_ref().map(site_key) {
                None => return HashMap::new(),
                Some(Ok(key)) => {
                    return self
                        .order_topics
                        .keys()
                        .map(|&node| (node, Signer::new(&key, &site[node].id)))
                        .collect();
                }
                Some(Err(why)) => sender.down(why),
            }
            backoff.wait().await;
        }
    }

    /// Marks every point of these GPUs as bad for the same reason.
    fn fail(&self, gpus: &[GpuId], fault: Fault, why: &str, sender: &SampleSender) {
        let points = gpus.iter().flat_map(|&gpu| SIGNALS.map(|signal| signal.of(gpu)));
        sender.send_now(self.stale_after, points.map(|signal| (signal, Err((fault, why.into())))));
    }

    fn take(
        &self,
        report: Report,
        node: NodeId,
        gpus: &[GpuId],
        unsupported_sent: &mut UnsupportedSent,
        sender: &SampleSender,
    ) {
        let (time, fresh_for) = (sender.clock.now(), self.stale_after);
        let count = report.gpus.iter().map(|gpu| gpu.readings.0.len()).sum();
        let is_due = unsupported_sent
            .get(&node)
            .is_none_or(|&(before, sent_at)| before != count || time - sent_at >= UNSUPPORTED_INTERVAL);
        unsupported_sent.extend(is_due.then_some((node, (count, time))));
        let samples = gpus.iter().zip(&report.gpus).flat_map(|(&gpu, reported)| {
            let Readings(reported) = &reported.readings;
            let unsupported = SIGNALS
                .into_iter()
                .filter(move |&signal| is_due && reported.iter().all(|each| each.0 != signal));
            let readings = reported.iter().map(|(signal, reading)| match reading {
                Reading::Value(value) => (*signal, Ok(*value), None),
                Reading::Trouble(why) => (*signal, Err(Fault::Lost), Some(why.clone())),
            });
            let all = readings
                .filter(|(signal, ..)| SIGNALS.contains(signal))
                .chain(unsupported.map(|signal| (signal, Err(Fault::Unsupported), None)));
            all.map(move |(signal, value, note)| {
                (Sample { signal: signal.of(gpu), time, value, fresh_for }, note)
            })
        });
        sender.send(samples);
        for (&gpu, why) in gpus
            .iter()
            .zip(&report.gpus)
            .filter_map(|(gpu, reported)| Some((gpu, reported.refusal.as_ref()?)))
        {
            sender.refuse(Signal::PowerCap.of(gpu), why);
        }
        sender.send_agent_status(node, report.status);
    }
}

pub(crate) async fn listen(config: Config, site: Arc<Site>, sender: SampleSender) {
    let signers = Arc::new(config.signers(&site, &sender).await);
    let (topics, mut order_task) = (config.nodes.keys().map(String::as_str).collect(), JoinSet::new());
    if let Some(queue) = sender.queue.clone() {
        order_task.spawn(send_orders(
            config.broker.clone(),
            config.order_topics.clone(),
            signers.clone(),
            queue,
        ));
    }
    let session = Session {
        broker: &config.broker,
        will: None,
        max_payload: MAX_MESSAGE_BYTES,
        topics,
        outgoing: None::<&crate::latest_queue::LatestQueue<()>>,
        encode: |()| None,
    };
    let (mut filters, mut unsupported_sent) =
        (HashMap::<NodeId, ReplayFilter>::new(), UnsupportedSent::new());
    let listen = session.run(|event| match event {
        SessionEvent::Up => {
            unsupported_sent.clear();
            sender.up();
        }
        SessionEvent::Down(why) => sender.down(why),
        SessionEvent::Refused(topic) => {
            let why = refusal(topic);
            config
                .nodes
                .get(topic)
                .into_iter()
                .for_each(|(_, gpus)| config.fail(gpus, Fault::Refused, &why, &sender));
        }
        SessionEvent::Message(publish) => {
            let Some((node, gpus)) = config.nodes.get(&publish.topic).filter(|_| !publish.retain) else {
                return;
            };
            if signers.get(node).is_some_and(|signer| !signer.verifies(&publish.topic, &publish.payload)) {
                // While the real agent is reporting, a forged message must not even mark its readings as bad.
                if filters
                    .get(node)
                    .is_none_or(|filter| filter.is_silent(sender.clock.now(), config.stale_after))
                {
                    unsupported_sent.remove(node);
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
                    if filters.entry(*node).or_default().admits(
                        report.status,
                        sender.clock.now(),
                        config.stale_after,
                    ) =>
                {
                    config.take(report, *node, gpus, &mut unsupported_sent, &sender);
                }
                Ok(_) => {}
                Err(why) => {
                    unsupported_sent.remove(node);
                    config.fail(gpus, Fault::Unreadable, &why, &sender);
                }
            }
        }
    });
    listen.await;
}

/// Orders have their own connection and task, so that they never queue behind the reports of a large site.
async fn send_orders(
    broker: Broker,
    topics: HashMap<NodeId, String>,
    signers: Arc<HashMap<NodeId, Signer>>,
    queue: LatestQueue<Command>,
) {
    let encode = |command| {
        let Command::Agent { node, order } = command else { return None };
        signing::message(topics.get(&node)?.clone(), &order, Some(signers.get(&node)?))
    };
    // Events are ignored here: the other connection reports broker failures, and read-back detects lost
    // orders.
    Session {
        broker: &broker,
        will: None,
        topics: Vec::new(),
        max_payload: 0,
        outgoing: Some(&queue),
        encode,
    }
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
