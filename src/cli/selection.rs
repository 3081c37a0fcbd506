//! The flags that choose a part of a site's exports, for `assess` and `plan`.

use clap::Args;
use unstrand_model::time::Time;

#[derive(Args, Clone, Default)]
pub struct Selection {
    /// Leave out what is earlier, such as 2026-03-01 or 2026-03-01T06:00+01:00; UTC unless an offset is given
    #[arg(long, value_name = "TIME")]
    pub from: Option<Time>,
    /// Leave out what is at this time or later
    #[arg(long, value_name = "TIME")]
    pub to: Option<Time>,
    /// Leave out a period, such as 2026-03-09T10:00..2026-03-09T12:00; give it once for each
    #[arg(long, value_name = "FROM..TO", value_parser = period)]
    pub exclude: Vec<(Time, Time)>,
}

fn period(text: &str) -> Result<(Time, Time), String> {
    let ends = text.split_once("..").or(text.split_once('/'));
    let (from, to) = ends.ok_or("write its start and its end, such as 2026-03-09T10:00..2026-03-09T12:00")?;
    let (from, to): (Time, Time) = (from.trim().parse()?, to.trim().parse()?);
    (from < to).then_some((from, to)).ok_or("its start must lie before its end".into())
}
