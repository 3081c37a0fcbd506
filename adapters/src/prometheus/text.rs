//! Prometheus's text format, and selectors of the form `name{label="value"}`.

use std::borrow::Cow;
use std::sync::Arc;

type Labels<'a> = Arc<[(Cow<'a, str>, Cow<'a, str>)]>;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Series<'a> {
    pub name: Cow<'a, str>,
    pub labels: Labels<'a>,
}

pub(super) struct Line<'a> {
    pub series: Series<'a>,
    pub value: f64,
    /// Milliseconds since 1970.
    pub timestamp: Option<i64>,
}

impl Series<'_> {
    pub fn selector(text: &str) -> Option<Series<'static>> {
        let (name, rest) = word(text.trim())?;
        let (labels, _) = labels(rest).filter(|(_, rest)| rest.is_empty())?;
        let owned = |text: &str| Cow::Owned(text.into());
        let labels = labels.iter().map(|(label, value)| (owned(label), owned(value))).collect();
        Some(Series { name: owned(name), labels })
    }

    /// As in Prometheus, a label that is absent is empty.
    pub fn label(&self, name: &str) -> &str {
        self.labels.iter().find(|(label, _)| label == name).map_or("", |(_, value)| value)
    }

    pub(super) fn has_labels_of(&self, selector: &Series) -> bool {
        selector.labels.iter().all(|(label, value)| self.label(label) == value)
    }
}

/// Parses the labels that follow a metric name, if any, and returns them with the remaining text.
fn labels(text: &str) -> Option<(Labels<'_>, &str)> {
    let Some(mut rest) = text.trim_start().strip_prefix('{') else { return Some((Labels::default(), text)) };
    let mut labels = Vec::new();
    loop {
        rest = rest.trim_start_matches([',', ' ', '\t']);
        if let Some(rest) = rest.strip_prefix('}') {
            return Some((labels.into(), rest));
        }
        let (label, after) = word(rest)?;
        let value;
        (value, rest) = quoted(after.trim_start().strip_prefix('=')?.trim_start())?;
        labels.push((label.into(), value));
    }
}

/// An exporter lists the same devices in the same order under each metric, so their labels are parsed once.
#[derive(Default)]
struct Devices<'a> {
    /// Each device's labels, as written and as parsed.
    known: Vec<(&'a str, Labels<'a>)>,
    next: usize,
}

impl<'a> Devices<'a> {
    fn labels(&mut self, text: &'a str) -> Option<(Labels<'a>, &'a str)> {
        for guess in [self.next, 0] {
            if let Some((written, labels)) = self.known.get(guess)
                && let Some(rest) = text.strip_prefix(written)
            {
                self.next = guess + 1;
                return Some((labels.clone(), rest));
            }
        }
        let (labels, rest) = labels(text)?;
        if !labels.is_empty() {
            self.known.push((&text[..text.len() - rest.len()], labels.clone()));
        }
        Some((labels, rest))
    }
}

fn word(text: &str) -> Option<(&str, &str)> {
    let length = text.bytes().take_while(|byte| byte.is_ascii_alphanumeric() || b"_:".contains(byte)).count();
    (length > 0).then(|| text.split_at(length))
}

fn quoted(text: &str) -> Option<(Cow<'_, str>, &str)> {
    let (mut rest, mut value) = (text.strip_prefix('"')?, Cow::Borrowed(""));
    loop {
        let (plain, tail) = rest.split_at(rest.find(['"', '\\'])?);
        value += plain;
        let mut after = tail[1..].chars();
        if tail.starts_with('"') {
            return Some((value, after.as_str()));
        }
        value.to_mut().push(after.next().map(|escaped| if escaped == 'n' { '\n' } else { escaped })?);
        rest = after.as_str();
    }
}

/// Parses the samples of the wanted metrics. For any other line, only the name is read.
pub(super) fn lines<'a>(page: &'a str, is_wanted: impl Fn(&str) -> bool) -> Result<Vec<Line<'a>>, String> {
    let mut devices = Devices::default();
    let mut parse = |name: &'a str, rest| {
        let (labels, rest) = devices.labels(rest)?;
        let mut fields = rest.split_ascii_whitespace();
        let value = fields.next()?.parse().ok()?;
        let timestamp = fields.next().filter(|&field| field != "#").map(str::parse).transpose().ok()?;
        Some(Line { series: Series { name: name.into(), labels }, value, timestamp })
    };
    let numbered = (1..).zip(page.trim_start_matches('\u{feff}').lines().map(str::trim));
    (numbered.filter(|(_, text)| !text.is_empty() && !text.starts_with('#')))
        .filter_map(|(number, text)| {
            let line = match word(text) {
                Some((name, rest)) if is_wanted(name) => parse(name, rest),
                None if text.starts_with('<') => None,
                _ => return None,
            };
            Some(line.ok_or_else(|| format!("its line {number} is not Prometheus text; check the `url`")))
        })
        .collect()
}
