//! How a number is laid out in registers.

use schemars::JsonSchema;
use serde::Deserialize;
use strum::{EnumCount, VariantArray};
use unstrand_model::message::Fault;

/// No instrument has a finer resolution, so a smaller float means that the bytes were read in the wrong
/// order.
const MIN_FLOAT: f64 = 1e-12;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Type {
    U16,
    I16,
    U32,
    I32,
    U64,
    I64,
    F32,
    F64,
}

impl Type {
    pub fn registers(self) -> u16 {
        match self {
            Self::U16 | Self::I16 => 1,
            Self::U32 | Self::I32 | Self::F32 => 2,
            Self::U64 | Self::I64 | Self::F64 => 4,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema, EnumCount, VariantArray)]
#[serde(rename_all = "lowercase")]
pub enum Order {
    #[default]
    Abcd,
    Cdab,
    Badc,
    Dcba,
}

impl Order {
    pub const ALL: [Self; Self::COUNT] = *Self::VARIANTS.first_chunk().expect("it has them all");

    pub fn name(self) -> String {
        format!("{self:?}").to_uppercase()
    }

    fn swaps_words(self) -> bool {
        matches!(self, Self::Cdab | Self::Dcba)
    }

    fn swaps_bytes(self) -> bool {
        matches!(self, Self::Badc | Self::Dcba)
    }

    fn bits(self, words: &[u16]) -> u64 {
        let append = |bits: u64, word: &u16| {
            bits << 16 | u64::from(if self.swaps_bytes() { word.swap_bytes() } else { *word })
        };
        if self.swaps_words() { words.iter().rev().fold(0, append) } else { words.iter().fold(0, append) }
    }
}

#[derive(Clone, Debug)]
pub struct Encoding {
    pub r#type: Type,
    pub order: Order,
    /// The raw values that mean "no value". They replace the default markers.
    pub not_available: Option<Vec<f64>>,
}

impl Encoding {
    /// `None` if the type cannot hold the number, or it would read back as "no value".
    pub fn encode(&self, raw: f64) -> Option<Vec<u16>> {
        let (bits, expected) = match self.r#type {
            Type::F32 => (u64::from((raw as f32).to_bits()), raw),
            Type::F64 => (raw.to_bits(), raw),
            _ => ((raw.round() as i64).cast_unsigned(), raw.round()),
        };
        let mut words: Vec<_> =
            (0..self.r#type.registers()).rev().map(|place| (bits >> (16 * place)) as u16).collect();
        if self.order.swaps_words() {
            words.reverse();
        }
        if self.order.swaps_bytes() {
            words.iter_mut().for_each(|word| *word = word.swap_bytes());
        }
        self.decode(&words)
            .is_ok_and(|held| raw.is_finite() && (held - expected).abs() <= 1e-6 * expected.abs())
            .then_some(words)
    }

    /// Decodes the raw number. `words` must have exactly as many registers as the type takes.
    pub fn decode(&self, words: &[u16]) -> Result<f64, Fault> {
        let bits = self.order.bits(words);
        let unused = 64 - 16 * u32::from(self.r#type.registers());
        let (all_ones, top_bit) = (u64::MAX >> unused, 1 << (63 - unused));
        let (number, is_signed) = match self.r#type {
            Type::U16 | Type::U32 | Type::U64 => (bits as f64, false),
            Type::I16 | Type::I32 | Type::I64 => ((bits.cast_signed() << unused >> unused) as f64, true),
            // Convert through the shortest decimal form, so that a meter's 81.2 is not 81.19999694824219.
            Type::F32 => (f32::from_bits(bits as u32).to_string().parse().unwrap_or(f64::NAN), false),
            Type::F64 => (f64::from_bits(bits), false),
        };
        let is_marked = match &self.not_available {
            Some(marks) => marks.contains(&number),
            None => bits == all_ones || bits == top_bit || (is_signed && bits == top_bit - 1),
        };
        if is_marked || number.is_nan() {
            Err(Fault::NotAvailable)
        } else if number.is_infinite() || (number != 0.0 && number.abs() < MIN_FLOAT) {
            Err(Fault::Absurd)
        } else {
            Ok(number)
        }
    }
}
