//! Kubernetes: its nodes and GPU pods, listed from its API server.

mod election;
mod lease;
mod pods;

use std::path::Path;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use unstrand_model::entity::Entity;
use unstrand_model::problem::{KeyPath, Problem};
use unstrand_model::signal::{Signal, SignalId};
use unstrand_model::site::Site;
use unstrand_model::text_file::MIB;
use unstrand_model::time::Span;
use unstrand_model::yaml::Scalars;

pub use self::election::{Election, LeaseRole};
pub use self::lease::Standby;
use self::pods::Metadata;
pub use self::pods::Pod;
use crate::access::{Access, Secret, Tls};
use crate::inbox::SampleSender;
use crate::point::Point;
use crate::polling::Polling;
use crate::source::{SharedConnections, Source, Task};
use crate::web::{self, Url, Web, parse_url};

const PAGE_SIZE: &str = "500";
const MAX_PAGE_BYTES: u64 = 128 * MIB;
const MAX_PAGES: usize = 2000;
const SERVICE_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
const IN_CLUSTER: &str = "https://kubernetes.default.svc";
pub const DEFAULT_RESOURCE: &str = "nvidia.com/gpu";

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct File {
    url: Option<String>,
    token: Option<Secret>,
    tls: Option<Tls>,
    every: Option<Span>,
    stale_after: Option<Span>,
    timeout: Option<Span>,
    gpu_resource: Option<String>,
    job_labels: Option<Scalars>,
}

#[derive(Clone)]
pub struct Kubernetes {
    web: Web,
    url: Url,
    polling: Polling,
    pub gpu_resource: String,
    /// The labels that make several pods one job.
    job_labels: Vec<String>,
}

#[derive(Deserialize)]
struct Page<T> {
    metadata: Continuation,
    items: Vec<T>,
}

#[derive(Deserialize)]
struct Continuation {
    r#continue: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Node {
    metadata: Metadata,
    spec: NodeSpec,
    status: NodeStatus,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeSpec {
    unschedulable: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeStatus {
    conditions: Vec<Condition>,
}

#[derive(Deserialize)]
struct Condition {
    r#type: String,
    status: String,
}

/// Without a `url`, this uses the API server of the cluster in which we run, with our pod's service account.
fn api_server(
    url: Option<String>,
    mut access: Access,
    site_path: &Path,
    at: &KeyPath,
) -> Result<(Url, Access), Problem> {
    if url.is_none() {
        let account = Path::new(SERVICE_ACCOUNT);
        access.token.get_or_insert(Secret::File(account.join("token")));
        access.tls.get_or_insert(Tls { ca: Some(account.join("ca.crt")), ..Tls::default() });
    }
    let access = access.resolve(site_path, at)?;
    Ok((parse_url(url.as_deref().unwrap_or(IN_CLUSTER), &access, at)?, access))
}

impl File {
    pub fn resolve(self, _: &Site, site_path: &Path, at: &KeyPath) -> Result<Kubernetes, Problem> {
        let (url, access) = api_server(
            self.url,
            Access { token: self.token, tls: self.tls, ..Access::default() },
            site_path,
            at,
        )?;
        Ok(Kubernetes {
            url,
            web: Web::new(access, self.timeout.unwrap_or(Span::seconds(30)), MAX_PAGE_BYTES),
            polling: Polling::new(self.every.unwrap_or(Span::seconds(15)), self.stale_after, at)?,
            gpu_resource: self.gpu_resource.unwrap_or(DEFAULT_RESOURCE.into()),
            job_labels: self
                .job_labels
                .map_or_else(|| pods::JOB_LABELS.map(Into::into).into(), |labels| labels.0),
        })
    }
}

impl Kubernetes {
    pub(crate) async fn run(self, site: Arc<Site>, sender: SampleSender) {
        sender.poll(self.polling.every, || self.poll(&site, &sender)).await;
    }

    async fn poll(&self, site: &Site, sender: &SampleSender) -> Result<(), String> {
        let drained = |node: Node| {
            let entity =
                site.entity(&node.metadata.name).filter(|entity| matches!(entity, Entity::Node(_)))?;
            let is_unready =
                node.status.conditions.iter().any(|each| each.r#type == "Ready" && each.status != "True");
            Some((Signal::Drained.of(entity), Ok(f64::from(node.spec.unschedulable || is_unready))))
        };
        let nodes = self.list("nodes", "", drained).await?;
        if nodes.is_empty() && !site.nodes.is_empty() {
            return Err("none of the cluster's nodes is in the site file; use their names as ids".into());
        }
        sender.send_now(self.polling.stale_after, nodes);
        let with_gpus = |pod: Pod| (pod.gpus(&self.gpu_resource) > 0).then_some(pod);
        let pods = self.list("pods", "status.phase!=Succeeded,status.phase!=Failed", with_gpus).await?;
        let jobs = pods::jobs(&pods, &self.gpu_resource, &self.job_labels, site);
        sender.update_board(|board| board.list(&sender.source, jobs));
        Ok(())
    }

    async fn list<T: DeserializeOwned, Kept>(
        &self,
        resource: &str,
        selector: &str,
        keep: impl Fn(T) -> Option<Kept>,
    ) -> Result<Vec<Kept>, String> {
        let (mut kept, mut next) = (Vec::new(), String::new());
        for _ in 0..MAX_PAGES {
            let mut url = web::below(&self.url, &format!("/api/v1/{resource}"));
            url.query_pairs_mut().extend_pairs([
                ("limit", PAGE_SIZE),
                ("fieldSelector", selector),
                ("continue", &next),
            ]);
            let page: Page<T> = self.web.get(url).await?.json()?;
            kept.extend(page.items.into_iter().filter_map(&keep));
            next = page.metadata.r#continue.unwrap_or_default();
            if next.is_empty() {
                return Ok(kept);
            }
        }
        Err(format!("the cluster has more than the limit of {MAX_PAGES} pages of {PAGE_SIZE} {resource}"))
    }
}

impl Source for Kubernetes {
    fn points(&self, site: &Site) -> Vec<Point> {
        site.node_ids().map(|node| Point::optional(Signal::Drained.of(node))).collect()
    }

    /// This source only reads.
    fn write_addresses(&self, _: &Site) -> Vec<(SignalId, String)> {
        Vec::new()
    }

    fn start(&self, site: Arc<Site>, sender: SampleSender, _: &mut SharedConnections) -> Task {
        Box::pin(self.clone().run(site, sender))
    }

    fn warnings(&self) -> Vec<String> {
        self.web.warnings(&self.url)
    }
}
