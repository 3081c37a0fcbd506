//! `status`, `findings`, `explain`, `history` and `statement`: the console's views, for a terminal.

use unstrand_controller::policy::PolicyStatus;
use unstrand_model::report::Finding;
use unstrand_store::replay::SignalHistory;

use super::client::{ask, read};
use crate::cli::operate::{Daemon, Explain, Findings, History, Statement};
use crate::failure::Failure;
use crate::output::Output;
use crate::show::{history, insight, statement};

pub fn status(daemon: &Daemon, output: Output) -> Result<(), Failure> {
    let document = ask(daemon, "status", &[], None)?;
    let status = read(&document)?;
    Ok(output.result(&document, || insight::status(&status))?)
}

pub fn findings(options: &Findings, output: Output) -> Result<(), Failure> {
    let mut document = ask(&options.daemon, "findings", &[], None)?;
    let mut findings: Vec<Finding> = read(&document["findings"])?;
    let silenced = findings.extract_if(.., |finding| finding.silenced.is_some() && !options.all).count();
    if options.all {
        let policies: Vec<PolicyStatus> = read(&ask(&options.daemon, "policies", &[], None)?["policies"])?;
        findings.extend(
            policies.into_iter().filter_map(|policy| policy.shadow).flat_map(|shadow| shadow.findings),
        );
    }
    document["findings"] = serde_json::json!(findings);
    let abstained: Vec<_> = read(&document["abstained"])?;
    Ok(output.result(&document, || insight::findings(&findings, silenced, &abstained))?)
}

pub fn explain(options: &Explain, output: Output) -> Result<(), Failure> {
    let document = ask(&options.daemon, "explain", &[("id", options.id.clone())], None)?;
    let explanation = read(&document)?;
    Ok(output.result(&document, || insight::explanation(&explanation))?)
}

pub fn history(options: &History, output: Output) -> Result<(), Failure> {
    let History { signal, period, step, .. } = options;
    let mut query = period.query();
    query.extend(step.map(|step| ("step", step.to_string())).into_iter().chain([("signal", signal.clone())]));
    let document = ask(&options.daemon, "history", &query, None)?;
    let past: SignalHistory = read(&document)?;
    Ok(output.result(&document, || if options.csv { history::csv(&past) } else { history::text(&past) })?)
}

pub fn statement(options: &Statement, output: Output) -> Result<(), Failure> {
    let document = ask(&options.daemon, "statement", &options.period.query(), None)?;
    let found = read(&document)?;
    let text = match options.csv {
        true => String::from_utf8_lossy(&statement::csv(&found).map_err(anyhow::Error::from)?).into_owned(),
        false => statement::text(&found),
    };
    Ok(output.result(&document, || text)?)
}
