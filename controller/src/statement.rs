//! What acting gained and cost over a period, from the ledger. These field names are public JSON: add, but never rename.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use unstrand_model::ledger::{INTERVAL, LedgerEntry, TenantUse};
use unstrand_model::site::Site;
use unstrand_model::time::Time;
use unstrand_model::units::JOULES_PER_KWH;

use crate::state::estimates::{Changes, CoolingModel};

/// How far the estimates that no meter checks may be off, as a share of themselves.
const CAP_ERROR: f64 = 0.4;
const LEAKAGE_ERROR: f64 = 0.6;
/// What the model of the cooling plant may miss while a setting is changed, as a share of the plant's energy in that time.
const COOLING_ERROR: f64 = 0.005;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Statement {
    pub from: Time,
    pub to: Time,
    /// The hours of the period that the ledger has. Nothing is claimed for the rest.
    pub recorded_hours: f64,
    /// The hours in which cooling settings were changed, but the meter could not show the effect.
    pub unmetered_hours: f64,
    pub currency: Option<String>,
    /// Only the kinds that have changed anything.
    pub actions: Vec<ActionLine>,
    /// The supply temperatures and flows together, as the cooling meter sees them.
    pub cooling: Option<Line>,
    pub total: Option<Line>,
    /// Each has what caps did to its own GPUs, and a share of the rest by its GPUs' energy.
    pub tenants: Vec<TenantLine>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ActionLine {
    pub kind: Effect,
    #[serde(flatten)]
    pub line: Line,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TenantLine {
    /// `None` for the GPUs that no known tenant held.
    pub tenant: Option<String>,
    #[serde(flatten)]
    pub line: Line,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Effect {
    PowerCap,
    SupplyTemp,
    Flow,
    /// What GPUs leak because supplies and flows have made them warmer.
    Leakage,
}

/// A gain is positive, and a cost is negative.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Line {
    pub saved_kwh: Amount,
    /// At full speed.
    pub gained_gpu_hours: Amount,
    /// `None` if the site file lacks a price that it needs.
    pub money: Option<Amount>,
    /// Whether a meter showed all of it. Otherwise it is an estimate.
    pub measured: bool,
    /// Whether it may as well be a gain as a cost: in money, or without prices in work, or else in energy.
    pub within_noise: bool,
}

/// A figure with the range that the truth is expected to lie in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Amount {
    pub value: f64,
    pub low: f64,
    pub high: f64,
}

impl Amount {
    fn around(value: f64, error: f64) -> Self {
        Self { value, low: value - error.abs(), high: value + error.abs() }
    }

    /// `factor` must not be negative.
    fn times(self, factor: f64) -> Self {
        Self { value: self.value * factor, low: self.low * factor, high: self.high * factor }
    }

    fn plus(self, other: Self) -> Self {
        Self { value: self.value + other.value, low: self.low + other.low, high: self.high + other.high }
    }

    pub fn is_nothing(self) -> bool {
        self == Self::default()
    }

    /// Whether its range includes zero, so that it may be a gain or a cost.
    pub fn is_within_noise(self) -> bool {
        self.low < 0.0 && self.high > 0.0
    }
}

impl Line {
    fn of_caps(used: TenantUse) -> Self {
        let (gained, lost) = (used.gained_gpu_hours, used.lost_gpu_hours);
        Self {
            saved_kwh: Amount::around(0.0 - used.added_kwh, CAP_ERROR * used.added_kwh),
            gained_gpu_hours: Amount::around(gained - lost, CAP_ERROR * gained.hypot(lost)),
            ..Self::default()
        }
    }

    fn is_nothing(&self) -> bool {
        self.saved_kwh.is_nothing() && self.gained_gpu_hours.is_nothing()
    }

    /// The sum of the lines that are not nothing, or `None` if there is no such line.
    fn sum(lines: impl IntoIterator<Item = Self>) -> Option<Self> {
        lines.into_iter().filter(|line| !line.is_nothing()).reduce(|sum, line| Self {
            saved_kwh: sum.saved_kwh.plus(line.saved_kwh),
            gained_gpu_hours: sum.gained_gpu_hours.plus(line.gained_gpu_hours),
            measured: sum.measured && line.measured,
            ..Self::default()
        })
    }

    fn priced(self, site: &Site) -> Self {
        let worth = |amount: Amount, price: Option<f64>| {
            if amount.is_nothing() { Some(amount) } else { Some(amount.times(price?)) }
        };
        let parts = worth(self.saved_kwh, site.prices.per_kwh)
            .zip(worth(self.gained_gpu_hours, site.prices.per_gpu_hour));
        let money = parts.map(|(energy, work)| energy.plus(work));
        let work = Some(self.gained_gpu_hours).filter(|work| !work.is_nothing());
        Self { money, within_noise: money.or(work).unwrap_or(self.saved_kwh).is_within_noise(), ..self }
    }
}

impl Statement {
    /// An interval counts if its middle lies in the period. `entries` are oldest first, and those before the period only
    /// teach the model of the cooling plant.
    pub fn of(site: &Site, entries: &[LedgerEntry], (from, to): (Time, Time)) -> Self {
        let ending_by = |time: Time| entries.partition_point(|entry| (entry.end - time).0 < INTERVAL.0 / 2);
        let (before, within) = entries[..ending_by(to)].split_at(ending_by(from.min(to)));
        let hours = |is_counted: fn(&LedgerEntry) -> bool| {
            within.iter().filter(|entry| is_counted(entry)).fold(0.0, |sum, entry| sum + entry.seconds)
                / 3600.0
        };
        let (mut by_tenant, mut all) = (BTreeMap::<&str, TenantUse>::new(), TenantUse::default());
        for (tenant, &used) in within.iter().flat_map(|entry| &entry.tenants) {
            by_tenant.entry(tenant).or_default().add(used);
            all.add(used);
        }
        let [supplies, flows, cooling] = cooling_lines(site, before, within);
        // Leakage is set against the cooling's saving, so it counts for the same intervals or for none.
        let leaked: f64 =
            within.iter().filter(|entry| entry.cooling.is_some()).map(|entry| entry.leakage_kwh).sum();
        let leakage =
            Line { saved_kwh: Amount::around(0.0 - leaked, LEAKAGE_ERROR * leaked), ..Line::default() };
        let (caps, shared) = (Line::of_caps(all), Line::sum([cooling, leakage]).unwrap_or_default());

        let actions = [
            (Effect::PowerCap, caps),
            (Effect::SupplyTemp, supplies),
            (Effect::Flow, flows),
            (Effect::Leakage, leakage),
        ];
        let actions = actions.into_iter().filter(|(_, line)| !line.is_nothing());
        let tenant_line = |(tenant, used): (&str, TenantUse)| {
            let share = shared.saved_kwh.times(used.gpu_kwh / all.gpu_kwh.max(f64::MIN_POSITIVE));
            let line = Line::sum([Line::of_caps(used), Line { saved_kwh: share, ..shared }])?.priced(site);
            Some(TenantLine { tenant: (!tenant.is_empty()).then(|| tenant.into()), line })
        };
        Self {
            from,
            to,
            recorded_hours: hours(|_| true),
            unmetered_hours: hours(|entry| entry.undo.is_some() && entry.cooling.is_none()),
            currency: site.prices.currency.clone(),
            actions: actions.map(|(kind, line)| ActionLine { kind, line: line.priced(site) }).collect(),
            cooling: Line::sum([cooling]).map(|line| line.priced(site)),
            total: Line::sum([caps, shared]).map(|line| line.priced(site)),
            tenants: by_tenant.into_iter().filter_map(tenant_line).collect(),
        }
    }
}

/// What the supply temperatures, the flows and both together saved in the entries `within` the period.
fn cooling_lines(site: &Site, before: &[LedgerEntry], within: &[LedgerEntry]) -> [Line; 3] {
    let metered =
        Vec::from_iter(within.iter().filter_map(|entry| Some((entry.end, entry.cooling.as_ref()?))));
    if !within.iter().any(|entry| entry.undo.is_some() && entry.cooling.is_some()) {
        return Default::default();
    }
    let (mut model, mut changed_kwh) = (CoolingModel::new(site, &metered), 0.0);
    for (index, entry) in before.iter().chain(within).enumerate() {
        let Some(readings) = &entry.cooling else { continue };
        model.learn(entry.end, readings);
        if let Some(undo) = entry.undo.as_ref().filter(|_| index >= before.len()) {
            model.add_to_totals(undo, entry.seconds);
            changed_kwh += readings.power * entry.seconds / JOULES_PER_KWH;
        }
    }
    [Changes::Supplies, Changes::Flows, Changes::All].map(|changes| {
        let saving = model.total(changes);
        let range = saving.range();
        let error = (range.high - saving.mean) / JOULES_PER_KWH;
        let error = if error > 0.0 { error.hypot(COOLING_ERROR * changed_kwh) } else { 0.0 };
        Line {
            saved_kwh: Amount::around(saving.mean / JOULES_PER_KWH, error),
            measured: range.measured,
            ..Line::default()
        }
    })
}
