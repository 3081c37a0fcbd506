//! The report: one HTML file that needs no network. All text goes through maud, which escapes it.

mod evidence;
mod measures;
mod room;
mod summary;
mod writes;

use std::path::Path;

use anyhow::Context;
use maud::{DOCTYPE, Markup, PreEscaped, Render, html};
use unstrand_controller::assessment::Assessment;
use unstrand_controller::capacity::{RackKind, RackPlan};
use unstrand_model::site::Site;

pub use self::writes::Writes;
use crate::show::clock;
use crate::{charts, output};

/// If injected text got past the escaping, this policy would stop it from loading or sending anything.
const CONTENT_POLICY: &str =
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:";

pub enum Origin {
    Exports,
    Simulation { seed: u64 },
    Daemon(Writes),
}

pub struct Page<'a> {
    pub site: &'a Site,
    pub assessment: &'a Assessment,
    pub racks: Option<RackPlan>,
    pub origin: Origin,
}

impl<'a> Page<'a> {
    /// Builds a page whose rack plan adds racks of the site's most common kind.
    pub fn new(site: &'a Site, assessment: &'a Assessment, origin: Origin) -> Self {
        let racks = RackKind::most_common(site).and_then(|kind| RackPlan::for_report(site, kind, assessment));
        Self { site, assessment, racks, origin }
    }

    pub fn write(&self, path: &Path) -> anyhow::Result<()> {
        std::fs::write(path, self.html())
            .with_context(|| format!("cannot write the report to {}; check its folder", path.display()))?;
        output::note(format_args!("The report is in {}", path.display()));
        Ok(())
    }

    pub fn html(&self) -> String {
        let Self { site, assessment, racks, origin } = self;
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta http-equiv="Content-Security-Policy" content=(CONTENT_POLICY);
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    link rel="icon" href="data:,";
                    title { "Stranded capacity: " (site.name) }
                    style { (PreEscaped(include_str!("report.css"))) }
                }
                body {
                    header {
                        p.kicker { "Stranded capacity" }
                        h1 { (site.name) }
                        p.muted { (self.period()) ". " (origin.describe()) }
                    }
                    main {
                        (summary::summary(assessment))
                        @if let Some(plan) = racks { (room::racks(plan)) }
                        (summary::actions(assessment))
                        (room::room(assessment))
                        (measures::measures(site, assessment))
                        (evidence::findings(&assessment.report))
                        @match origin {
                            Origin::Daemon(writes) => (writes::would_be(writes)),
                            _ => (writes::recommended_at_end(&assessment.report)),
                        }
                        (evidence::readings(assessment))
                        (evidence::gaps(assessment))
                    }
                    footer.muted {
                        "Made by unstrand " (env!("CARGO_PKG_VERSION")) ". The patterns and PSCI follow PhysaFlow's Stranded "
                        "Capacity Index, the funnel follows Amogh Garg, and ETT follows Meta. Charts by Apache ECharts."
                    }
                    script { (PreEscaped(charts::SCRIPT)) }
                }
            }
        };
        page.into_string()
    }

    fn period(&self) -> String {
        let period = self.assessment.start.zip(self.assessment.end);
        period.map_or("No readings".into(), |(start, end)| format!("{} to {} UTC", clock(start), clock(end)))
    }
}

impl Origin {
    fn describe(&self) -> String {
        match self {
            Self::Exports => "From exported files.".into(),
            Self::Simulation { seed } => {
                format!("Simulated, with seed {seed}: no figure here is a measurement.")
            }
            Self::Daemon(Writes { has_acted: true, .. }) => {
                "From the daemon's history, in which it acted on the plant.".into()
            }
            Self::Daemon(_) => "From the history of a dry run: nothing was written to any device.".into(),
        }
    }
}

fn table(
    header: impl IntoIterator<Item: Render>,
    rows: impl IntoIterator<Item: IntoIterator<Item = String>>,
) -> Markup {
    html! {
        table {
            thead { tr { @for title in header { th { (title) } } } }
            tbody { @for row in rows { tr { @for cell in row { td { (cell) } } } } }
        }
    }
}
