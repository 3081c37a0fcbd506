//! Lines of YAML with their comments. External text must be escaped with [`scalar`] before it goes into a
//! line.

use std::fmt::{self, Write};

use serde::Serialize;
use unstrand_adapters::access::Secret;
use unstrand_model::yaml::PLACEHOLDER;

use crate::show::count;

/// A site file that is yet to be completed. These keys are public: add, but never rename.
#[derive(Serialize)]
pub struct Drafted {
    pub site_file: String,
    guesses: Vec<Remark>,
    fill_in: Vec<Remark>,
}

/// A line of the draft, and what its comment says.
#[derive(Serialize)]
struct Remark {
    line: usize,
    message: String,
}

impl Drafted {
    pub fn of(lines: &[Line]) -> Self {
        let remarks = |of_line: fn(&Line) -> &Vec<String>| {
            let each = (1..)
                .zip(lines)
                .flat_map(|(line, text)| of_line(text).iter().map(move |message| (line, message)));
            each.map(|(line, message)| Remark { line, message: message.clone() }).collect()
        };
        let site_file = lines.iter().map(|line| format!("{line}\n")).collect();
        Self { site_file, guesses: remarks(|line| &line.guesses), fill_in: remarks(|line| &line.needs) }
    }

    pub fn next_steps(&self) -> String {
        format!(
            "Save this in the present folder. Check {} and replace {}, then run `unstrand check` on it.",
            count(self.guesses.len(), "guess", "guesses"),
            count(self.fill_in.len(), PLACEHOLDER, PLACEHOLDER),
        )
    }
}

#[derive(Clone, Default, PartialEq)]
pub struct Line {
    pub yaml: String,
    pub guesses: Vec<String>,
    /// What belongs in place of each placeholder.
    pub needs: Vec<String>,
}

impl Line {
    pub fn new(yaml: impl Into<String>) -> Self {
        Self { yaml: yaml.into(), ..Self::default() }
    }

    pub fn guess(mut self, guess: impl Into<String>) -> Self {
        self.guesses.push(guess.into());
        self
    }

    pub fn need(mut self, need: impl Into<String>) -> Self {
        self.needs.push(need.into());
        self
    }

    pub fn indented(self, spaces: usize) -> Self {
        Self { yaml: format!("{:spaces$}{}", "", self.yaml), ..self }
    }
}

impl fmt::Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.yaml)?;
        let comments = [("fill in", &self.needs), ("guess", &self.guesses)];
        let mut comments = comments.into_iter().filter(|(_, remarks)| !remarks.is_empty());
        comments.try_for_each(|(kind, remarks)| write!(f, "   # {kind}: {}", remarks.join("; ")))
    }
}

/// Formats any text as a single-line YAML string, with quotes and escapes if it needs them.
pub fn scalar(text: &str) -> String {
    let is_word = text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '_' | '-' | '.' | '/'))
        && !["null", "true", "false"].iter().any(|keyword| keyword.eq_ignore_ascii_case(text));
    if is_word {
        return text.into();
    }
    let mut quoted = String::from('"');
    for c in text.chars() {
        match c {
            '"' | '\\' => quoted.extend(['\\', c]),
            ' '..='~' | '°' => quoted.push(c),
            _ if c.is_alphanumeric() => quoted.push(c),
            _ => _ = write!(quoted, "\\U{:08X}", u32::from(c)),
        }
    }
    quoted + "\""
}

/// Where a secret is, as a site file writes it.
pub fn secret(place: &Secret) -> String {
    match place {
        Secret::File(path) => format!("{{ file: {} }}", scalar(&path.to_string_lossy())),
        Secret::Env(name) => format!("{{ env: {name} }}"),
    }
}

/// One value, or a list of several.
pub fn scalars<'a>(texts: impl IntoIterator<Item = &'a str>) -> String {
    match &texts.into_iter().map(scalar).collect::<Vec<_>>()[..] {
        [one] => one.clone(),
        several => format!("[{}]", several.join(", ")),
    }
}
