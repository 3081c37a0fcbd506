//! A signal's values over a case, such as `60 kW for 30m, missing for 5m, 40 kW to 80 kW for 25m`.

use unstrand_model::entity::EntityKind;
use unstrand_model::message::Job;
use unstrand_model::signal::{Signal, split_job_signal};
use unstrand_model::site::{Site, id_ranges};
use unstrand_model::time::Span;
use unstrand_model::units::{Dimension, Quantity};

pub(super) struct Series {
    pub signals: Vec<String>,
    segments: Vec<Segment>,
}

struct Segment {
    /// The values at the segment's start and end, or `None` if the signal is missing during it.
    values: Option<(f64, f64)>,
    ends: Span,
    span: Span,
}

impl Series {
    /// `name` may contain id ranges, such as `n[1-2]`.
    pub fn parse(name: &str, text: &str, site: &Site, jobs: &[Job]) -> Result<Self, String> {
        let signals = if site.point(name).is_some() { vec![name.into()] } else { id_ranges::expand(name)? };
        let mut found = Vec::new();
        for name in &signals {
            found.push(match split_job_signal(name) {
                Some((id, signal)) if jobs.iter().any(|job| job.id == id) => {
                    (site.signals.find(EntityKind::Job, signal, |_| true)?, None)
                }
                Some((id, _)) if site.point(name).is_none() => {
                    return Err(format!("no job has the id `{id}`; add it to `jobs`"));
                }
                _ => site.find_signal(name).map(|id| (id.signal, Some(id)))?,
            });
        }
        let (signal, id) = *found.first().ok_or("it names no signal")?;
        let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
        if text.as_bytes().windows(3).any(|three| matches!(three, [b'0'..=b'9', b',', b'0'..=b'9'])) {
            return Err(
                "write numbers with a decimal point and no thousands separator, and a space after a comma"
                    .into(),
            );
        }
        if text.eq_ignore_ascii_case("unmapped") {
            return Ok(Self { signals, segments: Vec::new() });
        }
        let (parts, mut segments): (Vec<_>, Vec<Segment>) =
            (text.trim_end_matches(',').split(',').map(str::trim).collect(), Vec::new());
        for (index, &part) in parts.iter().enumerate() {
            let (values, span) = match split(part, " for ") {
                Some((values, span)) => (values, span.parse()?),
                None if index + 1 == parts.len() && split(part, " to ").is_none() => (part, Span::ZERO),
                None => return Err(format!("say how long `{part}` lasts, as in `{part} for 10m`")),
            };
            let (from, to) = split(values, " to ").unwrap_or((values, values));
            let values = if values.eq_ignore_ascii_case("missing") {
                None
            } else {
                Some((value(from, signal)?, value(to, signal)?))
            };
            let is_possible = |value| id.is_none_or(|id| site.plausible(id).contains(&value));
            if values.is_some_and(|(from, to)| !is_possible(from) || !is_possible(to)) {
                return Err(format!(
                    "`{part}` is not physically possible here; correct it, or write `missing`"
                ));
            }
            let ends = Span(segments.last().map_or(0, |last| last.ends.0).saturating_add(span.0));
            segments.push(Segment { values, ends, span });
        }
        Ok(Self { signals, segments })
    }

    pub fn has_source(&self) -> bool {
        !self.signals.is_empty() && !self.segments.is_empty()
    }

    /// The time at which the series ends. Its last value continues after that.
    pub fn end(&self) -> Span {
        self.segments.last().map_or(Span::ZERO, |last| last.ends)
    }

    pub fn at(&self, elapsed: Span) -> Option<f64> {
        let segment = self
            .segments
            .get(self.segments.partition_point(|each| each.ends <= elapsed))
            .or(self.segments.last())?;
        let (from, to) = segment.values?;
        let left = (segment.ends - elapsed).0.max(0) as f64 / segment.span.0.max(1) as f64;
        Some(to + (from - to) * left)
    }
}

/// Splits `text` at the first occurrence of `word`, ignoring the case of `text`.
fn split<'a>(text: &'a str, word: &str) -> Option<(&'a str, &'a str)> {
    let at = text.to_ascii_lowercase().find(word)?;
    Some((&text[..at], &text[at + word.len()..]))
}

/// Parses a value into the signal's base unit. Only shares and counts may be written without a unit.
pub(super) fn value(text: &str, signal: Signal) -> Result<f64, String> {
    match (signal.dimension(), text.trim().parse::<f64>()) {
        (Dimension::Fraction, Ok(number)) if number > 1.0 => {
            Err(format!("a share is at most 1; for a percentage, write `{number}%`"))
        }
        (Dimension::Count | Dimension::Fraction, Ok(number)) if number.is_finite() => Ok(number),
        (Dimension::Count, _) => Err(format!("`{text}` is not a plain number")),
        (dimension, _) if signal == Signal::ThermalMargin => {
            Quantity::of(text, dimension).map(Quantity::as_difference)
        }
        (dimension, _) => Quantity::of(text, dimension).map(Quantity::in_base_unit),
    }
}
