//! Turns the parser's errors into words that say what to do.

use std::sync::LazyLock;

use regex::Regex;

use super::PLACEHOLDER;
use crate::problem::{KeyPath, Step, suggest};

pub(super) const BLANK: &str = "the value is empty; fill it in, or remove the key";
/// YAML parses a table, such as a CSV export, as one long string.
pub(super) const ONLY_TEXT: &str =
    "expected YAML's `key: value` lines; if this is an export, `unstrand init` drafts a site file for it";

/// Suggests a fix for a syntax error, if the cause is one of the common mistakes that are hard to see.
pub(super) fn usual_fix(text: &str, line: Option<usize>) -> &'static str {
    static BARE_RANGE: LazyLock<Regex> = LazyLock::new(|| crate::pattern(r"[\s\[,][\w.-]+\[\d"));
    let line = line.and_then(|line| text.lines().nth(line.checked_sub(1)?)).unwrap_or_default();
    if BARE_RANGE.is_match(line) {
        "; put a range in quotes, as in \"n[01-04]\""
    } else if line.starts_with("```") {
        "; remove the lines with ```"
    } else if line.contains('\t') {
        "; indent with spaces, not tabs"
    } else if text.contains('\u{a0}') {
        "; replace the file's non-breaking spaces with plain ones"
    } else {
        ""
    }
}

/// Rewords serde's messages for operators, and adds the fix.
pub(super) fn plain_words(message: &str, at: &KeyPath) -> String {
    static QUOTED: LazyLock<Regex> = LazyLock::new(|| crate::pattern("`([^`]*)`"));
    static TYPES: LazyLock<Regex> =
        LazyLock::new(|| crate::pattern(r"expected (struct \w+|[uif]\d+|usize|a sequence|a map)$"));
    static LONG_TEXT: LazyLock<Regex> =
        LazyLock::new(|| crate::pattern(r#"(string ".{80}).+(", expected )"#));
    static QUOTED_NUMBER: LazyLock<Regex> =
        LazyLock::new(|| crate::pattern(r#"string "[\d.]+", expected a (whole )?number.*"#));

    let mut quoted = QUOTED.captures_iter(message).map(|found| found.extract::<1>().1[0]);
    let first = quoted.next().unwrap_or_default();
    let keyed = |message: &str| match at.0.last() {
        Some(Step::Key(key)) => format!("{key}: {message}"),
        _ => message.into(),
    };
    if message.to_uppercase().contains(PLACEHOLDER) {
        return keyed(&format!("replace {PLACEHOLDER} with the true value, which the draft could not know"));
    } else if message.starts_with("unknown field") {
        return format!("unknown key `{first}`; {}", suggest(first, quoted));
    } else if message.starts_with("unknown variant") {
        return format!("unknown value `{first}`; {}", suggest(first, quoted));
    } else if message.starts_with("missing field") {
        return format!("`{first}` is required here; add it");
    }

    let message = LONG_TEXT.replace(message, "$1...$2");
    let message = TYPES.replace(&message, |found: &regex::Captures| match &found[1] {
        "u8" => "expected a whole number from 0 to 255",
        "u16" => "expected a whole number from 0 to 65535",
        "f64" => "expected a number",
        "a sequence" => "expected a list, such as [a, b]",
        other if other.starts_with(['u', 'i']) => "expected a whole number",
        _ => "expected keys and values",
    });
    keyed(&QUOTED_NUMBER.replace(&message, "$0; remove the quotes"))
}
