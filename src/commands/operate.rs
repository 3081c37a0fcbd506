//! `stop`, `resume`, `hold`, `approve` and `audit`: each is a request to the running daemon.

use std::time::Duration;

use anyhow::anyhow;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use unstrand_controller::act::{AuditEntry, ControlStatus};
use unstrand_controller::report::Recommendation;

use crate::cli::operate::{Approve, Audit, Daemon, Hold, Operator, Resume};
use crate::failure::Failure;
use crate::output::Output;
use crate::show::control;

const PATIENCE: Duration = Duration::from_secs(60);
const LARGEST_ANSWER: u64 = 1 << 30;

pub fn stop(operator: &Operator, output: Output) -> Result<(), Failure> {
    order(operator, "stop", json!({}), output)
}

pub fn resume(options: &Resume, output: Output) -> Result<(), Failure> {
    order(&options.operator, "resume", json!({ "entity": options.entity }), output)
}

pub fn hold(options: &Hold, output: Output) -> Result<(), Failure> {
    let limit = options.limit.map(|limit| format!("{} W", limit.0));
    order(
        &options.operator,
        "hold",
        json!({ "entity": options.entity, "for": options.span.to_string(), "limit": limit }),
        output,
    )
}

pub fn approve(options: &Approve, output: Output) -> Result<(), Failure> {
    if !options.ids.is_empty() {
        return order(&options.operator, "approve", json!({ "ids": options.ids }), output);
    }
    let mut waiting: Vec<Recommendation> =
        field(ask(&options.operator.daemon, "recommendations", &[], None)?, "recommendations")?;
    waiting.retain(|each| each.status == "awaiting_approval");
    if options.all && !waiting.is_empty() {
        let ids: Vec<_> = waiting.iter().map(|each| &each.id).collect();
        return order(&options.operator, "approve", json!({ "ids": ids }), output);
    }
    Ok(output.result(&json!({ "recommendations": waiting }), || control::waiting(&waiting))?)
}

pub fn audit(options: &Audit, output: Output) -> Result<(), Failure> {
    let entity = options.entity.clone().map(|entity| ("entity", entity));
    let query: Vec<_> = entity.into_iter().chain([("last", options.last.to_string())]).collect();
    let mut document = ask(&options.daemon, "audit", &query, None)?;
    document["control"] = ask(&options.daemon, "control", &[], None)?;
    let (entries, status): (Vec<AuditEntry>, ControlStatus) =
        (field(document.clone(), "entries")?, field(document.clone(), "control")?);
    Ok(output
        .result(&document, || [control::log(entries.iter().rev()), control::status(&status)].join("\n"))?)
}

fn order(operator: &Operator, route: &str, mut body: Value, output: Output) -> Result<(), Failure> {
    (body["by"], body["why"]) = (operator.by.clone().into(), operator.why.clone().into());
    let answer = ask(&operator.daemon, route, &[], Some(body))?;
    Ok(output.result(&answer, || answer["done"].as_str().unwrap_or_default().into())?)
}

fn field<T: DeserializeOwned>(mut document: Value, key: &str) -> anyhow::Result<T> {
    let value = document.get_mut(key).map(Value::take).unwrap_or_default();
    serde_json::from_value(value)
        .map_err(|cause| anyhow!("the answer is not unstrand's: {cause}; check --daemon"))
}

/// With a `body` it posts.
fn ask(
    &Daemon { address }: &Daemon,
    route: &str,
    query: &[(&str, String)],
    body: Option<Value>,
) -> Result<Value, Failure> {
    let config = ureq::Agent::config_builder()
        .proxy(None)
        .max_redirects(0)
        .http_status_as_error(false)
        .timeout_global(Some(PATIENCE));
    let (agent, url) = (ureq::Agent::from(config.build()), format!("http://{address}/api/v1/{route}"));
    let sent = match body {
        Some(body) => agent.post(url).content_type("application/json").send(body.to_string()),
        None => agent.get(url).query_pairs(query.iter().map(|(key, value)| (key, value))).call(),
    };
    let unreachable = |cause| {
        anyhow!(
            "no answer from the daemon at {address}: {cause}; check that it runs, or give its address with --daemon"
        )
    };
    let mut response = sent.map_err(unreachable)?;
    let text =
        response.body_mut().with_config().limit(LARGEST_ANSWER).read_to_string().map_err(unreachable)?;
    let answer = serde_json::from_str(&text).ok().filter(Value::is_object);
    let answer = answer.ok_or_else(|| anyhow!("{address} is not an unstrand daemon; check --daemon"))?;
    let why = || answer["error"].as_str().unwrap_or("the daemon refused").to_owned();
    match response.status().as_u16() {
        200 => Ok(answer),
        400 => Err(Failure::Usage(why())),
        _ => Err(anyhow!(why()).into()),
    }
}
