//! The two ways to reach an API server: by the site file's own keys, or through a kubeconfig file.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use kube::Client;
use kube::config::{Config, KubeConfigOptions, Kubeconfig};
use tokio::sync::Mutex;
use unstrand_model::time::Span;

use crate::access::tls;
use crate::web::{self, Url, Web};

#[derive(Clone)]
pub(super) enum Connection {
    Direct(Box<Web>, Url),
    /// The client is made again after any failure, since the file may have been renewed.
    Kubeconfig {
        path: PathBuf,
        context: Option<String>,
        timeout: Span,
        client: Arc<Mutex<Option<Client>>>,
    },
}

impl Connection {
    /// `query` is already encoded.
    pub async fn get(&self, resource: &str, query: &str) -> Result<Vec<u8>, String> {
        match self {
            Self::Direct(web, server) => {
                let mut url = web::below(server, resource);
                url.set_query(Some(query));
                Ok(web.get(url).await?.body)
            }
            Self::Kubeconfig { path, context, timeout, client } => {
                let answer = async {
                    let connected = match &mut *client.lock().await {
                        Some(client) => client.clone(),
                        none => none.insert(connect(path, context.clone()).await?).clone(),
                    };
                    let request = http::Request::get(format!("{resource}?{query}")).body(Vec::new());
                    connected.request_text(request.map_err(|cause| cause.to_string())?).await.map_err(explain)
                };
                let answer = tokio::time::timeout((*timeout).into(), answer).await;
                let answer = answer.unwrap_or_else(|_| Err(format!("no whole answer came within {timeout}")));
                client.lock().await.take_if(|_| answer.is_err());
                answer.map(String::into_bytes).map_err(|why| format!("{}: {why}", path.display()))
            }
        }
    }

    pub fn warnings(&self) -> Vec<String> {
        match self {
            Self::Direct(web, server) => web.warnings(server),
            Self::Kubeconfig { path, .. } => {
                read(path).err().map(|why| format!("{}: {why}", path.display())).into_iter().collect()
            }
        }
    }
}

/// The parser's own message is left out, since it may quote a secret.
fn read(path: &Path) -> Result<Kubeconfig, String> {
    Kubeconfig::read_from(path).map_err(|_| "it cannot be read as a kubeconfig; try it with kubectl".into())
}

async fn connect(path: &Path, context: Option<String>) -> Result<Client, String> {
    let options = KubeConfigOptions { context, ..KubeConfigOptions::default() };
    let config = Config::from_custom_kubeconfig(read(path)?, &options).await;
    let mut config = config.map_err(|cause| format!("{cause}; check it and the `context`"))?;
    config.default_retry = false;
    // This runs the file's exec plugin, if it has one.
    let made = tokio::task::spawn_blocking(move || Client::try_from(config).map_err(explain)).await;
    made.map_err(|cause| cause.to_string())?
}

fn explain(error: kube::Error) -> String {
    match error {
        kube::Error::Api(status) => {
            format!("the API server answered {}: {:.300}", status.code, status.message)
        }
        // A plugin's output may hold a secret.
        other if matches!(other, kube::Error::Auth(_)) || other.to_string().contains("auth exec") => {
            "its user's credentials could not be got; try it with kubectl".into()
        }
        other => tls::explain(&other, "try it with kubectl"),
    }
}
