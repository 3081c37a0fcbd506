//! Refuses a short document that would take long to parse, or much memory once its aliases are expanded.

use std::cell::Cell;
use std::fmt;
use std::path::Path;

use serde::de::{
    self, DeserializeSeed, Deserializer, EnumAccess, MapAccess, SeqAccess, VariantAccess, Visitor,
};

use crate::problem::FileError;

/// The parser's time grows with the square of the depth, before it reaches its own limit.
const MAX_DEPTH: usize = 128;
/// The values that aliases may add to a document. A text counts as one more for each [`BYTES_PER_VALUE`].
const MAX_ALIASED_VALUES: usize = 2_000_000;
const BYTES_PER_VALUE: usize = 64;

pub(super) fn check(path: &Path, text: &str) -> Result<(), FileError> {
    if let Some(line) = too_deep_at(text) {
        let message = format!(
            "brackets are nested deeper than the limit of {MAX_DEPTH}; look for ones that are not closed"
        );
        return Err(FileError::new(path, Some(line), message));
    }
    // Without aliases, each value takes at least a byte.
    let left = Cell::new(Some(MAX_ALIASED_VALUES + text.len()));
    if text.contains('*') && text.contains('&') {
        _ = Counter(&left).deserialize(serde_yaml::Deserializer::from_str(text));
    }
    let message = format!(
        "its aliases stand for more than the limit of {MAX_ALIASED_VALUES} values; use ranges or rack types"
    );
    left.get().map(drop).ok_or_else(|| FileError::new(path, None, message))
}

/// The line on which the brackets get too deep. A closing bracket in a comment or in quotes closes nothing.
fn too_deep_at(text: &str) -> Option<usize> {
    let (mut depth, mut quote, mut before) = (0_usize, None, b' ');
    for (index, line) in text.lines().enumerate() {
        let (mut bytes, mut is_after_space) = (line.bytes(), true);
        quote = quote.filter(|_| depth > 0);
        while let Some(byte) = bytes.next() {
            match (quote, byte) {
                (Some(b'"'), b'\\') => _ = bytes.next(),
                (Some(open), _) => quote = quote.filter(|_| byte != open),
                (None, b'#') if is_after_space => break,
                (None, b'"' | b'\'') if b"[{,:-'".contains(&before) => quote = Some(byte),
                (None, b'[' | b'{') => depth += 1,
                (None, b']' | b'}') => depth = depth.saturating_sub(1),
                _ => {}
            }
            is_after_space = byte.is_ascii_whitespace();
            before = if is_after_space { before } else { byte };
            if depth > MAX_DEPTH {
                return Some(index + 1);
            }
        }
    }
    None
}

/// Walks a document as its parser would expand it, and stops once no values are left.
#[derive(Clone, Copy)]
struct Counter<'a>(&'a Cell<Option<usize>>);

impl Counter<'_> {
    fn take<E: de::Error>(self, values: usize) -> Result<(), E> {
        self.0.set(self.0.get().and_then(|left| left.checked_sub(values)));
        self.0.get().map(drop).ok_or_else(|| E::custom("too many values"))
    }
}

impl<'de> DeserializeSeed<'de> for Counter<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        self.take(1)?;
        deserializer.deserialize_any(self)
    }
}

macro_rules! ignore_scalars {
    ($($method:ident($($type:ty)?)),*) => {$(
        fn $method<E: de::Error>(self $(, _: $type)?) -> Result<(), E> {
            Ok(())
        }
    )*};
}

impl<'de> Visitor<'de> for Counter<'_> {
    type Value = ();

    ignore_scalars!(
        visit_unit(),
        visit_none(),
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_f64(f64)
    );

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("any value")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<(), E> {
        self.take(text.len() / BYTES_PER_VALUE)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while items.next_element_seed(self)?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        while entries.next_entry_seed(self, self)?.is_some() {}
        Ok(())
    }

    /// A value with a tag.
    fn visit_enum<A: EnumAccess<'de>>(self, tagged: A) -> Result<(), A::Error> {
        tagged.variant_seed(self)?.1.newtype_variant_seed(self)
    }
}
