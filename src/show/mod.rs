//! Formats results as human-readable text.

pub mod account;
pub mod campaign;
pub mod comparison;
pub mod control;
pub mod decisions;
pub mod findings;
pub mod history;
pub mod indices;
pub mod insight;
pub mod mismatches;
pub mod numbers;
pub mod plan;
pub mod policy;
pub mod room;
pub mod statement;
pub mod waste;
pub mod worth;

use comfy_table::{Row, Table, presets};
use unstrand_model::signal::Signal;
use unstrand_model::time::Time;

const WIDTH: usize = 100;
const DETAIL: &str = "      ";
const NAMES_SHOWN: usize = 4;

/// Whether tables list a signal. The other derived ones are only in JSON.
pub fn is_listed(signal: Signal) -> bool {
    !signal.is_derived() || matches!(signal, Signal::Headroom | Signal::Heat)
}

/// Columns aligned by spaces.
pub fn table(header: impl Into<Row>, rows: impl IntoIterator<Item = impl Into<Row>>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header).add_rows(rows);
    table.column_iter_mut().for_each(|column| _ = column.set_padding((2, 0)));
    table.trim_fmt() + "\n"
}

/// Lines that wrap, with every line but the first indented by `rest`.
pub fn wrapped(first: &str, rest: &str, text: &str) -> String {
    let options = textwrap::Options::new(WIDTH).initial_indent(first).subsequent_indent(rest);
    textwrap::fill(text, options.break_words(false).word_splitter(textwrap::WordSplitter::NoHyphenation))
        + "\n"
}

/// A titled list, or nothing if it is empty.
pub fn section(title: &str, items: impl IntoIterator<Item = String>) -> String {
    let body: String = items.into_iter().map(|item| wrapped("  ", DETAIL, &item)).collect();
    if body.is_empty() { body } else { format!("\n{title}\n{body}") }
}

/// Lists all the names if there are few. Otherwise it gives the first name and a count of the rest.
pub fn names(names: &[impl AsRef<str>]) -> String {
    match names {
        [first, rest @ ..] if names.len() > NAMES_SHOWN => {
            format!("{} and {} more", first.as_ref(), rest.len())
        }
        _ => names.iter().map(AsRef::as_ref).collect::<Vec<_>>().join(", "),
    }
}

/// A user's text for a cell of CSV. A spreadsheet would run a cell that begins like a formula.
pub fn spreadsheet_text(text: &str) -> String {
    format!("{}{text}", if text.starts_with(['=', '+', '-', '@', '\t', '\r']) { "'" } else { "" })
}

pub fn or_dash(cell: Option<String>) -> String {
    cell.unwrap_or("-".into())
}

pub fn count(number: usize, one: &str, many: &str) -> String {
    format!("{number} {}", if number == 1 { one } else { many })
}

/// Formats a time to the second, in UTC, without the zone.
pub fn clock(time: Time) -> String {
    to_the_second(time).to_string().replace('T', " ").replace('Z', "")
}

fn to_the_second(time: Time) -> Time {
    Time(time.0 - time.0.rem_euclid(1000))
}
