//! The site file's `publish`: the daemon's results as retained MQTT messages.

use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use schemars::JsonSchema;
use serde::Deserialize;
use unstrand_model::entity::Entity;
use unstrand_model::problem::{KeyPath, Problem};
use unstrand_model::signal::Signal;
use unstrand_model::site::Site;
use unstrand_model::yaml::{Raw, Scalar};

use crate::access::{Access, Secret, Tls};
use crate::agent::{resolve_prefix, topic};
use crate::latest_queue::LatestQueue;
use crate::mqtt::session::{Broker, News, Session};
use crate::{Clock, Inbox};

/// Its name among the sources, where its health is shown.
pub(crate) const ID: &str = "publish";

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct File {
    address: String,
    username: Option<Scalar>,
    password: Option<Secret>,
    tls: Option<Tls>,
    prefix: Option<Scalar>,
}

/// Each with the last level of its topic.
type Documents = Vec<(&'static str, String)>;

#[derive(Clone)]
pub struct Publisher {
    broker: Broker,
    prefix: String,
    site: String,
    latest: Arc<Mutex<Documents>>,
    bell: LatestQueue<()>,
}

impl Publisher {
    pub fn schema(schemas: &mut schemars::SchemaGenerator) -> schemars::Schema {
        File::json_schema(schemas)
    }

    pub fn from_yaml(raw: &Raw, site: &Site, site_path: &Path) -> Result<Self, Problem> {
        let at = &KeyPath::default().key(ID);
        let File { address, username, password, tls, prefix } = raw.parse(at)?;
        let prefix = resolve_prefix(prefix, at)?;
        Ok(Self {
            broker: Broker::new(&address, Access { username, password, token: None, tls }, site_path, at)?,
            // No node is called `site`, so these topics are no agent's.
            prefix: format!("{prefix}/site"),
            site: site.name.clone(),
            latest: Arc::default(),
            bell: LatestQueue::new(),
        })
    }

    pub fn warnings(&self) -> impl Iterator<Item = String> {
        self.broker.warnings().into_iter().map(|warning| format!("{ID}: {warning}"))
    }

    /// They are sent again on every new connection, since a broker may forget them.
    pub fn publish(&self, documents: Documents) {
        *self.latest.lock().unwrap_or_else(PoisonError::into_inner) = documents;
        self.ring();
    }

    fn ring(&self) {
        self.bell.put(Signal::Power.of(Entity::Site), ());
    }

    /// The broker publishes `farewell` on the topic that ends in `status` once we are gone.
    pub async fn run(self, farewell: String, inbox: Inbox, clock: Clock) {
        let (sender, topic) = (inbox.sender(ID, clock), |leaf| topic(&self.prefix, &self.site, leaf));
        let session = Session {
            broker: &self.broker,
            topics: Vec::new(),
            outgoing: Some(&self.bell),
            encode: |()| {
                let latest = self.latest.lock().unwrap_or_else(PoisonError::into_inner).clone();
                Vec::from_iter(latest.into_iter().map(|(leaf, payload)| (topic(leaf), payload)))
            },
            will: Some((topic("status"), farewell)),
        };
        let stay = session.run(|news| match news {
            News::Up => {
                sender.up();
                self.ring();
            }
            News::Down(why) => sender.down(why),
            News::Message(_) | News::Refused(_) => {}
        });
        stay.await;
    }
}
