//! Values as whole numbers. Devices send short decimals, whose digits change little from one reading to the next.

use unstrand_model::message::Fault;

const POWERS_OF_TEN: [f64; 10] = [1.0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9];
/// In place of a number of decimal places: the digits are the bits of a float, or the number of a fault.
pub(crate) const FLOAT: u8 = POWERS_OF_TEN.len() as u8;
pub(crate) const FAULT: u8 = FLOAT + 1;

/// A value as `digits / 10^places`, without loss.
#[derive(Clone, Copy, Default)]
pub(crate) struct Decimal {
    pub digits: i64,
    pub places: u8,
}

impl Decimal {
    pub fn shortest(value: Result<f64, Fault>) -> Self {
        (0..=FAULT).find_map(|places| Self::with(places, value)).unwrap_or_default()
    }

    /// Returns `None` if that many places do not give every bit of the value back.
    #[inline]
    pub fn with(places: u8, value: Result<f64, Fault>) -> Option<Self> {
        let digits = match (value, POWERS_OF_TEN.get(usize::from(places))) {
            (Ok(value), Some(power)) => {
                let digits = (value * power + 0.5_f64.copysign(value)) as i64;
                let is_exact = (digits as f64 / power).to_bits() == value.to_bits();
                (is_exact && digits.unsigned_abs() < 1 << 53).then_some(digits)?
            }
            (Ok(value), None) if places == FLOAT => value.to_bits() as i64,
            (Err(fault), None) if places == FAULT => fault as i64,
            _ => return None,
        };
        Some(Self { digits, places })
    }

    /// Returns `None` if it is malformed.
    #[inline]
    pub fn value(self) -> Option<Result<f64, Fault>> {
        match POWERS_OF_TEN.get(usize::from(self.places)) {
            Some(power) => Some(Ok(self.digits as f64 / power)),
            None if self.places == FLOAT => Some(Ok(f64::from_bits(self.digits as u64))),
            None => fault(self.digits).map(Err),
        }
    }

    /// Whether a shorter form would surely do.
    #[inline]
    pub fn is_padded(self) -> bool {
        match self.places {
            FLOAT.. => self.value().and_then(|value| Self::with(6, value)).is_some(),
            places => (places > 0) & (self.digits % 10 == 0),
        }
    }
}

#[cold]
fn fault(number: i64) -> Option<Fault> {
    postcard::from_bytes(&[number.try_into().ok()?]).ok()
}

/// Rounds a computed value to five significant digits, or to a whole number of up to seven. Further digits would
/// be noise, and would take most of the space.
#[inline]
pub(crate) fn rounded(value: f64) -> f64 {
    let size = value.abs();
    let power = match POWERS_OF_TEN.iter().find(|&power| size * power >= 1e4) {
        _ if size >= 1e7 => return format!("{value:.6e}").parse().unwrap_or(value),
        Some(power) => power,
        None => &1e9,
    };
    (value * power + 0.5_f64.copysign(value)) as i64 as f64 / power
}
