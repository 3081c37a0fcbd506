//! What is wrong with a user's file, and where.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::Regex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strsim::normalized_damerau_levenshtein as similarity;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    Key(String),
    Index(usize),
}

/// The path from a YAML document's root to one value. Checks report a path, and the `yaml` module finds its
/// line.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct KeyPath(pub Vec<Step>);

impl KeyPath {
    pub fn key(&self, key: &str) -> Self {
        self.then(Step::Key(key.into()))
    }

    pub fn index(&self, index: usize) -> Self {
        self.then(Step::Index(index))
    }

    pub fn first_key(&self) -> Option<&str> {
        if let Step::Key(key) = self.0.first()? { Some(key) } else { None }
    }

    pub fn join(self, rest: Self) -> Self {
        Self([self.0, rest.0].concat())
    }

    pub fn problem(&self, message: impl Into<String>) -> Problem {
        Problem { at: self.clone(), message: message.into() }
    }

    fn then(&self, step: Step) -> Self {
        Self(self.0.iter().cloned().chain([step]).collect())
    }
}

/// A fault in a YAML document. The message says what to do.
#[derive(Clone, Debug)]
pub struct Problem {
    pub at: KeyPath,
    pub message: String,
}

impl From<Problem> for Vec<Problem> {
    fn from(problem: Problem) -> Self {
        vec![problem]
    }
}

/// A fault in any file, shown as `FILE:LINE: message`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error, JsonSchema)]
pub struct FileError {
    pub file: String,
    pub line: Option<usize>,
    /// In characters, from 1.
    pub column: Option<usize>,
    pub message: String,
    #[serde(skip)]
    excerpt: Option<String>,
}

impl FileError {
    pub fn new(file: &Path, line: Option<usize>, message: impl Into<String>) -> Self {
        Self {
            file: file.display().to_string(),
            line,
            column: None,
            message: without_login(&message.into()),
            excerpt: None,
        }
    }

    /// Sets the column. Call this before [`Self::quoting`] or [`Self::showing`].
    pub fn at_column(self, column: Option<usize>) -> Self {
        Self { column, ..self }
    }

    /// Adds the offending line of `text`, to be shown under the message.
    pub fn quoting(self, text: &str) -> Self {
        let line = self.line.and_then(|line| text.lines().nth(line.checked_sub(1)?));
        self.showing(line.unwrap_or_default())
    }

    /// Adds the offending line itself.
    pub fn showing(mut self, line: &str) -> Self {
        // A secret that was written into a file by mistake must not be copied to a log.
        static SECRET: LazyLock<Regex> =
            LazyLock::new(|| crate::pattern(r#"(?i)((?:pas|pwd|psw|tok|secr|key)\w*["']?\s*[:=]\s*).*"#));
        let shown = without_login(&SECRET.replace(line, "$1..."));
        let shown: String = printable(shown.trim()).chars().take(160).collect();
        let carets =
            self.column.and_then(|column| carets(line, column, &shown, self.file.ends_with(".rhai")));
        self.excerpt = Some(carets.map(|carets| format!("{shown}\n       | {carets}")).unwrap_or(shown));
        self
    }

    /// The error without its excerpt, for logs.
    pub fn one_line(&self) -> String {
        let line = self.line.map(|line| format!(":{line}")).unwrap_or_default();
        printable(&format!("{}{line}: {}", self.file, self.message))
    }
}

/// Returns carets that underline the word at `column` of `line`, or `None` if `shown` omits that word.
fn carets(line: &str, column: usize, shown: &str, is_script: bool) -> Option<String> {
    let before = column.checked_sub(1 + line.chars().take_while(|each| each.is_whitespace()).count())?;
    let written = printable(line.trim());
    let is_shown = written.chars().zip(shown.chars()).take_while(|(a, b)| a == b).count() > before;
    let marks = if is_script { "_" } else { "_./-" };
    let rest: Vec<_> = shown.chars().skip(before).collect();
    let word = match rest[..] {
        [quote @ ('"' | '\''), ref inside @ ..] => {
            inside.iter().position(|&each| each == quote).map_or(1, |end| end + 2)
        }
        _ => rest.iter().take_while(|&&each| each.is_alphanumeric() || marks.contains(each)).count(),
    };
    is_shown.then(|| [" ".repeat(before), "^".repeat(word.max(1))].concat())
}

impl fmt::Display for FileError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.one_line())?;
        match (self.line, &self.excerpt) {
            (Some(line), Some(excerpt)) if !excerpt.is_empty() => write!(f, "\n{line:>6} | {excerpt}"),
            _ => Ok(()),
        }
    }
}

/// All the errors that were found, so that the user can fix them in one edit.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{}", .0.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n"))]
pub struct FileErrors(pub Vec<FileError>);

impl FileErrors {
    pub fn one_line(&self) -> String {
        self.0.iter().map(FileError::one_line).collect::<Vec<_>>().join("; ")
    }
}

impl From<FileError> for FileErrors {
    fn from(error: FileError) -> Self {
        Self(vec![error])
    }
}

/// Text without the `user:password@` of any address in it.
pub fn without_login(text: &str) -> String {
    static LOGIN: LazyLock<Regex> = LazyLock::new(|| crate::pattern(r#"(://)[^\s/]*@|[^\s/"'`:]+:[^\s/]+@"#));
    LOGIN.replace_all(text, "$1...@").into()
}

/// Replaces the control characters in untrusted text with spaces, so that the text cannot control a terminal
/// or forge a log line.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}

/// Suggests the name in `valid` that is nearest to `wrong`, or lists the first few if none is close.
pub fn suggest<'a>(wrong: &str, valid: impl IntoIterator<Item = &'a str>) -> String {
    const MAX_LISTED: usize = 12;
    let valid: Vec<_> = valid.into_iter().collect();
    let wrong: String = wrong.chars().take(200).collect();
    // Case only breaks ties.
    let folded = wrong.to_lowercase();
    let nearest = valid
        .iter()
        .map(|name| ((similarity(&folded, &name.to_lowercase()), similarity(&wrong, name)), name))
        .reduce(|best, next| if next.0 > best.0 { next } else { best });
    match nearest {
        Some(((similarity, _), name)) if similarity >= 0.5 => format!("did you mean `{name}`?"),
        Some(_) => {
            let more = if valid.len() > MAX_LISTED { ", ..." } else { "" };
            format!("use one of: {}{more}", valid[..valid.len().min(MAX_LISTED)].join(", "))
        }
        None => "there are none, so add one first".into(),
    }
}

/// Resolves a path that is written in `file` relative to that file's folder.
pub fn beside(file: &Path, path: &Path) -> PathBuf {
    file.parent().unwrap_or(Path::new("")).join(path)
}
