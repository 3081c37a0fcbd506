//! HTTP as a client: no proxy, no redirect, and a limit on the time and the size of each answer.

use std::borrow::Cow;
use std::fmt;
use std::io::Write;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

pub use reqwest::Url;
use reqwest::header::ETAG;
use reqwest::{Client, Method, RequestBuilder, StatusCode, redirect};
use serde::de::DeserializeOwned;
use unstrand_model::problem::{KeyPath, Problem, printable};
use unstrand_model::text_file::MIB;
use unstrand_model::time::Span;

use crate::access::{Access, tls};
use crate::kept_socket::KeptSocket;

/// The client is rebuilt this often to reread the certificates, since they are renewed in place.
const MAX_CLIENT_AGE: Duration = Duration::from_secs(300);

pub(crate) fn parse_url(text: &str, access: &Access, at: &KeyPath) -> Result<Url, Problem> {
    let refuse = |message: &str| Err(at.key("url").problem(message));
    match Url::parse(text.trim()).ok().filter(|url| ["http", "https"].contains(&url.scheme())) {
        None => refuse(&format!("`{text}` is not a URL; write one that starts with http:// or https://")),
        Some(url) if url.authority().contains('@') => {
            refuse("a URL holds no login; use `username` and `password`")
        }
        Some(url) if access.tls.is_some() && url.scheme() == "http" => {
            refuse("with `tls`, the URL starts with https://")
        }
        Some(url) => Ok(url),
    }
}

/// Appends `path` to a server's URL, which may itself have a path.
pub fn below(server: &Url, path: &str) -> Url {
    let mut url = server.clone();
    url.set_path(&format!("{}{path}", server.path().trim_end_matches('/')));
    url
}

/// Clones share their connections.
#[derive(Clone, Debug)]
pub struct Web {
    access: Access,
    timeout: Span,
    max_answer_bytes: u64,
    client: Arc<Mutex<Option<(Client, Instant)>>>,
}

pub struct Answer {
    pub status: StatusCode,
    pub etag: Option<String>,
    pub body: Vec<u8>,
    place: String,
}

#[derive(Debug)]
pub(crate) struct HttpError {
    /// `None` if there was no response, or the failure was not an HTTP error status.
    pub status: Option<StatusCode>,
    pub why: String,
}

impl Web {
    pub fn new(access: Access, timeout: Span, max_answer_bytes: u64) -> Self {
        Self { access, timeout, max_answer_bytes, client: Arc::default() }
    }

    pub(crate) fn warnings(&self, url: &Url) -> Vec<String> {
        self.access.warnings(url.host_str().unwrap_or_default(), url.scheme() == "https")
    }

    pub(crate) async fn get(&self, url: Url) -> Result<Answer, HttpError> {
        self.send(Method::GET, url, |request| request).await?.accepted()
    }

    /// Like [`Self::get`], for one of many servers that are each asked again and again.
    pub(crate) async fn get_on(&self, socket: &KeptSocket, url: Url) -> Result<Answer, HttpError> {
        let socket = Some(socket).filter(|_| url.scheme() == "http");
        self.exchange(Method::GET, url, |request| request, None, socket).await?.accepted()
    }

    /// Returns `Ok` for a response with any HTTP status.
    pub async fn send(
        &self,
        method: Method,
        url: Url,
        complete: impl FnOnce(RequestBuilder) -> RequestBuilder,
    ) -> Result<Answer, String> {
        self.exchange(method, url, complete, None, None).await
    }

    /// Writes the body of a successful response to `file`, with no size limit.
    pub async fn download(&self, url: Url, file: &mut (dyn Write + Send)) -> Result<Answer, String> {
        self.exchange(Method::GET, url, |request| request, Some(file), None).await
    }

    async fn exchange(
        &self,
        method: Method,
        url: Url,
        complete: impl FnOnce(RequestBuilder) -> RequestBuilder,
        file: Option<&mut (dyn Write + Send)>,
        socket: Option<&KeptSocket>,
    ) -> Result<Answer, String> {
        // Messages leave out the query string, because some exporters take a secret there.
        let place = format!("{}{}", url.origin().ascii_serialization(), url.path());
        let mut request = self.client()?.request(method, url);
        if let Some((name, password)) = self.access.login()? {
            request = request.basic_auth(name, Some(password));
        } else if let Some(token) = &self.access.token {
            request = request.bearer_auth(token.read()?.trim());
        }
        let late = || format!("{place} gave no whole answer within {}", self.timeout);
        let lost = |cause: &(dyn std::error::Error + 'static)| {
            format!("no answer from {place}: {}", tls::explain(cause, "check the address, and that it runs"))
        };
        let failed =
            |cause: reqwest::Error| if cause.is_timeout() { late() } else { lost(&cause.without_url()) };
        let mut response = match socket {
            None => complete(request).send().await.map_err(failed)?,
            Some(socket) => {
                let request = complete(request).build().map_err(failed)?;
                let sent =
                    tokio::time::timeout(self.timeout.into(), socket.send(&request, self.max_answer_bytes));
                sent.await.map_err(|_| late())?.map_err(|cause| lost(&*cause))?.into()
            }
        };
        let (mut body, mut file) = (Vec::new(), file.filter(|_| response.status().is_success()));
        let check_length = |length: u64| {
            let is_within = length <= self.max_answer_bytes;
            is_within.then_some(()).ok_or_else(|| {
                format!("{place} sent more than the limit of {} MiB", self.max_answer_bytes / MIB)
            })
        };
        response.content_length().filter(|_| file.is_none()).map_or(Ok(()), check_length)?;
        while let Some(chunk) = response.chunk().await.map_err(failed)? {
            match &mut file {
                Some(file) => file
                    .write_all(&chunk)
                    .map_err(|cause| format!("what {place} sent cannot be written: {cause}"))?,
                None => {
                    check_length((body.len() + chunk.len()) as u64)?;
                    body.extend_from_slice(&chunk);
                }
            }
        }
        let etag = response.headers().get(ETAG).and_then(|tag| Some(tag.to_str().ok()?.to_owned()));
        Ok(Answer { status: response.status(), etag, body, place })
    }

    fn client(&self) -> Result<Client, String> {
        let mut kept = self.client.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((client, _)) = kept.as_ref().filter(|(_, made)| made.elapsed() < MAX_CLIENT_AGE) {
            return Ok(client.clone());
        }
        let builder = Client::builder()
            .use_preconfigured_tls(self.access.tls.clone().unwrap_or_default().client()?)
            .no_proxy()
            .redirect(redirect::Policy::none())
            .timeout(self.timeout.into());
        let client = builder.build().map_err(|cause| tls::explain(&cause, "check `tls`"))?;
        Ok(kept.insert((client, Instant::now())).0.clone())
    }
}

impl Answer {
    /// Turns a status other than success into an error with advice.
    pub(crate) fn accepted(self) -> Result<Self, HttpError> {
        let advice = match self.status {
            status if status.is_success() => return Ok(self),
            StatusCode::UNAUTHORIZED => "check the `username` and `password`, or the `token`".into(),
            StatusCode::FORBIDDEN => "check what our account is allowed".into(),
            StatusCode::NOT_FOUND => "check the `url`".into(),
            status if status.is_redirection() => "redirects are not followed, so give the final `url`".into(),
            _ => self.server_message().unwrap_or("see its log".into()),
        };
        Err(HttpError {
            status: Some(self.status),
            why: format!("{} answered {}; {advice}", self.place, self.status),
        })
    }

    /// The body as text. This uses `encoding_rs` because the standard lossy conversion is several times
    /// slower.
    pub(crate) fn text(&self) -> Cow<'_, str> {
        encoding_rs::UTF_8.decode_without_bom_handling(&self.body).0
    }

    /// An error message about the body, prefixed with the URL.
    pub(crate) fn fault(&self, why: &str) -> String {
        format!("{}: {why}", self.place)
    }

    /// The error message in the body, as Redfish, Prometheus or Kubernetes gives it.
    fn server_message(&self) -> Option<String> {
        let document: serde_json::Value = self.json().ok()?;
        let places = ["/error/@Message.ExtendedInfo/0/Message", "/error/message", "/error", "/message"];
        let words = places.iter().find_map(|place| document.pointer(place)?.as_str())?;
        Some(printable(words).chars().take(200).collect())
    }

    pub(crate) fn json<T: DeserializeOwned>(&self) -> Result<T, String> {
        serde_json::from_slice(&self.body).map_err(|cause| {
            format!(
                "{} did not send the JSON expected: {:.200}; check the `url`",
                self.place,
                cause.to_string()
            )
        })
    }
}

impl From<String> for HttpError {
    fn from(why: String) -> Self {
        Self { status: None, why }
    }
}

impl From<HttpError> for String {
    fn from(error: HttpError) -> Self {
        error.why
    }
}

impl fmt::Display for HttpError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.why)
    }
}
