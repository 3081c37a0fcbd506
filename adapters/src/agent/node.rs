//! The agent on a GPU node. It enforces its caps even when the controller or the broker is unreachable.

use std::time::Duration;

use tokio::sync::mpsc;
use unstrand_model::agent::CapOrder;
use unstrand_model::problem::KeyPath;
use unstrand_model::time::Span;
use unstrand_model::yaml::Scalar;

use super::caps::{CapLoop, CapSettings, WarningLog};
use super::report::Report;
use super::signing::{self, Signer};
use super::{MAX_MESSAGE_BYTES, topic};
use crate::access::Secret;
use crate::latest_queue::LatestQueue;
use crate::mqtt::exact_topic;
use crate::mqtt::session::{Broker, Session, SessionEvent, refusal};

/// The default report interval. Leases are renewed on each status report, so `measured` mode needs this rate.
const DEFAULT_EVERY: Span = Span::seconds(1);
const MAX_QUEUED_ORDERS: usize = 16;

pub struct NodeAgent {
    node: String,
    broker: Broker,
    prefix: String,
    /// Without a key, the agent accepts no orders.
    signer: Option<Signer>,
    pub every: Span,
}

impl NodeAgent {
    pub fn new(node: &str, broker: Broker, prefix: &str, key: Option<&Secret>) -> Result<Self, String> {
        let at = KeyPath::default();
        Ok(Self {
            node: node.into(),
            broker,
            signer: key.map(Secret::read_strong).transpose()?.map(|key| Signer::new(&key, node)),
            prefix: exact_topic(Scalar(prefix.into()), "--prefix", &at).map_err(|problem| problem.message)?,
            every: DEFAULT_EVERY,
        })
    }

    /// Runs until `stop`, and then lowers every cap that is above the safe cap. The starting caps have been
    /// set by the time `on_round` is first called.
    pub async fn run(
        self,
        caps: &CapSettings,
        stop: impl Future<Output = ()>,
        mut on_round: impl FnMut(),
    ) -> anyhow::Result<()> {
        tokio::pin!(stop);
        let mut cap_loop = tokio::select! {
            () = &mut stop => return Ok(()),
            started = CapLoop::start(caps) => started?,
        };
        tracing::info!(
            node = self.node,
            gpus = cap_loop.gpus.len(),
            safe_cap = caps.safe_cap,
            "agent started"
        );
        if caps.safe_cap.is_some() && self.signer.is_none() {
            tracing::warn!("without --key-file it keeps the safe cap, and takes no orders");
        }

        let (reports, (arrivals, mut orders)) = (LatestQueue::new(), mpsc::channel(MAX_QUEUED_ORDERS));
        let enforce = async {
            loop {
                let next = cap_loop.uptime().0 + self.every.0;
                reports.put((), cap_loop.round().await);
                on_round();
                let wake = cap_loop.agent.lease_end().map_or(next, |end| end.0.min(next));
                tokio::select! {
                    () = &mut stop => return,
                    () = tokio::time::sleep(Duration::from(Span(wake) - cap_loop.uptime())) => {}
                    () = cap_loop.await_caps(&mut orders) => {}
                }
            }
        };
        tokio::select! {
            () = enforce => {}
            () = self.run_mqtt(&reports, arrivals) => {}
        }
        cap_loop.agent.expire_lease();
        cap_loop.round().await;
        Ok(())
    }

    async fn run_mqtt(&self, reports: &LatestQueue<Report, ()>, orders: mpsc::Sender<CapOrder>) {
        let (own, mut warning_log) = (topic(&self.prefix, &self.node, "order"), WarningLog::default());
        let session = Session {
            broker: &self.broker,
            will: None,
            max_payload: MAX_MESSAGE_BYTES,
            topics: vec![&own],
            outgoing: Some(reports),
            encode: |report| {
                signing::message(topic(&self.prefix, &self.node, "status"), &report, self.signer.as_ref())
            },
        };
        let listen = session.run(|event| match event {
            SessionEvent::Up => {
                warning_log = WarningLog::default();
                tracing::info!("connected to the broker");
            }
            SessionEvent::Down(why) => warning_log.warn(why),
            SessionEvent::Refused(topic) => warning_log.warn(refusal(topic)),
            SessionEvent::Message(publish) if publish.payload.len() > MAX_MESSAGE_BYTES => {
                warning_log.warn("an order was past the limit of 1 MiB".into())
            }
            SessionEvent::Message(publish)
                if !self.signer.as_ref().is_some_and(|signer| signer.verifies(&own, &publish.payload)) =>
            {
                warning_log.warn("an order was rejected: it is not signed with this agent's key".into())
            }
            SessionEvent::Message(publish) => match serde_json::from_slice(&publish.payload) {
                Ok(order) => _ = orders.try_send(order),
                Err(cause) => warning_log.warn(format!("an order was unreadable: {cause}")),
            },
        });
        listen.await;
    }
}
