//! The places in a draft that only the user can fill. Each carries a stand-in, with which the draft is tried.
//!
//! They are marked by control characters, which `scalar` escapes in any text from a file.

use unstrand_model::yaml::PLACEHOLDER;

use crate::yaml_lines::Line;

const MARK: char = '\u{1}';
/// Begins a line that is there only for the trial.
const TRIAL_ONLY: char = '\u{2}';

pub(super) fn blank(stand_in: &str) -> String {
    format!("{MARK}{stand_in}{MARK}")
}

pub(super) fn for_trial(yaml: &str) -> Line {
    Line::new(format!("{TRIAL_ONLY}{yaml}"))
}

pub(super) fn with_stand_ins(lines: &[Line]) -> String {
    lines.iter().map(|line| line.yaml.replace([MARK, TRIAL_ONLY], "") + "\n").collect()
}

pub(super) fn to_fill_in(lines: Vec<Line>) -> Vec<Line> {
    let shown = |line: Line| {
        let yaml = line.yaml.split(MARK).step_by(2).collect::<Vec<_>>().join(PLACEHOLDER);
        Line { yaml, ..line }
    };
    lines.into_iter().filter(|line| !line.yaml.contains(TRIAL_ONLY)).map(shown).collect()
}
