//! Requests to the running daemon.

use std::io::Write;

use anyhow::anyhow;
use reqwest::Method;
use reqwest::header::CONTENT_TYPE;
use serde::de::DeserializeOwned;
use serde_json::Value;
use unstrand_adapters::access::{Access, Secret, Tls};
use unstrand_adapters::web::{Answer, Url, Web, below};
use unstrand_model::problem::printable;
use unstrand_model::time::Span;

use crate::cli::operate::Daemon;
use crate::failure::Failure;

const TOKEN_VARIABLE: &str = "UNSTRAND_TOKEN";
const REQUEST_TIMEOUT: Span = Span::seconds(60);
/// The timeout for routes that read through stored history.
const HISTORY_TIMEOUT: Span = Span::days(1);
const MAX_ANSWER_BYTES: u64 = 1 << 30;

pub fn read<T: DeserializeOwned>(document: &Value) -> anyhow::Result<T> {
    T::deserialize(document).map_err(|cause| anyhow!("the answer is not unstrand's: {cause}; check --daemon"))
}

fn connect(daemon: &Daemon, route: &str) -> Result<(Web, Url), Failure> {
    let token = Secret::from_flag_or_env(daemon.token_file.clone(), TOKEN_VARIABLE);
    token.as_ref().map(Secret::read).transpose().map_err(Failure::Usage)?;
    if daemon.ca.is_some() && daemon.url.scheme() != "https" {
        return Err(Failure::Usage("--ca is for TLS; start --daemon with https://".into()));
    }
    let access =
        Access { token, tls: Some(Tls { ca: daemon.ca.clone(), ..Tls::default() }), ..Access::default() };
    let timeout =
        if ["history", "backtest", "backup"].contains(&route) { HISTORY_TIMEOUT } else { REQUEST_TIMEOUT };
    Ok((Web::new(access, timeout, MAX_ANSWER_BYTES), below(&daemon.url, &format!("/api/v1/{route}"))))
}

/// Sends a request to the daemon and returns its JSON response. It is a POST if there is a `body`, else a
/// GET.
pub fn ask(
    daemon: &Daemon,
    route: &str,
    query: &[(&str, String)],
    body: Option<Value>,
) -> Result<Value, Failure> {
    let (web, mut url) = connect(daemon, route)?;
    url.query_pairs_mut().extend_pairs(query);
    let sent = web.send(if body.is_some() { Method::POST } else { Method::GET }, url, |request| match body {
        Some(body) => request.header(CONTENT_TYPE, "application/json").body(body.to_string()),
        None => request,
    });
    document(daemon, &wait_for(sent)?)
}

/// Streams a response of any size into `file`.
pub fn download(daemon: &Daemon, route: &str, file: &mut (impl Write + Send)) -> Result<(), Failure> {
    let (web, url) = connect(daemon, route)?;
    let response = wait_for(web.download(url, file))?;
    if response.status.is_success() { Ok(()) } else { document(daemon, &response).map(drop) }
}

fn wait_for(sent: impl Future<Output = Result<Answer, String>>) -> Result<Answer, Failure> {
    super::block_on(async {
        sent.await.map_err(|why| anyhow!("no answer from the daemon: {why}. --daemon gives its address, with https:// for TLS, and --ca its authority").into())
    })
}

fn document(daemon: &Daemon, response: &Answer) -> Result<Value, Failure> {
    let address = daemon.url.authority();
    let answer = serde_json::from_slice(&response.body).ok().filter(Value::is_object);
    let answer = answer.ok_or_else(|| anyhow!("{address} is not an unstrand daemon; check --daemon"))?;
    let why = || printable(answer["error"].as_str().unwrap_or("the daemon refused"));
    match response.status.as_u16() {
        200 => Ok(answer),
        400 => Err(Failure::Usage(why())),
        401 => {
            Err(anyhow!("the token is missing or wrong; give --token-file, or set {TOKEN_VARIABLE}").into())
        }
        _ => Err(anyhow!(why()).into()),
    }
}
