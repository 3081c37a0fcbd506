//! The readings of the site, its feeds, loops and racks. Per-GPU readings are left to the GPUs' own exporter.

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
        for kind in [EntityKind::Site, EntityKind::Feed, EntityKind::CoolingLoop, EntityKind::Rack] {
            let is_shown = |signal| {
                is_listed(signal)
                    || matches!(signal, Signal::GpuTemp | Signal::GpuPower | Signal::ThermalMargin)
            };
            for (id, reading) in snapshot.readings.of_kind(kind).filter(|(id, _)| is_shown(id.signal)) {
                let value = reading.value().map(|value| (site.name_of(id.entity), value));
                families.entry((kind.key(), id.signal)).or_default().extend(value);
            }
        }
        for ((kind, signal), values) in families {
            let (suffix, factor) = unit(signal.dimension());
            let help = format!("Its `{}`, while that is good.", signal.name());
            let values = values.into_iter().map(|(entity, value)| ([entity], value * factor));
            self.gauge(&format!("unstrand_{kind}_{}{suffix}", signal.name()), &help, ["entity"], values)?;
        }
        let limits = site.feeds.iter().map(|feed| ([feed.id.as_str()], feed.limit.0));
        self.gauge("unstrand_feed_limit_watts", "What a feed may carry.", ["entity"], limits)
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
