//! The signals that a site file defines for itself.

use std::cmp::Ordering;
use std::hash::{Hash, Hasher};
use std::ops::RangeInclusive;
use std::sync::{PoisonError, RwLock};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::units::Unit;

/// Every definition that this process has seen. They are kept here so that a [`super::Signal`] stays a small value that
/// knows its own name. Which signals exist is decided by each site's [`super::Signals`].
static DEFINITIONS: RwLock<Vec<(u8, &'static Definition)>> = RwLock::new(Vec::new());

#[derive(Debug, PartialEq)]
pub struct Definition {
    pub name: String,
    /// The unit of a point that states none.
    pub unit: Unit,
    /// The name of a unit that unstrand cannot convert, such as rpm. Otherwise it is empty.
    pub other_unit: String,
    /// In the base unit.
    pub plausible: RangeInclusive<f64>,
}

/// Two of these are equal if they have the same place in their site's list.
#[derive(Clone, Copy, Debug)]
pub struct OwnSignal {
    pub(super) place: u8,
    definition: u16,
}

impl OwnSignal {
    /// Returns `None` once the process has seen too many different definitions.
    pub(super) fn new(place: u8, definition: Definition) -> Option<Self> {
        let mut all = DEFINITIONS.write().unwrap_or_else(PoisonError::into_inner);
        let latest = all.iter().rposition(|(_, known)| known.name == definition.name);
        let index = latest.filter(|&index| all[index] == (place, &definition)).unwrap_or(all.len());
        let signal = Self { place, definition: index.try_into().ok()? };
        if index == all.len() {
            all.push((place, Box::leak(Box::new(definition))));
        }
        Some(signal)
    }

    pub fn definition(self) -> &'static Definition {
        DEFINITIONS.read().unwrap_or_else(PoisonError::into_inner)[usize::from(self.definition)].1
    }

    /// The latest signal with this name, and at this place if one is given.
    pub(super) fn latest(name: &str, place: Option<u8>) -> Option<Self> {
        let all = DEFINITIONS.read().unwrap_or_else(PoisonError::into_inner);
        let index =
            all.iter().rposition(|(at, its)| its.name == name && place.is_none_or(|place| place == *at))?;
        Some(Self { place: all[index].0, definition: index as u16 })
    }
}

impl PartialEq for OwnSignal {
    fn eq(&self, other: &Self) -> bool {
        self.place == other.place
    }
}

impl Eq for OwnSignal {}

impl Ord for OwnSignal {
    fn cmp(&self, other: &Self) -> Ordering {
        self.place.cmp(&other.place)
    }
}

impl PartialOrd for OwnSignal {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Hash for OwnSignal {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.place.hash(state);
    }
}

impl Serialize for OwnSignal {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (self.place, &self.definition().name).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for OwnSignal {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (place, name) = <(u8, String)>::deserialize(deserializer)?;
        Self::latest(&name, Some(place))
            .ok_or_else(|| serde::de::Error::custom("the site has no such signal"))
    }
}
