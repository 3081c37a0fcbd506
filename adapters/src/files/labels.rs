//! What the name of a column or point states besides its subject: a unit, and whether it is a mean or a
//! maximum.

use foldhash::HashMap;
use unicode_normalization::UnicodeNormalization;
use unstrand_model::units::{Dimension, Unit};

/// The words of a name in lower case. They end at punctuation, and where a capital follows a small letter.
pub fn words(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    for c in name.nfkc().filter(|&c| c != '?') {
        if c.is_uppercase() && spaced.ends_with(char::is_lowercase) {
            spaced.push(' ');
        }
        spaced.push(if c.is_alphanumeric() { c } else { ' ' });
    }
    spaced.split_whitespace().map(str::to_lowercase).collect()
}

/// The unit that a whole cell consists of, with or without brackets.
pub fn bare_unit(cell: &str) -> Option<&str> {
    let unit = cell.trim_matches(['(', ')', '[', ']', '（', '）', ' ']);
    let is_unit = ["mw", "va", "kva", "mva"].iter().any(|known| known.eq_ignore_ascii_case(unit));
    (unit != "1" && unit.len() <= 12 && (is_unit || unit.parse::<Unit>().is_ok())).then_some(unit)
}

/// Finds the unit in a name, and returns the rest of the name and the unit. A single letter is more often the
/// label of a feed or loop, as in "feed A", so outside brackets it counts only if `is_unit_letter` agrees.
pub fn split_unit(name: &str, is_unit_letter: impl Fn(&str) -> bool) -> Option<(String, &str)> {
    let bracketed =
        name.split(['(', '[', '（']).skip(1).filter_map(|rest| Some(rest.split_once([')', ']', '）'])?.0));
    let tokens = name.rsplit([' ', '_', '.', '-', ':', '#']);
    let last = tokens.clone().take(1).chain(name.rsplit('/').take(1)).filter_map(bare_unit);
    let last = last.filter(|unit| unit.len() > 1 || matches!(*unit, "W" | "w" | "%") || is_unit_letter(unit));
    // Only units of power and energy are distinct enough to be recognised in the middle of a name.
    let inner = tokens.flat_map(|token| token.split('/')).filter_map(bare_unit).filter(|unit| {
        let dimension = unit.parse::<Unit>().map(|unit| unit.dimension);
        unit.len() > 1 && matches!(dimension, Ok(Dimension::Power | Dimension::Energy))
    });
    let unit = bracketed.filter_map(bare_unit).last().or_else(|| last.chain(inner).next())?;
    let start = unit.as_ptr().addr() - name.as_ptr().addr();
    let end = start + unit.len();
    // A name that was split into words may have `k W` for `kW`.
    let start = match name.as_bytes()[..start] {
        [.., b' ' | b'.' | b'#' | b'_', b'k' | b'K' | b'M', b' '] if unit.starts_with(['W', 'w']) => {
            start - 2
        }
        _ => start,
    };
    Some((format!("{} {}", &name[..start], &name[end..]), &name[start..end]))
}

/// Whether a unit that a file states rules out the one that the site file gives. A unit of an unrelated
/// quantity is taken for a label.
pub(super) fn contradicts(stated: &str, given: Unit) -> bool {
    let is_electrical = |dimension| matches!(dimension, Dimension::Power | Dimension::Energy);
    let Ok(stated) = stated.parse::<Unit>() else {
        return is_electrical(given.dimension) && stated.to_ascii_lowercase().ends_with("va");
    };
    if stated.dimension != given.dimension {
        return is_electrical(given.dimension)
            && (is_electrical(stated.dimension) || stated.dimension == Dimension::Fraction);
    }
    // Tools write MB and GB for MiB and GiB.
    stated != given
        && !(given.dimension == Dimension::Bytes && (0.9..1.1).contains(&given.express(stated.to_base(1.0))))
}

/// What a series says about each interval.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Statistic {
    Unstated,
    Mean,
    Minimum,
    Maximum,
}

impl Statistic {
    /// The statistic that a name states, and the name's other words.
    pub fn of(name: &str) -> (Self, Vec<String>) {
        let (mut words, mut statistic) = (words(&name.replace("/min", "")), Self::Unstated);
        // A "low temperature loop" is no minimum.
        let is_of_power =
            !words.iter().any(|word| word.starts_with("temp") || word == "voltage" || word == "side");
        words.retain(|word| {
            statistic = match word.as_str() {
                // In "15 min avg" and "max 15 min", the word means minutes.
                "min" | "minimum" if statistic == Self::Unstated => Self::Minimum,
                "low" if is_of_power => Self::Minimum,
                "high" if is_of_power => Self::Maximum,
                "min" => statistic,
                "avg" | "average" | "mean" if statistic != Self::Maximum => Self::Mean,
                "max" | "maximum" | "peak" => Self::Maximum,
                _ => return true,
            };
            false
        });
        (statistic, words)
    }
}

/// For each name that is the mean of an interval, the index of the name of its maximum. A maximum beside a
/// plain value may be a rating or the highest since some reset, so it counts only if a minimum is there too.
pub fn maxima(names: impl Iterator<Item = String>) -> Vec<Option<usize>> {
    let names: Vec<_> = names.collect();
    // A maximum may be in another unit of the same quantity.
    let with_quantity = |name: &String| {
        let (rest, unit) = split_unit(name, |_| false)?;
        Some(format!("{rest} {}", unit.parse::<Unit>().ok()?.dimension as usize))
    };
    let in_any_unit =
        maxima_by_words(names.iter().map(|name| Statistic::of(with_quantity(name).as_ref().unwrap_or(name))));
    let in_same_unit = maxima_by_words(names.iter().map(|name| Statistic::of(name)));
    in_same_unit.into_iter().zip(in_any_unit).map(|(same, any)| same.or(any)).collect()
}

fn maxima_by_words(names: impl Iterator<Item = (Statistic, Vec<String>)>) -> Vec<Option<usize>> {
    let names: Vec<_> = names.collect();
    let mut places = HashMap::<_, Vec<_>>::default();
    for (index, (statistic, words)) in names.iter().enumerate() {
        places.entry((*statistic, words)).or_default().push(index);
    }
    let maximum = |(index, (statistic, words)): (usize, &(Statistic, Vec<String>))| {
        let is_mean = *statistic == Statistic::Mean
            || (*statistic == Statistic::Unstated && places.contains_key(&(Statistic::Minimum, words)));
        let (own, maxima) = (&places[&(*statistic, words)], places.get(&(Statistic::Maximum, words))?);
        // Where names repeat, the second mean belongs to the second maximum.
        (is_mean && own.len() == maxima.len()).then(|| maxima[own.partition_point(|&other| other < index)])
    };
    names.iter().enumerate().map(maximum).collect()
}
