//! The inefficiencies planted in each built-in scenario. The scenario benchmark shares this table.

use std::collections::BTreeSet;

use unstrand_controller::assessment::Assessment;
use unstrand_model::entity::EntityKind;
use unstrand_model::report::Finding;

/// By scenario, each pattern with its entity, sorted.
pub const PLANTED: [(&str, &[&str]); 11] = [
    ("tuned", &[]),
    ("sth", &["STH cdu-1", "STH cdu-2"]),
    ("pds", &["PCB r01", "PCB r02", "PCB r03", "PCB r04", "PDS pdu-1a", "PDS pdu-2a"]),
    ("lcfm", &["LCFM cdu-1", "LCFM cdu-2"]),
    ("utt", &["UTT r01"]),
    ("uib", &["UIB r02"]),
    ("pcb", &["PCB r01"]),
    ("nats", &["NATS r01", "NATS r02", "UTT r01", "UTT r02"]),
    ("bsi", &["BSI n03", "BSI n10"]),
    ("opja", &["OPJA jobs"]),
    (
        "all",
        &[
            "BSI n03",
            "LCFM cdu-1",
            "NATS r03",
            "OPJA jobs",
            "PCB r01",
            "PCB r02",
            "PDS liquid-a",
            "STH cdu-1",
            "UIB r02",
            "UTT r03",
        ],
    ),
];

/// The findings, in the table's form. Which jobs ask for too much, and which of a hot rack's nodes straggle,
/// depends on the seed.
pub fn found(assessment: &Assessment) -> Vec<String> {
    let follows_from_heat = |finding: &Finding| {
        finding.pattern == "BSI" && finding.cause.as_ref().is_some_and(|cause| cause.pattern == "UTT")
    };
    let name = |finding: &Finding| {
        format!(
            "{} {}",
            finding.pattern,
            if finding.is_on(EntityKind::Job) { "jobs" } else { &finding.entity }
        )
    };
    let findings = assessment.report.findings.iter().filter(|finding| !follows_from_heat(finding));
    findings.map(name).collect::<BTreeSet<_>>().into_iter().collect()
}
