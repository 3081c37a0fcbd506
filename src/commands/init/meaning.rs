//! Guesses the entity, signal and unit from what a column or point is called.

use unstrand_adapters::files::survey;
use unstrand_model::entity::EntityKind;
use unstrand_model::signal::Signal;
use unstrand_model::units::{Dimension, Unit};

/// Words that indicate a quantity for which there is no signal, or a value that is not a measurement.
const OTHER_QUANTITIES: &str = "heat energy kwh mwh wh voltage volts apparent reactive va kva kvar factor pf frequency hz limit capacity rated budget out export exported received generated pue delta deltat cost";
/// Words that name the quantity, and so are no part of the entity's id.
const QUANTITY_WORDS: &str = "power load demand draw active real measured util utilization utilisation usage value state sensor avg average mean max maximum peak high tot temp temperature supply return inlet outlet leaving entering flow rate flowrate dp differential diff pressure current amps phase l1 l2 l3 setpoint sp water coolant liquid air deg info sm wetbulb";
const ENERGY_WORDS: &str =
    "energy energie into the delivered del import imported consumption consumed counter int interval";
const ABBREVIATIONS: [(&str, &str); 10] = [
    ("pwr leistung", "power"),
    ("durchfluss", "flow"),
    ("wb", "wetbulb"),
    ("vorlauf", "supply"),
    ("rücklauf rcklauf", "return"),
    ("chws chwst", "chw supply temp"),
    ("chwr chwrt", "chw return temp"),
    ("sat", "supply air temp"),
    ("rat", "return air temp"),
    ("hum", "humidity"),
];
const SITE_WORDS: &str = "site total facility building utility dc datacenter datacentre hall it compute cooling mechanical accessory";
const MAX_ID_LENGTH: usize = 60;

#[derive(Clone)]
pub(super) struct Meaning {
    pub kind: EntityKind,
    /// The entity's id, or for a GPU its node's id. It is empty if the name gives only the quantity.
    pub entity: String,
    pub gpu: Option<u8>,
    pub signal: Signal,
    /// The unit, spelt as in the name or the cells.
    pub unit: Option<String>,
    /// Whether the value is a share of some capacity rather than an absolute quantity.
    pub is_relative: bool,
    /// Whether a power is given as energy.
    pub is_energy: bool,
    /// Whether the entity is a loop of air.
    pub is_of_air: bool,
}

struct Words(Vec<String>);

impl Words {
    /// Abbreviations are spelt out.
    fn of(name: &str) -> Self {
        let spelt_out = |word: String| {
            let known = ABBREVIATIONS.iter().find(|known| is_among(&word, known.0));
            known.map_or_else(|| vec![word], |known| known.1.split(' ').map(Into::into).collect())
        };
        Self(survey::words(name).into_iter().flat_map(spelt_out).collect())
    }

    /// After the name of a loop, a last single letter stands for its supply, return or flow.
    fn spell_out_last_letter(&mut self) {
        let letters = [("s", "supply"), ("r", "return"), ("f", "flow")];
        let is_only_loop =
            self.names("cdu loop") && !self.0.iter().any(|word| is_among(word, QUANTITY_WORDS));
        if let [_, _, .., last] = &mut self.0[..]
            && let Some((_, word)) = letters.iter().find(|letter| is_only_loop && letter.0 == last)
        {
            *last = (*word).into();
        }
    }

    fn has(&self, any_of: &str) -> bool {
        self.0.iter().any(|word| is_among(word, any_of))
    }

    /// Whether any word is one of `stems`, with or without a number after it.
    fn names(&self, stems: &str) -> bool {
        let numbered = |word: &String| is_among(word.trim_end_matches(|c: char| c.is_ascii_digit()), stems);
        self.0.iter().filter(|word| word.len() > 1).any(numbered)
    }

    /// Removes `gpu3` or `gpu 3`, and returns the number.
    fn take_gpu(&mut self) -> Option<u8> {
        let is_number = |word: &str| word.parse::<u8>().is_ok();
        let is_numbered = |&place: &usize| match self.0[place].strip_prefix("gpu") {
            Some("") => self.0.get(place + 1).is_some_and(|next| is_number(next)),
            rest => rest.is_some_and(is_number),
        };
        let place = (0..self.0.len()).rfind(is_numbered)?;
        let joined = self.0[place]["gpu".len()..].parse().ok();
        let index = joined.or_else(|| self.0.get(place + 1)?.parse().ok())?;
        self.0.drain(place..=place + usize::from(joined.is_none()));
        self.0.retain(|word| !is_among(word, "gpu dcgm fi dev prof pipe fb"));
        Some(index)
    }
}

fn is_among(word: &str, list: &str) -> bool {
    list.split(' ').any(|listed| listed == word)
}

/// Turns any text into a valid id.
pub(super) fn id_from(text: &str) -> String {
    let words: Vec<_> = text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).collect();
    words.join("-").to_lowercase().chars().take(MAX_ID_LENGTH).collect()
}

/// Returns the rest of a name, and the unit in it.
fn split_unit(name: &str) -> (String, Option<&str>) {
    let is_unit_letter = |letter: &str| match letter.to_lowercase().as_str() {
        "a" => Words::of(name).has("current amps phase l1 l2 l3"),
        "c" | "f" | "k" => {
            Words::of(name).has("temp temperature supply return inlet outlet bulb wetbulb dew dewpoint")
        }
        _ => false,
    };
    survey::split_unit(name, is_unit_letter).map_or((name.into(), None), |(rest, unit)| (rest, Some(unit)))
}

impl Meaning {
    /// `parts` are the pieces of a name, such as a device, a field and a column. `known_unit` is the unit given in
    /// the cells or in a column or row of units, if any.
    pub fn of(parts: &[String], known_unit: Option<&str>) -> Option<Self> {
        let (parts, units): (Vec<_>, Vec<_>) = parts.iter().map(|part| split_unit(part)).unzip();
        let unit = units.into_iter().flatten().last();
        let parts: Vec<_> = parts.iter().map(|part| Words::of(part).0).collect();
        // A part such as `pdu` adds nothing to one such as `pdu-1`.
        let is_repeated = |part: &&Vec<String>| {
            parts.iter().any(|other| other.len() > part.len() && other.starts_with(part))
        };
        let mut words = Words(parts.iter().filter(|part| !is_repeated(part)).flatten().cloned().collect());
        words.spell_out_last_letter();
        // No hall is metered in milliwatts.
        let unit = known_unit.or(unit).map(|unit| if unit == "mw" || unit == "Mw" { "MW" } else { unit });
        let dimension = unit.map(|unit| unit.parse::<Unit>().map(|unit| unit.dimension)).transpose().ok()?;
        let gpu = words.take_gpu();
        let is_energy = dimension == Some(Dimension::Energy) && gpu.is_none();
        let dimension = if is_energy { Some(Dimension::Power) } else { dimension };
        if is_energy {
            words.0.retain(|word| !is_among(word, ENERGY_WORDS));
        }
        let signal = if gpu.is_some() { gpu_signal(&words, dimension) } else { signal(&words, dimension) }?;
        let is_relative = signal.dimension() != Dimension::Fraction
            && dimension.map_or(words.has("util utilization utilisation"), |dimension| {
                dimension == Dimension::Fraction
            });
        if dimension.is_some_and(|dimension| dimension != signal.dimension()) && !is_relative {
            return None;
        }
        let is_about_site = words.has(SITE_WORDS);
        let signal_words = Words::of(signal.name());
        let rest = Words(
            words
                .0
                .iter()
                .filter(|word| !is_among(word, QUANTITY_WORDS) && !signal_words.0.contains(word))
                .cloned()
                .collect(),
        );
        let is_only_site = is_about_site && rest.0.iter().all(|word| is_among(word, SITE_WORDS));
        let (kind, signal) = match signal {
            _ if gpu.is_some() => (EntityKind::Gpu, signal),
            Signal::Power if is_only_site && words.has("it compute") => (EntityKind::Site, Signal::ItPower),
            Signal::Power if is_only_site && words.has("cooling mechanical accessory") => {
                (EntityKind::Site, Signal::CoolingPower)
            }
            Signal::Power if is_only_site => (EntityKind::Site, signal),
            Signal::Power if words.has("l1 l2 l3 phase") => return None,
            Signal::Power if rest.0 == ["chiller"] => (EntityKind::CoolingLoop, Signal::ChillerPower),
            Signal::Power if rest.names("cdu pump fan chiller crah crac gpu cpu") => return None,
            Signal::Power if rest.names("pdu ups feed bus busway rpp panel tap breaker circuit") => {
                (EntityKind::Feed, signal)
            }
            Signal::Power if rest.names("node n server host") => (EntityKind::Node, signal),
            Signal::WetBulb | Signal::DewPoint | Signal::Humidity | Signal::AirTemp => {
                (EntityKind::Site, signal)
            }
            _ if rest.names("rack r cabinet cab") && EntityKind::Rack.has(signal) => {
                (EntityKind::Rack, signal)
            }
            Signal::InletTemp if rest.names("cdu loop") => return None,
            Signal::InletTemp => (EntityKind::Rack, signal),
            Signal::Power | Signal::CurrentL1 | Signal::CurrentL2 | Signal::CurrentL3 => {
                (EntityKind::Feed, signal)
            }
            _ => (EntityKind::CoolingLoop, signal),
        };
        let is_of_air = kind == EntityKind::CoolingLoop && words.has("air");
        let entity = match signal {
            Signal::ChillerPower => "chw".into(),
            _ if is_of_air && rest.0.is_empty() => "room".into(),
            _ => {
                id_from(&rest.0.iter().filter(|word| *word != "total").cloned().collect::<Vec<_>>().join("-"))
            }
        };
        Some(Self {
            kind,
            entity,
            gpu,
            signal,
            unit: unit.filter(|_| !is_relative).map(Into::into),
            is_relative,
            is_energy,
            is_of_air,
        })
    }

    /// Guesses the unit from a typical value. The cross-checks catch a power that is off by a factor of
    /// 1,000.
    pub fn likely_unit(&self, typical: f64) -> Option<&'static str> {
        let is_small = matches!(self.kind, EntityKind::Gpu | EntityKind::Node);
        Some(match self.signal.dimension() {
            _ if self.is_relative => return None,
            Dimension::Power if typical >= if is_small { 30.0 } else { 5000.0 } => "W",
            Dimension::Power => "kW",
            Dimension::Temperature if self.kind == EntityKind::Gpu || typical < 45.0 => "C",
            Dimension::Temperature if typical > 58.0 && typical < 150.0 => "F",
            Dimension::Fraction if typical > 1.0 => "%",
            _ if matches!(self.signal, Signal::SmActive | Signal::TensorActive | Signal::MemoryActive) => {
                "fraction"
            }
            Dimension::Current => "A",
            Dimension::Frequency => "MHz",
            _ => return None,
        })
    }
}

fn gpu_signal(words: &Words, dimension: Option<Dimension>) -> Option<Signal> {
    Some(match dimension {
        _ if words.has("throttle") => {
            if words.has("thermal") {
                Signal::ThermalThrottle
            } else {
                Signal::PowerThrottle
            }
        }
        _ if words.has("memory mem hbm") && words.has("temp temperature") => Signal::MemoryTemp,
        _ if words.has("dram") && words.has("active") => Signal::MemoryActive,
        _ if words.has("memory mem") => return words.has("used").then_some(Signal::MemoryUsed),
        _ if words.has("tensor") => Signal::TensorActive,
        _ if words.has("sm") && words.has("active") => Signal::SmActive,
        _ if words.has("cap limit") => Signal::PowerCap,
        _ if words.has("util utilization utilisation") => Signal::Util,
        Some(Dimension::Power) => Signal::Power,
        _ if words.has("power") => Signal::Power,
        _ if words.has("temp temperature") => Signal::Temp,
        _ if words.has("clock") => Signal::Clock,
        _ => return None,
    })
}

fn signal(words: &Words, dimension: Option<Dimension>) -> Option<Signal> {
    let is_setpoint = words.has("setpoint sp");
    let is = |wanted, any_of| dimension.map_or(words.has(any_of), |dimension| dimension == wanted);
    Some(match dimension {
        _ if words.has(OTHER_QUANTITIES) => return None,
        _ if words.has("wetbulb bulb") && !words.has("dry") => Signal::WetBulb,
        _ if words.has("outdoor outside oa") => return None,
        _ if words.has("dew dewpoint") => Signal::DewPoint,
        _ if words.has("humidity rh") => Signal::Humidity,
        _ if is(Dimension::Flow, "flow flowrate") => {
            if is_setpoint {
                Signal::FlowSetpoint
            } else {
                Signal::Flow
            }
        }
        Some(Dimension::Temperature) if words.has("dp") => Signal::DewPoint,
        _ if words.has("dp differential") => {
            if is_setpoint {
                Signal::DpSetpoint
            } else {
                Signal::Dp
            }
        }
        _ if words.has("pressure") => return None,
        _ if is(Dimension::Current, "current amps l1 l2 l3") && !words.has("power load demand") => {
            let phase = ["l1", "l2", "l3"].iter().position(|phase| words.has(phase))?;
            Signal::PHASE_CURRENTS[phase]
        }
        Some(Dimension::Power) => Signal::Power,
        _ if words.has("power load demand") => Signal::Power,
        _ if words.has("supply") => {
            if is_setpoint {
                Signal::SupplySetpoint
            } else {
                Signal::SupplyTemp
            }
        }
        _ if is_setpoint => return None,
        _ if words.has("return") => Signal::ReturnTemp,
        _ if words.has("inlet") => Signal::InletTemp,
        _ if words.has("room air") && is(Dimension::Temperature, "temp temperature") => Signal::AirTemp,
        _ => return None,
    })
}
