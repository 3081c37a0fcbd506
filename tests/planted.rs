//! What each built-in scenario has planted in it. The benchmark of scenarios shares this table.

use unstrand_controller::assessment::Assessment;

/// By scenario, each pattern with its entity, sorted.
pub const PLANTED: [(&str, &[&str]); 6] = [
    ("tuned", &[]),
    ("pds", &["PDS pdu-1a", "PDS pdu-2a"]),
    ("sth", &["STH cdu-1", "STH cdu-2"]),
    ("lcfm", &["LCFM cdu-1", "LCFM cdu-2"]),
    ("nats", &["NATS r01", "NATS r02"]),
    ("all", &["LCFM cdu-1", "NATS r03", "PDS liquid-a", "STH cdu-1"]),
];

/// The findings, in the table's form.
pub fn found(assessment: &Assessment) -> Vec<String> {
    let mut found: Vec<_> = assessment
        .report
        .findings
        .iter()
        .map(|finding| format!("{} {}", finding.pattern, finding.entity))
        .collect();
    found.sort();
    found
}
