//! The checks that every request passes first: origin, authentication and rate limit.

use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroU32;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;
use governor::{DefaultKeyedRateLimiter, Quota};
use headers::authorization::{Basic, Bearer};
use headers::{Authorization, HeaderMapExt};

use super::routes::{Access, Route};
use super::{failure, routes};
use crate::http_settings::{Role, Token, digest};

/// When the rate limiter tracks more callers than this, it drops the idle ones.
const MAX_TRACKED_CALLERS: usize = 10_000;

/// The other end of a connection.
#[derive(Clone, Copy)]
pub(super) struct Peer {
    pub client: SocketAddr,
    /// Our own end.
    pub server: SocketAddr,
    pub has_certificate: bool,
}

/// The name of the request's token, if it needed one.
#[derive(Clone)]
pub(super) struct Caller(pub Option<Arc<str>>);

pub(super) struct Gate {
    tokens: Vec<Token>,
    needs: Vec<(Method, &'static str, Access)>,
    /// Each access level has its own quota, and so has the stop, which no flood of other requests may block.
    limiter: DefaultKeyedRateLimiter<(Result<Arc<str>, IpAddr>, Access, bool)>,
}

impl Gate {
    pub fn new(tokens: Vec<Token>, rate: NonZeroU32, routes: &[Route]) -> Self {
        let needs = routes.iter().map(|route| (route.method.clone(), route.path, route.need)).collect();
        Self { tokens, needs, limiter: DefaultKeyedRateLimiter::keyed(Quota::per_second(rate)) }
    }

    /// Finds the request's token. Basic authentication is accepted only for reads, because a browser sends
    /// that password automatically, even for a request from another site's page.
    fn token(&self, headers: &HeaderMap, only_reads: bool) -> Option<&Token> {
        let bearer = headers.typed_get::<Authorization<Bearer>>().map(|given| digest(given.token()));
        let basic = || {
            headers
                .typed_get::<Authorization<Basic>>()
                .filter(|_| only_reads)
                .map(|given| digest(given.password()))
        };
        let given = bearer.or_else(basic)?;
        self.tokens.iter().find(|token| token.digest == given)
    }

    fn authorize(&self, request: &Request) -> Result<Caller, (StatusCode, String)> {
        let only_reads = [Method::GET, Method::HEAD].contains(request.method());
        let method = if only_reads { &Method::GET } else { request.method() };
        let route = self.needs.iter().find(|(its, path, _)| its == method && *path == request.uri().path());
        let need = route.map_or(Access::Role(Role::View), |route| route.2);
        let (headers, token) = (request.headers(), self.token(request.headers(), only_reads));
        let forbidden = |why: &str| Err((StatusCode::FORBIDDEN, why.to_owned()));
        let Some(peer) = request.extensions().get::<Peer>() else {
            return forbidden("the connection is unknown");
        };

        if self.limiter.len() > MAX_TRACKED_CALLERS {
            self.limiter.retain_recent();
        }
        let caller = token.map(|token| token.name.clone()).ok_or(peer.client.ip().to_canonical());
        if self.limiter.check_key(&(caller, need, request.uri().path() == routes::STOP)).is_err() {
            return Err((
                StatusCode::TOO_MANY_REQUESTS,
                "too many requests; slow down, or raise `http.requests_per_second`".into(),
            ));
        } else if !only_reads && is_from_another_origin(headers) {
            return forbidden("a page from another origin can change nothing here");
        }
        match (need.role(), token) {
            (None, _) => Ok(Caller(None)),
            _ if self.tokens.is_empty() && has_plain_host(headers) => Ok(Caller(None)),
            _ if self.tokens.is_empty() => {
                forbidden("without tokens, the daemon answers only as 127.0.0.1 or localhost")
            }
            (Some(role), Some(token)) if token.role >= role => Ok(Caller(Some(token.name.clone()))),
            _ if need == Access::Extender && peer.has_certificate => Ok(Caller(None)),
            (Some(role), Some(token)) => forbidden(&format!(
                "this needs the role `{}`, and the token {} has `{}`",
                role.name(),
                token.name,
                token.role.name()
            )),
            (Some(_), None) => Err((
                StatusCode::UNAUTHORIZED,
                "the token is missing or wrong; send `Authorization: Bearer TOKEN`".into(),
            )),
        }
    }
}

pub(super) async fn admit(State(gate): State<Arc<Gate>>, mut request: Request, next: Next) -> Response {
    let mut response = match gate.authorize(&request) {
        Ok(caller) => {
            request.extensions_mut().insert(caller);
            next.run(request).await
        }
        Err((status, why)) => failure(status, why),
    };
    let status_headers: &[_] = match response.status() {
        // Chromium reads only one challenge from each header.
        StatusCode::UNAUTHORIZED => {
            &[(header::WWW_AUTHENTICATE, r#"Basic realm="unstrand""#), (header::WWW_AUTHENTICATE, "Bearer")]
        }
        StatusCode::TOO_MANY_REQUESTS => &[(header::RETRY_AFTER, "1")],
        _ => &[],
    };
    let common_headers = [(header::X_CONTENT_TYPE_OPTIONS, "nosniff"), (header::X_FRAME_OPTIONS, "DENY")];
    response.headers_mut().entry(header::CACHE_CONTROL).or_insert(HeaderValue::from_static("no-store"));
    for (name, value) in common_headers.iter().chain(status_headers) {
        response.headers_mut().append(name, HeaderValue::from_static(value));
    }
    response
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name).map(|value| value.to_str().unwrap_or("?"))
}

/// Checks the `Origin` and `Sec-Fetch-Site` headers. Clients other than browsers send neither, and so pass.
fn is_from_another_origin(headers: &HeaderMap) -> bool {
    let is_ours = |origin: &str| {
        origin
            .split_once("://")
            .zip(text(headers, "host"))
            .is_some_and(|((_, its), ours)| its.eq_ignore_ascii_case(ours))
    };
    text(headers, "origin").is_some_and(|origin| !is_ours(origin))
        || text(headers, "sec-fetch-site").is_some_and(|site| !["same-origin", "none"].contains(&site))
}

/// Whether `Host` is `localhost` or an IP address. This defeats DNS rebinding: a web page can point its own
/// domain at loopback, but cannot make the browser send a different `Host`.
fn has_plain_host(headers: &HeaderMap) -> bool {
    let host = text(headers, "host").and_then(|host| host.parse::<Authority>().ok());
    host.is_some_and(|host| {
        host.host().eq_ignore_ascii_case("localhost")
            || host.host().trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
    })
}
