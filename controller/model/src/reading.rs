//! What is known of one signal at one moment.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{EnumCount, VariantArray};

use crate::message::Fault;
use crate::time::Time;

/// A value from a file stays fresh for this many times its column's usual sample interval.
pub const GAPS_UNTIL_STALE: i64 = 3;

/// What is known of a signal at some moment. Only `Good` has a number, so absence is never zero.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Reading {
    Good { value: f64, time: Time, until: Time },
    Stale { last: f64, time: Time },
    Faulty { fault: Fault, time: Time },
    NeverSeen,
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::IntoStaticStr,
    strum::EnumCount,
    strum::VariantArray,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Quality {
    Good,
    Stale,
    Bad,
    Missing,
}

impl Quality {
    pub const ALL: [Self; Self::COUNT] = *Self::VARIANTS.first_chunk().expect("it has them all");

    pub fn name(self) -> &'static str {
        self.into()
    }
}

impl Reading {
    #[inline]
    pub fn value(self) -> Option<f64> {
        if let Self::Good { value, .. } = self { Some(value) } else { None }
    }

    /// When the reading was taken, if that is known.
    pub fn time(self) -> Option<Time> {
        match self {
            Self::NeverSeen | Self::Faulty { fault: Fault::UnknownAge, .. } => None,
            Self::Good { time, .. } | Self::Stale { time, .. } | Self::Faulty { time, .. } => Some(time),
        }
    }

    #[inline]
    pub fn quality(self) -> Quality {
        match self {
            Self::Good { .. } => Quality::Good,
            Self::Stale { .. } | Self::Faulty { fault: Fault::UnknownAge, .. } => Quality::Stale,
            Self::NeverSeen | Self::Faulty { fault: Fault::Unsupported, .. } => Quality::Missing,
            Self::Faulty { .. } => Quality::Bad,
        }
    }
}
