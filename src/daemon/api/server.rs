//! The listener, with its TLS and its limits on connections.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use axum::http::StatusCode;
use axum::{Extension, Router, middleware};
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;
use tower_layer::Layer;

use super::connections::{Activity, Connections};
use super::gate::{self, Gate, Peer};
use super::{Shared, failure, routes};
use crate::failure::Failure;
use crate::http_settings::HttpSettings;

/// The time allowed for a TLS handshake, and for each request's headers. An idle connection is also closed
/// after this long.
const HEADER_TIMEOUT: Duration = Duration::from_secs(20);
/// How long connections stay open after the server stops, so that requests in flight survive a reload.
const GRACE: Duration = Duration::from_secs(1);
const MAX_HEAD_BYTES: usize = 64 * 1024;

/// The server's TLS and access control. The listener is kept separately, because it outlives a reload.
pub struct Server {
    tls: Option<TlsAcceptor>,
    gate: Gate,
}

pub async fn bind(listen: SocketAddr) -> anyhow::Result<(SocketAddr, TcpListener)> {
    let bound = TcpListener::bind(listen).await.and_then(|listener| Ok((listener.local_addr()?, listener)));
    bound.map_err(|cause| {
        anyhow!(
            "cannot listen on {listen}: {cause}; stop what uses that port, or choose another with --listen"
        )
    })
}

impl Server {
    pub fn new(listen: SocketAddr, settings: &HttpSettings) -> Result<Self, Failure> {
        let refuse = |why| Failure::Usage(format!("http: {why}"));
        let (tokens, tls) = (settings.tokens().map_err(refuse)?, settings.acceptor().map_err(refuse)?);
        let is_exposed = !listen.ip().to_canonical().is_loopback();
        if is_exposed && tokens.is_empty() {
            return Err(Failure::Usage(format!(
                "{listen} is beyond loopback, so it needs tokens; add `http.tokens` to the site file, or listen on 127.0.0.1"
            )));
        } else if is_exposed && tls.is_none() {
            tracing::warn!("tokens reach {listen} unencrypted; add `http.tls`, unless a proxy ends TLS");
        }
        Ok(Self { tls, gate: Gate::new(tokens, settings.rate(), &routes::all()) })
    }

    pub fn scheme(&self) -> &'static str {
        if self.tls.is_some() { "https" } else { "http" }
    }

    /// Serves HTTP. Dropping the future closes every connection after [`GRACE`].
    pub(in crate::daemon) async fn serve(self, listener: Arc<TcpListener>, shared: Shared) {
        let router = (routes::all()
            .into_iter()
            .fold(Router::new(), |router, route| router.route(route.path, route.handler)))
        .fallback(async || failure(StatusCode::NOT_FOUND, "no such route; /api/v1/openapi.json lists them"))
        .method_not_allowed_fallback(async || {
            failure(
                StatusCode::METHOD_NOT_ALLOWED,
                "this route takes another method, such as POST; see /api/v1/openapi.json",
            )
        })
        .layer(middleware::from_fn_with_state(Arc::new(self.gate), gate::admit))
        .with_state(shared);
        let (mut connections, serving) = (Connections::default(), watch::Sender::new(()));
        loop {
            let Ok((stream, peer)) = listener.accept().await else {
                // The process has most likely run out of file descriptors.
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            let activity = Activity::default();
            let connection =
                handle_connection(stream, peer, self.tls.clone(), router.clone(), activity.clone());
            let task = tokio::spawn(with_grace(connection, serving.subscribe()));
            connections.add(peer.ip().to_canonical(), task.abort_handle(), activity);
        }
    }
}

async fn with_grace(connection: impl Future<Output = ()>, mut serving: watch::Receiver<()>) {
    tokio::select! {
        () = connection => {}
        () = async { _ = serving.changed().await; tokio::time::sleep(GRACE).await } => {}
    }
}

async fn handle_connection(
    stream: TcpStream,
    client: SocketAddr,
    tls: Option<TlsAcceptor>,
    router: Router,
    activity: Activity,
) {
    _ = stream.set_nodelay(true);
    let Ok(server) = stream.local_addr() else { return };
    let peer = Peer { client, server, has_certificate: false };
    let Some(tls) = tls else { return serve_http(stream, peer, router, activity).await };
    match tokio::time::timeout(HEADER_TIMEOUT, tls.accept(stream)).await {
        Ok(Ok(stream)) => {
            let has_certificate = stream.get_ref().1.peer_certificates().is_some();
            serve_http(stream, Peer { has_certificate, ..peer }, router, activity).await;
        }
        Ok(Err(cause)) => tracing::debug!(%client, "a TLS handshake failed: {cause}"),
        Err(_) => {}
    }
}

async fn serve_http(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    peer: Peer,
    router: Router,
    activity: Activity,
) {
    let routes = TowerToHyperService::new(Extension(peer).layer(router));
    let service = service_fn(move |request| {
        let (in_progress, response) = (activity.clone(), routes.call(request));
        async move {
            let _in_progress = in_progress;
            response.await
        }
    });
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT).max_header_size(MAX_HEAD_BYTES);
    _ = builder.serve_connection(TokioIo::new(stream), service).await;
}
