//! Kubernetes: its nodes and GPU pods, as its API server has them.

mod cache;
mod claims;
mod cluster;
mod connection;
mod election;
mod lease;
mod metadata;
mod nodes;
mod pods;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use tokio::sync::Mutex;
use unstrand_model::problem::{KeyPath, Problem, beside};
use unstrand_model::signal::{Signal, SignalId};
use unstrand_model::site::Site;
use unstrand_model::text_file::MIB;
use unstrand_model::time::Span;
use unstrand_model::yaml::Scalars;

use self::cluster::Cluster;
use self::connection::Connection;
pub use self::election::{Election, LeaseRole};
pub use self::lease::Standby;
use self::nodes::Division;
pub use self::pods::Pod;
use crate::access::{Access, Secret, Tls};
use crate::inbox::SampleSender;
use crate::point::Point;
use crate::polling::Polling;
use crate::source::{SharedConnections, Source, Task};
use crate::web::{Url, Web, parse_url};

const MAX_PAGE_BYTES: u64 = 128 * MIB;
const SERVICE_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
const IN_CLUSTER: &str = "https://kubernetes.default.svc";
pub const DEFAULT_RESOURCE: &str = "nvidia.com/gpu";

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct File {
    url: Option<String>,
    token: Option<Secret>,
    tls: Option<Tls>,
    kubeconfig: Option<PathBuf>,
    context: Option<String>,
    every: Option<Span>,
    stale_after: Option<Span>,
    timeout: Option<Span>,
    gpu_resource: Option<String>,
    job_labels: Option<Scalars>,
}

#[derive(Clone)]
pub struct Kubernetes {
    server: Connection,
    polling: Polling,
    pub gpu_resource: String,
    /// The labels that make several pods one job.
    job_labels: Vec<String>,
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
        let timeout = self.timeout.unwrap_or(Span::seconds(30));
        let server = match (self.kubeconfig, self.context) {
            (Some(_), _) if self.url.is_some() || self.token.is_some() || self.tls.is_some() => {
                return Err(at
                    .key("kubeconfig")
                    .problem("give `kubeconfig`, or `url`, `token` and `tls`, but not both"));
            }
            (Some(path), context) => Connection::Kubeconfig {
                path: beside(site_path, &path),
                context,
                timeout,
                client: Arc::default(),
            },
            (None, Some(_)) => return Err(at.key("context").problem("context: needs a `kubeconfig`")),
            (None, None) => {
                let access = Access { token: self.token, tls: self.tls, ..Access::default() };
                let (url, access) = api_server(self.url, access, site_path, at)?;
                Connection::Direct(Web::new(access, timeout, MAX_PAGE_BYTES).into(), url)
            }
        };
        Ok(Kubernetes {
            server,
            polling: Polling::new(self.every.unwrap_or(Span::seconds(15)), self.stale_after, at)?,
            gpu_resource: self.gpu_resource.unwrap_or(DEFAULT_RESOURCE.into()),
            job_labels: self
                .job_labels
                .map_or_else(|| cluster::JOB_LABELS.map(Into::into).into(), |labels| labels.0),
        })
    }
}

impl Kubernetes {
    pub(crate) async fn run(self, site: Arc<Site>, sender: SampleSender) {
        let cluster = Mutex::new(Cluster::new());
        sender
            .poll(self.polling.every, || async {
                self.poll(&mut *cluster.lock().await, &site, &sender).await
            })
            .await;
    }

    async fn poll(&self, cluster: &mut Cluster, site: &Site, sender: &SampleSender) -> Result<(), String> {
        let (server, resource) = (&self.server, &self.gpu_resource);
        let may_have_gpus =
            |pod: &Pod| pod.requested(resource, Division::NONE) > 0.0 || !pod.spec.resource_claims.is_empty();
        let (nodes, pods) = tokio::join!(
            cluster.nodes.update(server, |node| site.entity(&node.metadata.name).is_some()),
            cluster.pods.update(server, may_have_gpus)
        );
        nodes.and(pods)?;
        let closed = cluster.closed_nodes(site, resource);
        if closed.is_empty() && !site.nodes.is_empty() {
            return Err("none of the cluster's nodes is in the site file; use their names as ids".into());
        }
        let drained =
            closed.into_iter().map(|(node, is_closed)| (Signal::Drained.of(node), Ok(f64::from(is_closed))));
        sender.send_now(self.polling.stale_after, drained);
        let has_claims = cluster.pods.objects.values().any(|pod| !pod.spec.resource_claims.is_empty());
        let claims = if has_claims { cluster.claims.update(server, |_| true).await } else { Ok(()) };
        let jobs = cluster.jobs(site, resource, &self.job_labels);
        sender.update_board(|board| board.list(&sender.source, jobs));
        claims.map_err(|why| format!("pods with resource claims count as filling their nodes, as {why}"))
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
        self.server.warnings()
    }
}
