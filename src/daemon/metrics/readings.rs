//! The readings of the site, its feeds, loops and racks. Of nodes and GPUs, only the site's own signals are given, and the
//! rest is left to the GPUs' own exporter.

use std::collections::BTreeMap;

use prometheus::Result;
use unstrand_model::entity::EntityKind;
use unstrand_model::signal::Signal;
use unstrand_model::units::Dimension;

use super::Scrape;
use crate::show::is_listed;
use crate::snapshot::Snapshot;

impl Scrape {
    /// A reading that is not good has no series.
    pub(super) fn readings(&self, snapshot: &Snapshot) -> Result<()> {
        let (site, mut families) = (&snapshot.hall.site, BTreeMap::<_, Vec<_>>::new());
        for kind in EntityKind::ALL {
            for &signal in site.signals.of(kind).iter().filter(|&&signal| is_exported(kind, signal)) {
                for entity in site.entities(kind) {
                    let Some(reading) = snapshot.readings.get(signal.of(entity)) else { continue };
                    let value = reading.value().map(|value| (site.name_of(entity), value));
                    families.entry((kind.key(), signal)).or_default().extend(value);
                }
            }
        }
        let limits = site.feeds.iter().map(|feed| ([feed.id.as_str()], feed.limit.0));
        self.gauge("unstrand_feed_limit_watts", "What a feed may carry.", ["entity"], limits)?;
        for ((kind, signal), values) in families {
            let (suffix, factor) = unit(signal.dimension());
            let help = format!("Its `{}`, while that is good.", signal.name());
            let values = values.into_iter().map(|(entity, value)| ([entity], value * factor));
            // The prefix keeps a name of the site's own from clashing with a built-in metric.
            let own = if let Signal::Own(_) = signal { "own_" } else { "" };
            self.gauge(
                &format!("unstrand_{kind}_{own}{}{suffix}", signal.name()),
                &help,
                ["entity"],
                values,
            )?;
        }
        let labelled = EntityKind::ALL
            .into_iter()
            .filter(|&kind| kind < EntityKind::Gpu)
            .flat_map(|kind| site.entities(kind));
        let labels = labelled.flat_map(|entity| {
            site.labels_of(entity).map(move |(name, value)| ([site.name_of(entity), name, value], 1.0))
        });
        self.gauge(
            "unstrand_label",
            "1 for each label that an entity has.",
            ["entity", "name", "value"],
            labels,
        )
    }
}

fn is_exported(kind: EntityKind, signal: Signal) -> bool {
    match signal {
        Signal::Own(_) => true,
        _ if kind >= EntityKind::Node => false,
        _ => {
            is_listed(signal) || matches!(signal, Signal::GpuTemp | Signal::GpuPower | Signal::ThermalMargin)
        }
    }
}

/// The Prometheus unit suffix for a dimension, and the factor that converts our unit to that unit.
fn unit(dimension: Dimension) -> (&'static str, f64) {
    match dimension {
        Dimension::Power => ("_watts", 1.0),
        Dimension::Energy => ("_joules", 1.0),
        Dimension::Current => ("_amperes", 1.0),
        Dimension::Voltage => ("_volts", 1.0),
        Dimension::Temperature => ("_celsius", 1.0),
        Dimension::Flow => ("_liters_per_minute", 1.0),
        Dimension::Pressure => ("_pascals", 1e3),
        Dimension::Frequency => ("_hertz", 1e6),
        Dimension::Bytes => ("_bytes", 1.0),
        Dimension::Duration => ("_seconds", 1.0),
        Dimension::Fraction => ("_ratio", 1.0),
        Dimension::Count => ("", 1.0),
    }
}
