//! A period of the daemon's history, as selected by flags or by a request.

use clap::Args;
use unstrand_model::time::{Span, Time};

pub const DEFAULT_HISTORY: Span = Span::minutes(60);
pub const DEFAULT_BACKTEST: Span = Span::minutes(6 * 60);
pub const DEFAULT_STATEMENT: Span = Span::days(30);

#[derive(Args, Clone, Copy)]
pub struct Period {
    /// How far to look back, such as 30m or 2d
    #[arg(long, value_name = "TIME")]
    pub last: Option<Span>,
    /// Where to begin instead, such as 2026-03-01T06:00; UTC unless an offset is given
    #[arg(long, value_name = "TIME")]
    pub from: Option<Time>,
    /// Where to end, if not now
    #[arg(long, value_name = "TIME")]
    pub to: Option<Time>,
}

impl Period {
    /// The flags that were given, as the parameters of a request.
    pub fn query(self) -> Vec<(&'static str, String)> {
        let times = [("from", self.from), ("to", self.to)].map(|(key, time)| Some((key, time?.to_string())));
        self.last
            .map(|last| ("last", last.to_string()))
            .into_iter()
            .chain(times.into_iter().flatten())
            .collect()
    }

    /// A period whose times are given as text, each a time or a date.
    pub fn parse(last: Option<Span>, from: Option<&str>, to: Option<&str>) -> Result<Self, String> {
        let time = |text: Option<&str>| text.map(str::parse).transpose();
        Ok(Self { last, from: time(from)?, to: time(to)? })
    }

    /// Returns the period's start and end.
    pub fn resolve(self, default_span: Span, now: Time) -> Result<(Time, Time), &'static str> {
        let end = self.to.map_or(now, |to| to.min(now));
        match (self.from, self.last) {
            (Some(_), Some(_)) => Err("give `last` or `from`, but not both"),
            (Some(from), None) if from >= end => Err("`from` must lie before `to`, and in the past"),
            (from, last) => Ok((from.unwrap_or(end - last.unwrap_or(default_span)), end)),
        }
    }
}
