//! Prometheus metrics. Their names and labels are public: add, but never rename.

mod indices;
mod readings;

use prometheus::{
    GaugeVec, Histogram, HistogramOpts, IntCounter, IntCounterVec, IntGauge, Opts, Registry, Result,
    TextEncoder, exponential_buckets,
};
use strum::VariantArray;
use unstrand_controller::assessment::Assessment;
use unstrand_model::journal::AuditEntry;
use unstrand_model::reading::Quality;
use unstrand_model::report::Finding;
use unstrand_model::site::ActionKind;
use unstrand_model::status::AlertKind;

use crate::snapshot::Snapshot;

/// The metrics that are kept between scrapes. All others are read from the snapshot at each scrape, so a
/// closed finding leaves no series behind.
#[derive(Clone)]
pub struct Metrics {
    pub tick_seconds: Histogram,
    pub store_failures: IntCounter,
    pub store_bytes: IntGauge,
    pub store_waiting: IntGauge,
    audit_events: IntCounterVec,
}

impl Metrics {
    pub fn new() -> Result<Self> {
        let ticks = HistogramOpts::new(
            "unstrand_tick_seconds",
            "Time taken by one tick, from its inputs to its writes and its report.",
        )
        .buckets(exponential_buckets(0.0005, 2.0, 15)?);
        Ok(Self {
            tick_seconds: Histogram::with_opts(ticks)?,
            audit_events: IntCounterVec::new(
                Opts::new("unstrand_audit_events_total", "Writes and what became of them, for each target."),
                &["event", "kind"],
            )?,
            store_bytes: IntGauge::new("unstrand_store_bytes", "What the data folder takes on the disk.")?,
            store_waiting: IntGauge::new(
                "unstrand_store_waiting_samples",
                "Samples that wait for the disk.",
            )?,
            store_failures: IntCounter::new(
                "unstrand_store_failures_total",
                "Writes to the store that failed or were dropped.",
            )?,
        })
    }

    pub fn count(&self, entry: &AuditEntry) {
        let event = serde_json::to_value(entry.event).unwrap_or_default();
        let labels = [event.as_str().unwrap_or_default(), entry.kind.map_or("", ActionKind::name)];
        self.audit_events.with_label_values(&labels).inc_by(entry.targets.len() as u64);
    }

    pub fn render(&self, snapshot: &Snapshot, assessment: Option<&Assessment>) -> Result<String> {
        let scrape = Scrape(Registry::new());
        scrape.0.register(Box::new(self.tick_seconds.clone()))?;
        scrape.0.register(Box::new(self.store_failures.clone()))?;
        scrape.0.register(Box::new(self.audit_events.clone()))?;
        scrape.0.register(Box::new(self.store_bytes.clone()))?;
        scrape.0.register(Box::new(self.store_waiting.clone()))?;
        scrape.control(snapshot)?;
        scrape.counter("unstrand_samples_total", "Samples received.", snapshot.samples_received)?;
        scrape.counter(
            "unstrand_samples_dropped_total",
            "Samples dropped because they came too fast.",
            snapshot.samples_dropped,
        )?;
        scrape.health(snapshot)?;
        scrape.results(snapshot)?;
        scrape.readings(snapshot)?;
        assessment.map_or(Ok(()), |assessment| scrape.indices(assessment))?;
        TextEncoder::new().encode_to_string(&scrape.0.gather())
    }
}

struct Scrape(Registry);

impl Scrape {
    fn control(&self, snapshot: &Snapshot) -> Result<()> {
        let status = &snapshot.control;
        self.gauge(
            "unstrand_mode",
            "1 for the present mode.",
            ["mode"],
            [([<&str>::from(status.mode)], 1.0)],
        )?;
        self.gauge(
            "unstrand_holds",
            "Parts on hold for maintenance.",
            [],
            [([], status.holds.len() as f64)],
        )?;
        let alerts =
            status.alerts.iter().map(|alert| ([<&str>::from(alert.kind)], alert.entities.len() as f64));
        self.gauge(
            "unstrand_alerts",
            "Entities with an alert.",
            ["kind"],
            alerts.chain(AlertKind::VARIANTS.iter().map(|kind| ([kind.into()], 0.0))),
        )
    }

    fn health(&self, snapshot: &Snapshot) -> Result<()> {
        let report = &snapshot.report;
        let about = [snapshot.hall.site.name.as_str(), env!("CARGO_PKG_VERSION")];
        self.gauge(
            "unstrand_info",
            "1, with the site's name and our version.",
            ["site", "version"],
            [(about, 1.0)],
        )?;
        let last_tick = snapshot.last_tick.map(|time| ([], time.0 as f64 / 1000.0));
        self.gauge("unstrand_last_tick_timestamp_seconds", "When the last tick ran.", [], last_tick)?;
        let sources =
            snapshot.sources.iter().map(|source| ([source.id.as_str()], f64::from(u8::from(source.up))));
        self.gauge("unstrand_source_up", "Whether a source answers.", ["source"], sources)?;
        let by_quality = Quality::ALL
            .map(|quality| [quality.name()])
            .into_iter()
            .zip(snapshot.qualities().map(|count| count as f64));
        self.gauge("unstrand_points", "Points by the quality of their reading.", ["quality"], by_quality)?;
        self.gauge(
            "unstrand_meter_mismatches",
            "Meters that fail a cross-check.",
            [],
            [([], report.mismatches.len() as f64)],
        )?;
        let doubted = report.mismatches.iter().map(|mismatch| ([mismatch.entity.as_str()], 1.0));
        self.gauge(
            "unstrand_entity_mismatches",
            "The cross-checks that an entity fails.",
            ["entity"],
            doubted,
        )?;
        let abstentions =
            report.abstained.iter().map(|gap| ([gap.policy.as_str()], gap.entities.len() as f64));
        self.gauge("unstrand_abstentions", "Entities that a policy cannot judge.", ["policy"], abstentions)?;
        let errors = report.policy_errors.iter().map(|failure| ([failure.policy.as_str()], 1.0));
        self.gauge("unstrand_policy_errors", "Errors in a policy.", ["policy"], errors)
    }

    fn results(&self, snapshot: &Snapshot) -> Result<()> {
        let report = &snapshot.report;
        let per_finding = |name, help, value: fn(&Finding) -> Option<f64>| {
            let values = report
                .findings
                .iter()
                .filter_map(|each| Some(([&*each.pattern, &*each.entity, &*each.policy], value(each)?)));
            self.gauge(name, help, ["pattern", "entity", "policy"], values)
        };
        per_finding("unstrand_finding", "1 for each open finding.", |_| Some(1.0))?;
        per_finding("unstrand_finding_silenced", "1 for each open finding that is silenced.", |finding| {
            finding.silenced.as_ref().map(|_| 1.0)
        })?;
        per_finding("unstrand_stranded_watts", "Capacity that a finding shows to be unused.", |finding| {
            finding.stranded_watts
        })?;
        per_finding(
            "unstrand_wasted_watts",
            "Power that a finding shows to be spent for nothing.",
            |finding| finding.wasted_watts,
        )?;
        let by_kind = ActionKind::ALL.iter().copied().map(|kind| {
            ([kind.name()], report.recommendations.iter().filter(|each| each.kind == kind).count() as f64)
        });
        self.gauge("unstrand_recommendations", "Standing recommendations.", ["kind"], by_kind)?;
        let shortfalls = report.shortfalls.iter().map(|short| ([short.feed.as_str()], short.watts));
        self.gauge(
            "unstrand_shortfall_watts",
            "How far a feed could exceed its limit at the lowest caps.",
            ["feed"],
            shortfalls,
        )
    }

    /// Values with the same labels add up.
    fn gauge<'a, const N: usize>(
        &self,
        name: &str,
        help: &str,
        labels: [&str; N],
        values: impl IntoIterator<Item = ([&'a str; N], f64)>,
    ) -> Result<()> {
        let gauge = GaugeVec::new(Opts::new(name, help), &labels)?;
        for (labels, value) in values {
            gauge.get_metric_with_label_values(&labels)?.add(value);
        }
        self.0.register(Box::new(gauge))
    }

    fn counter(&self, name: &str, help: &str, value: u64) -> Result<()> {
        let counter = IntCounter::new(name, help)?;
        counter.inc_by(value);
        self.0.register(Box::new(counter))
    }
}
