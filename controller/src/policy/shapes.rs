//! The properties of each type in a script. The runtime, the lint and the reference all use these tables.

use unstrand_model::entity::EntityKind;
use unstrand_model::problem::suggest;
use unstrand_model::signal::{Signal, Signals};

/// The type of an expression, in just enough detail to decide which properties it has.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Shape {
    One(EntityKind),
    Many(EntityKind),
    Signal,
    RedundantSet,
    Limits(EntityKind),
    Range,
    Labels,
    Weekday,
    /// A built-in type, identified by Rhai's name for it.
    Plain(&'static str),
    Unknown,
}

/// An attribute's name, shape and description.
pub(super) type Attribute = (&'static str, Shape, &'static str);

pub(super) const SIGNAL_PROPERTIES: [&str; 4] = ["now", "known", "mapped", "coverage"];
pub(super) const STATISTICS: [&str; 5] = ["mean", "min", "max", "stddev", "quantile"];
/// The signals that a redundant set has, because they can be summed over its members.
pub(super) const SET_SIGNALS: [Signal; 9] = {
    use Signal::*;
    [
        Power,
        GpuPower,
        UnusedPower,
        PinnedGpus,
        PinnedPower,
        IdleGpus,
        IdlePower,
        ThrottledGpus,
        ThrottledPower,
    ]
};
/// The keys of the attributes that are maps.
pub(super) const MAP_KEYS: [&str; 12] = [
    "density",
    "specific_heat",
    "year",
    "month",
    "day",
    "hour",
    "minute",
    "weekday",
    "watts",
    "low",
    "high",
    "measured",
];
pub(super) const BOUNDS: [&str; 3] = ["min", "max", "safe"];

pub(super) fn attributes(kind: EntityKind) -> impl Iterator<Item = Attribute> {
    use EntityKind::*;
    use Shape::{Many, One, Plain};
    const TEXT: Shape = Plain("String");
    const NUMBER: Shape = Plain("float");
    const WHOLE: Shape = Plain("int");
    const FLAG: Shape = Plain("bool");
    let own: &[Attribute] = match kind {
        Site => &[
            ("name", TEXT, "Its name."),
            ("tick", NUMBER, "The seconds between two decisions."),
            (
                "local_time",
                Plain("Map"),
                "The `year`, `month`, `day`, `hour` and `minute` in its `time_zone`, and the `weekday`, such as `\"monday\"`.",
            ),
            ("contracted_power", NUMBER, "The usable IT power, in watts."),
            ("feeds", Many(Feed), "Every feed."),
            ("cooling_loops", Many(CoolingLoop), "Every cooling loop."),
            ("racks", Many(Rack), "Every rack."),
            ("nodes", Many(Node), "Every node."),
            ("gpus", Many(Gpu), "Every GPU."),
            ("jobs", Many(Job), "The jobs that wait or run."),
        ],
        Feed => &[
            ("limit", NUMBER, "The watts that it may carry continuously."),
            ("static_cap", NUMBER, "Today's allowance, in watts."),
            ("other_load", NUMBER, "The most watts that unlisted equipment draws."),
            ("voltage", NUMBER, "In volts."),
            ("phases", WHOLE, "1 or 3."),
            ("power_factor", NUMBER, "From 0 to 1."),
            ("parent", One(Feed), "The feed that supplies it."),
            ("children", Many(Feed), "The feeds that it supplies."),
            ("partners", Many(Feed), "The feeds that back it up."),
            ("efficiency", NUMBER, "Its output over its input, from 0 to 1."),
            (
                "catcher",
                FLAG,
                "Whether it is a catcher or lies below one, and so carries nothing until a partner is lost.",
            ),
            ("head", One(Feed), "The feed that heads its group, and whose `room` includes its own."),
            (
                "capacity",
                NUMBER,
                "The watts that its group could carry with any one feed lost, if it is the head; else 0.",
            ),
            ("group_nodes", Many(Node), "The nodes on it or on any of its partners."),
            ("group_gpu_count", WHOLE, "How many GPUs those have."),
            (
                "redundant_set",
                Shape::RedundantSet,
                "It and its partners [as one load](policies.md#redundant-feeds).",
            ),
            ("racks", Many(Rack), "The racks on or below it."),
            ("nodes", Many(Node), "The nodes of those racks."),
            ("gpus", Many(Gpu), "The GPUs of those racks."),
        ],
        CoolingLoop => &[
            ("medium", TEXT, "`\"liquid\"` or `\"air\"`."),
            ("coolant", Plain("Map"), "Its `density` in kg/m³, and its `specific_heat` in J/kg/K."),
            ("partial", FLAG, "Whether it also serves racks that are not listed."),
            ("condenser", FLAG, "Whether it carries the chillers' heat to the towers."),
            (
                "is_tuned",
                FLAG,
                "Whether its supply and that of the loop at its top may be written, and the cooling power is metered.",
            ),
            ("capacity", NUMBER, "The most heat that it can take up, in watts."),
            ("approach", NUMBER, "The kelvin by which its parent's supply must be colder."),
            ("parent", One(CoolingLoop), "The loop that takes its heat."),
            ("children", Many(CoolingLoop), "The loops whose heat it takes."),
            ("racks", Many(Rack), "The racks that name it."),
            ("nodes", Many(Node), "The nodes of those racks."),
            ("gpus", Many(Gpu), "The GPUs of those racks."),
        ],
        Rack => &[
            ("zone", TEXT, "Its zone."),
            ("partition", TEXT, "Its partition in the scheduler."),
            ("other_load", NUMBER, "The most watts that unlisted equipment draws."),
            ("feeds", Many(Feed), "The feeds that it is plugged into."),
            ("cooling_loop", One(CoolingLoop), "The loop that cools it."),
            ("air_loop", One(CoolingLoop), "The loop that cools its air."),
            ("nodes", Many(Node), "Its nodes."),
            ("gpus", Many(Gpu), "Its GPUs."),
            ("jobs", Many(Job), "The jobs that run in it."),
        ],
        Node => &[
            ("overhead", NUMBER, "The most watts that it draws beside its GPUs."),
            ("gpu_clock", NUMBER, "The MHz at which its GPUs reach their peak FLOPS."),
            ("shares_power", FLAG, "Whether `act` moves its caps to where a watt buys most."),
            ("rack", One(Rack), "Its rack."),
            ("gpus", Many(Gpu), "Its GPUs."),
            ("jobs", Many(Job), "The jobs that run on it."),
        ],
        Gpu => &[
            ("node", One(Node), "Its node."),
            ("rack", One(Rack), "Its rack."),
            ("job", One(Job), "The job that holds it."),
        ],
        Job => &[
            ("state", TEXT, "`\"waiting\"` or `\"running\"`."),
            ("tenant", TEXT, "Its owner."),
            ("priority", WHOLE, "Higher goes first when watts are short."),
            ("synchronous", FLAG, "Whether it trains, so that its GPUs advance together."),
            ("gpus_requested", WHOLE, "The GPUs that it asked for."),
            ("running_for", NUMBER, "The seconds for which it has been seen to run."),
            ("racks", Many(Rack), "The racks that it runs in."),
            ("nodes", Many(Node), "The nodes of its GPUs."),
            ("gpus", Many(Gpu), "The GPUs that it is known to hold."),
        ],
    };
    let common = [
        ("id", TEXT, "Its id."),
        ("site", One(Site), "The site."),
        ("gpu_count", WHOLE, "How many GPUs it has."),
        ("labels", Shape::Labels, "Its labels in the site file. One that it lacks is `\"\"`."),
    ];
    common.into_iter().chain(own.iter().copied())
}

/// The ranges under `.limits`.
pub(super) fn range_names(kind: EntityKind) -> &'static [&'static str] {
    match kind {
        EntityKind::CoolingLoop => &["supply_temp", "return_temp", "flow"],
        EntityKind::Rack => &["inlet_temp"],
        EntityKind::Node | EntityKind::Gpu => &["gpu_cap", "gpu_temp", "gpu_memory_temp"],
        _ => &[],
    }
}

impl Shape {
    /// Returns the shape of the property `name`, or an error message if there is no such property.
    pub fn property(self, signals: &Signals, name: &str) -> Result<Self, String> {
        let lacks = |what: &str, known: &[&str]| {
            Err(format!("a {what} has no `{name}`; {}", suggest(name, known.iter().copied())))
        };
        match self {
            Self::One(kind) if name == "limits" => Ok(Self::Limits(kind)),
            Self::One(kind) if signals.named(name).is_some_and(|signal| kind.has(signal)) => Ok(Self::Signal),
            Self::One(kind) => match attributes(kind).find(|attribute| attribute.0 == name) {
                Some((_, shape, _)) => Ok(shape),
                None => lacks(kind.name(), &properties(signals, kind)),
            },
            Self::RedundantSet if SET_SIGNALS.map(Signal::name).contains(&name) => Ok(Self::Signal),
            Self::RedundantSet if ["limit", "gpu_count"].contains(&name) => Ok(Self::Unknown),
            Self::RedundantSet => lacks(
                "redundant set",
                &[&SET_SIGNALS.map(Signal::name)[..], &["limit", "gpu_count"]].concat(),
            ),
            Self::Signal if SIGNAL_PROPERTIES.contains(&name) => Ok(Self::Unknown),
            Self::Signal if STATISTICS.contains(&name) => {
                Err(format!("a signal has no `{name}`; give it a window, as in .{name}(\"15m\")"))
            }
            Self::Signal => lacks("signal", &SIGNAL_PROPERTIES),
            Self::Limits(kind) => match range_names(kind) {
                [] => Err(format!("a {} has no `limits`", kind.name())),
                names if names.contains(&name) => Ok(Self::Range),
                names => Err(format!(
                    "a {} has no `limits.{name}`; {}",
                    kind.name(),
                    suggest(name, names.iter().copied())
                )),
            },
            Self::Plain("Map") if name == "weekday" => Ok(Self::Weekday),
            Self::Range if BOUNDS.contains(&name) => Ok(Self::Plain("float")),
            Self::Range => lacks("range", &BOUNDS),
            Self::Many(kind) if !["len", "is_empty"].contains(&name) => Err(format!(
                "this is a list, which has no `{name}`; take one {} with [0], or each with `for`",
                kind.name()
            )),
            _ => Ok(Self::Unknown),
        }
    }
}

/// The names of all properties of this kind of entity.
pub(super) fn properties(signals: &Signals, kind: EntityKind) -> Vec<&'static str> {
    let signals = signals.of(kind).iter().map(|signal| signal.name());
    signals.chain(attributes(kind).map(|attribute| attribute.0)).chain(["limits"]).collect()
}
