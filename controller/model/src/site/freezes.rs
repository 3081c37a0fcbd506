//! The `freeze` windows of `act`, in which nothing is loosened.

use std::collections::BTreeSet;

use jiff::civil::{self, Weekday};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Site, id_ranges};
use crate::entity::{Entity, EntityKind};
use crate::problem::{KeyPath, Problem, printable};
use crate::time::Time;
use crate::yaml::{Scalar, Scalars};

pub(super) const MAX_FREEZES: usize = 200;
pub const DAY_NAMES: [&str; 7] =
    ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct FreezeFile {
    /// A date and time, or a time of day for a window that repeats.
    from: Option<Scalar>,
    until: Option<Scalar>,
    /// The days of the week on which a window that repeats begins.
    days: Option<Scalars>,
    only: Option<Scalars>,
    why: Option<Scalar>,
}

#[derive(Debug)]
pub struct Freeze {
    when: When,
    /// All that it covers. `None` means the whole site.
    only: Option<BTreeSet<Entity>>,
    /// Such as "the freeze until 18:00 local time (launch)".
    pub description: String,
}

#[derive(Debug)]
enum When {
    Once {
        from: Time,
        until: Time,
    },
    /// It runs into the next day unless `until` is later than `from`.
    Weekly {
        days: Vec<Weekday>,
        from: civil::Time,
        until: civil::Time,
    },
}

pub fn day_name(day: Weekday) -> &'static str {
    DAY_NAMES[day.to_monday_zero_offset() as usize]
}

impl FreezeFile {
    pub fn resolve(self, site: &Site, at: &KeyPath) -> Result<Freeze, Problem> {
        let refuse = |key: &str, why: String| at.key(key).problem(format!("{key}: {why}"));
        let time_of_day = |text: &Option<Scalar>| match text.as_ref().map(|Scalar(text)| text.trim()) {
            None | Some("24:00") => Some(civil::Time::MIN),
            Some(text) => civil::Time::strptime("%H:%M", text).ok(),
        };
        let when = match (&self.from, &self.until, time_of_day(&self.from).zip(time_of_day(&self.until))) {
            (Some(_), None, _) | (None, Some(_), _) => {
                return Err(at.problem("`from` and `until` go together; add the other"));
            }
            (None, None, _) if self.days.is_none() => {
                return Err(at.problem("a freeze needs `from` and `until`, or `days`"));
            }
            (.., Some(_)) if site.time_zone.is_none() => {
                return Err(at.problem("a freeze that repeats needs the site's `time_zone`; add it"));
            }
            (.., Some((from, until))) => {
                let days = days(self.days).map_err(|why| refuse("days", why))?;
                When::Weekly { days, from, until }
            }
            _ if self.days.is_some() => {
                return Err(refuse(
                    "days",
                    "needs times of day in `from` and `until`, such as \"18:00\"".into(),
                ));
            }
            (from, until, _) => {
                let parse = |key, text: &Option<Scalar>| {
                    site.parse_time(text.as_ref().map_or("", |text| &text.0)).map_err(|why| refuse(key, why))
                };
                let (from, until) = (parse("from", from)?, parse("until", until)?);
                if until <= from {
                    return Err(refuse("until", "must be later than `from`".into()));
                }
                When::Once { from, until }
            }
        };
        let only = self.only.map(|ids| covered(site, ids)).transpose().map_err(|why| refuse("only", why))?;
        let until = self.until.map_or(String::new(), |Scalar(text)| {
            let is_local = text.trim().parse::<jiff::Timestamp>().is_err();
            format!(" until {text}{}", if is_local { " local time" } else { "" })
        });
        let why = self.why.map(|Scalar(text)| format!(" ({text:.200})")).unwrap_or_default();
        Ok(Freeze { when, only, description: printable(&format!("the freeze{until}{why}")) })
    }
}

fn days(written: Option<Scalars>) -> Result<Vec<Weekday>, String> {
    let week = || Weekday::Monday.cycle_forward().take(DAY_NAMES.len());
    let day = |text: &String| {
        let found = week().find(|&day| text.len() >= 3 && day_name(day).starts_with(&text.to_lowercase()));
        found.ok_or_else(|| format!("`{text}` is not a day; list each, as in [sat, sun]"))
    };
    match written {
        None => Ok(week().collect()),
        Some(Scalars(names)) if names.is_empty() => Err("is empty; list days, or leave it out".into()),
        Some(Scalars(names)) => names.iter().map(day).collect(),
    }
}

/// The entities that a hold on these would cover.
fn covered(site: &Site, Scalars(patterns): Scalars) -> Result<BTreeSet<Entity>, String> {
    let kinds = [EntityKind::Feed, EntityKind::CoolingLoop, EntityKind::Rack, EntityKind::Node];
    let mut named = BTreeSet::new();
    for pattern in patterns.into_iter().collect::<BTreeSet<_>>() {
        for name in id_ranges::expand(&pattern).unwrap_or(vec![pattern]) {
            named.insert(site.find(&name, &kinds)?);
        }
    }
    let all: BTreeSet<_> = named.into_iter().flat_map(|entity| site.with_dependants(entity)).collect();
    if all.is_empty() { Err("is empty; list ids, or leave it out".into()) } else { Ok(all) }
}

impl Freeze {
    pub fn covers(&self, target: Entity) -> bool {
        self.only.as_ref().is_none_or(|only| only.contains(&target))
    }

    pub fn has_passed(&self, now: Time) -> bool {
        matches!(self.when, When::Once { until, .. } if until <= now)
    }

    pub fn is_in_force(&self, site: &Site, now: Time) -> bool {
        match &self.when {
            When::Once { from, until } => (*from..*until).contains(&now),
            When::Weekly { days, from, until } => {
                // Where the clocks change, the window is the longer of the two that it could mean.
                let window = |day: civil::Date| {
                    let (zone, last_day) =
                        (site.time_zone.as_ref()?, if from < until { day } else { day.tomorrow().ok()? });
                    let start = zone.to_ambiguous_timestamp(day.to_datetime(*from)).earlier().ok()?;
                    let end = zone.to_ambiguous_timestamp(last_day.to_datetime(*until)).later().ok()?;
                    Some(Time::from(start)..Time::from(end))
                };
                let today = site.local_time(now).map(|local| local.date());
                let first_days = [today, today.and_then(|day| day.yesterday().ok())].into_iter().flatten();
                first_days
                    .filter(|day| days.contains(&day.weekday()))
                    .filter_map(window)
                    .any(|window| window.contains(&now))
            }
        }
    }
}
