//! The commands that send operators' orders to the running daemon, and that show its audit log.

use serde_json::{Value, json};
use unstrand_model::journal::AuditEntry;
use unstrand_model::report::{Recommendation, RecommendationStatus};
use unstrand_model::status::ControlStatus;
use unstrand_model::time::Span;

use super::client::{ask, read};
use crate::cli::operate::{Approve, Audit, Hold, Operator, Reopen, Resume};
use crate::failure::Failure;
use crate::output::Output;
use crate::show::control;

pub fn stop(operator: &Operator, output: Output) -> Result<(), Failure> {
    order(operator, "stop", json!({}), output)
}

pub fn resume(options: &Resume, output: Output) -> Result<(), Failure> {
    order(&options.operator, "resume", json!({ "entity": options.entity }), output)
}

pub fn hold(options: &Hold, output: Output) -> Result<(), Failure> {
    let limit = options.limit.map(|limit| format!("{} W", limit.0));
    let span = options.span.map(|span| span.to_string());
    let mut body = json!({ "entity": options.entity, "for": span, "limit": limit });
    if let Some(from) = &options.from {
        (body["from"], body["cancel"]) = (from.as_str().into(), options.cancel.into());
    }
    order(&options.operator, "hold", body, output)
}

pub fn approve(options: &Approve, output: Output) -> Result<(), Failure> {
    if !options.ids.is_empty() {
        return order(&options.operator, "approve", json!({ "ids": options.ids }), output);
    }
    let mut waiting: Vec<Recommendation> =
        read(&ask(&options.operator.daemon, "recommendations", &[], None)?["recommendations"])?;
    waiting.retain(|each| each.status == RecommendationStatus::AwaitingApproval);
    if options.all && !waiting.is_empty() {
        let ids: Vec<_> = waiting.iter().map(|each| &each.id).collect();
        return order(&options.operator, "approve", json!({ "ids": ids }), output);
    }
    Ok(output.result(&json!({ "recommendations": waiting }), || control::waiting(&waiting))?)
}

pub fn mark(route: &str, findings: &Reopen, span: Option<Span>, output: Output) -> Result<(), Failure> {
    order_by_ids(&findings.operator, route, &findings.ids, span, output)
}

/// Sends an order that applies to the findings or recommendations that `ids` select.
pub fn order_by_ids(
    operator: &Operator,
    route: &str,
    ids: &[String],
    span: Option<Span>,
    output: Output,
) -> Result<(), Failure> {
    order(operator, route, json!({ "ids": ids, "for": span }), output)
}

pub fn audit(options: &Audit, output: Output) -> Result<(), Failure> {
    let entity = options.entity.clone().map(|entity| ("entity", entity));
    let query: Vec<_> = entity.into_iter().chain([("last", options.last.to_string())]).collect();
    let mut document = ask(&options.daemon, "audit", &query, None)?;
    document["control"] = ask(&options.daemon, "control", &[], None)?;
    let (entries, status): (Vec<AuditEntry>, ControlStatus) =
        (read(&document["entries"])?, read(&document["control"])?);
    Ok(output
        .result(&document, || [control::log(entries.iter().rev()), control::status(&status)].join("\n"))?)
}

fn order(operator: &Operator, route: &str, mut body: Value, output: Output) -> Result<(), Failure> {
    (body["by"], body["why"]) = (operator.by.clone().into(), operator.why.clone().into());
    let answer = ask(&operator.daemon, route, &[], Some(body))?;
    Ok(output.result(&answer, || answer["done"].as_str().unwrap_or_default().into())?)
}
