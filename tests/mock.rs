//! An HTTP server on loopback that answers as a test says.

use std::convert::Infallible;
use std::sync::Arc;

use axum::body::{Body, to_bytes};
use axum::http::request::Parts;
use axum::response::Response;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::runtime::Runtime;
use tokio_rustls::TlsAcceptor;
use unstrand_adapters::access::tls;

use crate::support::Folder;

pub struct Mock {
    pub url: String,
    _runtime: Runtime,
}

impl Mock {
    /// If `certificates` is given, the server uses TLS with the server certificate in that folder.
    pub fn start(
        certificates: Option<&Folder>,
        answer: impl Fn(Parts, &[u8]) -> Response + Send + Sync + 'static,
    ) -> Self {
        let config = certificates
            .map(|folder| tls::server(&folder.path("server.pem"), &folder.path("server.key"), None).unwrap());
        let (tls, answer) = (config.map(|config| TlsAcceptor::from(Arc::new(config))), Arc::new(answer));
        let runtime = Runtime::new().unwrap();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let url =
            format!("{}://{}", if tls.is_some() { "https" } else { "http" }, listener.local_addr().unwrap());
        let service = service_fn(move |request: hyper::Request<_>| {
            let (answer, (parts, body)) = (answer.clone(), request.into_parts());
            async move {
                Ok::<_, Infallible>(answer(parts, &to_bytes(Body::new(body), usize::MAX).await.unwrap()))
            }
        });
        runtime.spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let (service, http) = (service.clone(), http1::Builder::new());
                match &tls {
                    None => drop(tokio::spawn(http.serve_connection(TokioIo::new(stream), service))),
                    Some(tls) => drop(
                        tls.accept(stream)
                            .await
                            .map(|stream| tokio::spawn(http.serve_connection(TokioIo::new(stream), service))),
                    ),
                }
            }
        });
        Self { url, _runtime: runtime }
    }

    /// Serves each page at its path.
    pub fn pages(pages: &[(&'static str, &str)]) -> Self {
        use axum::response::IntoResponse;
        let pages: Vec<_> = pages.iter().map(|&(path, page)| (path, page.to_owned())).collect();
        Self::start(None, move |request, _| {
            let page = pages.iter().find(|(path, _)| request.uri == *path);
            page.map(|(_, page)| page.clone()).ok_or(axum::http::StatusCode::NOT_FOUND).into_response()
        })
    }
}
