//! `status`, `findings`, `explain` and `history`: the console's views, for a terminal.

use unstrand_controller::policy::PolicyStatus;
use unstrand_model::report::Finding;
use unstrand_store::replay::SignalHistory;

use super::client::{ask, read};
use crate::cli::operate::{Daemon, Explain, Findings, History};
use crate::failure::Failure;
use crate::output::Output;
use crate::show::{history, insight};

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
    let spans =
        [("last", period.last), ("step", *step)].map(|(key, span)| (key, span.map(|span| span.to_string())));
    let times = [("from", period.from), ("to", period.to)]
        .map(|(key, time)| (key, time.map(|time| time.to_string())));
    let given = spans.into_iter().chain(times).filter_map(|(key, text)| Some((key, text?)));
    let document = ask(
        &options.daemon,
        "history",
        &given.chain([("signal", signal.clone())]).collect::<Vec<_>>(),
        None,
    )?;
    let past: SignalHistory = read(&document)?;
    Ok(output.result(&document, || if options.csv { history::csv(&past) } else { history::text(&past) })?)
}
