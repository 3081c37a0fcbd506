//! `kind: prometheus`: any exporter's page, with a selector for each point.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use futures_util::future::join_all;
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use unstrand_model::message::Fault;
use unstrand_model::problem::{KeyPath, Problem};
use unstrand_model::signal::SignalId;
use unstrand_model::site::Site;
use unstrand_model::time::Span;
use unstrand_model::units::Unit;
use unstrand_model::yaml::Scalar;

use super::text::{self, Line, Series};
use super::{DEFAULT_EVERY, DEFAULT_TIMEOUT, MAX_PAGE_BYTES};
use crate::access::{Access, Secret, Tls};
use crate::fleet::Fleet;
use crate::inbox::{Flaw, SampleSender, sample_with_note};
use crate::point::{self, CommonKeys, Point, Points};
use crate::polling::Polling;
use crate::source::{SharedConnections, Source, Task};
use crate::values::age;
use crate::web::{Url, Web, parse_url};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct File {
    url: Option<String>,
    username: Option<Scalar>,
    password: Option<Secret>,
    token: Option<Secret>,
    tls: Option<Tls>,
    every: Option<Span>,
    stale_after: Option<Span>,
    timeout: Option<Span>,
    #[schemars(schema_with = "unstrand_model::schema::points::<PointFile>")]
    points: Points,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct PointFile {
    metric: String,
    url: Option<String>,
    scale: Option<f64>,
    offset: Option<f64>,
    unit: Option<Unit>,
}

type Selected = (Point, Series<'static>);

#[derive(Clone)]
pub(crate) struct Config {
    web: Web,
    pub polling: Polling,
    pages: IndexMap<Url, Vec<Selected>>,
}

impl File {
    pub fn resolve(self, site: &Site, site_path: &Path, at: &KeyPath) -> Result<Config, Vec<Problem>> {
        let access =
            Access { username: self.username, password: self.password, token: self.token, tls: self.tls }
                .resolve(site_path, at)?;
        let default_url = self.url.map(|url| parse_url(&url, &access, at)).transpose()?;
        let points = point::resolve_all(self.points, site, at, |signal, written, at| {
            let PointFile { metric, url, scale, offset, unit } = written;
            let url = url.map(|url| parse_url(&url, &access, at)).transpose()?.or(default_url.clone());
            let selector = Series::selector(&metric).ok_or_else(|| {
                at.key("metric")
                    .problem(r#"metric: write a name, or one with exact labels as in watts{pdu="a"}"#)
            })?;
            let point = Point::new(signal, CommonKeys { scale, offset, unit, writable: false }, at)?;
            Ok((
                url.ok_or_else(|| at.problem("give the source a `url`, or this point its own"))?,
                (point, selector),
            ))
        })?;
        let mut pages: IndexMap<_, Vec<_>> = IndexMap::new();
        points.into_iter().for_each(|(url, point)| pages.entry(url).or_default().push(point));
        Ok(Config {
            web: Web::new(access, self.timeout.unwrap_or(DEFAULT_TIMEOUT), MAX_PAGE_BYTES),
            polling: Polling::new(self.every.unwrap_or(DEFAULT_EVERY), self.stale_after, at)?,
            pages,
        })
    }
}

impl Config {
    pub async fn run(self, sender: SampleSender) {
        let fleet = Fleet::new(sender, self.pages.len());
        let pages = self.pages.iter().enumerate();
        join_all(pages.map(|(index, (url, points))| {
            fleet.poll(index, self.polling.every, || self.scrape(url, points, &fleet.sender))
        }))
        .await;
    }

    async fn scrape(&self, url: &Url, points: &[Selected], sender: &SampleSender) -> Result<(), String> {
        let answer = self.web.get(url.clone()).await?;
        let page = answer.text();
        let mut by_name: HashMap<&str, Vec<_>> =
            points.iter().map(|(_, selector)| (&*selector.name, Vec::new())).collect();
        let lines =
            text::lines(&page, |name| by_name.contains_key(name)).map_err(|why| answer.fault(&why))?;
        for line in &lines {
            by_name.get_mut(&*line.series.name).into_iter().for_each(|named| named.push(line));
        }
        let (now, fresh_for) = (sender.clock.now(), self.polling.stale_after);
        let sample = |(point, selector): &Selected| {
            let read = only_match(&by_name[&*selector.name], selector).and_then(|line| {
                let age =
                    line.timestamp.map_or(Ok(Span::ZERO), |millis| age(&millis.into(), &sender.clock))?;
                Ok((point.value(line.value), age))
            });
            sample_with_note(point.signal, read, now, fresh_for)
        };
        sender.send(Vec::from_iter(points.iter().map(sample)));
        Ok(())
    }
}

fn only_match<'a>(named: &[&'a Line<'a>], selector: &Series) -> Result<&'a Line<'a>, Flaw> {
    let name = &selector.name;
    let mut matches = named.iter().filter(|line| line.series.has_labels_of(selector));
    match (matches.next(), matches.next()) {
        (Some(line), None) if line.value.is_finite() => Ok(line),
        (Some(line), None) => Err((Fault::NotAvailable, format!("the exporter gives {}", line.value))),
        (Some(first), Some(second)) => {
            let differing =
                first.series.labels.iter().find(|(label, value)| second.series.label(label) != value);
            let advice =
                differing.map(|(label, value)| format!(", such as {label}={value:?}")).unwrap_or_default();
            Err((Fault::Contradicted, format!("several series of {name} match; add a label{advice}")))
        }
        _ if named.is_empty() => Err((Fault::NotAvailable, format!("the exporter has no metric {name}"))),
        _ => Err((Fault::NotAvailable, format!("no series of {name} has these labels"))),
    }
}

impl Source for Config {
    fn points(&self, _: &Site) -> Vec<Point> {
        self.pages.values().flatten().map(|(point, _)| *point).collect()
    }

    /// This source only reads.
    fn write_addresses(&self, _: &Site) -> Vec<(SignalId, String)> {
        Vec::new()
    }

    fn start(&self, _: Arc<Site>, sender: SampleSender, _: &mut SharedConnections) -> Task {
        Box::pin(self.clone().run(sender))
    }

    fn stale_after(&self, _: SignalId) -> Option<Span> {
        Some(self.polling.stale_after)
    }

    fn warnings(&self) -> Vec<String> {
        self.pages.keys().take(1).flat_map(|url| self.web.warnings(url)).collect()
    }
}
